#include "tests/testing.h"

#include <stdlib.h>
#include <string.h>

static unsigned short sequence[3];

void random_restart(uint64_t seed) {
    sequence[0] = 0;
    sequence[1] = (unsigned short)seed;
    sequence[2] = (unsigned short)(seed >> 16);
}

__attribute__((constructor)) static void seed_sequence(void) {
    const char *seed = getenv("TENSORD_TEST_SEED");
    random_restart(seed ? strtoul(seed, NULL, 10) : 1);
}

uint64_t random_bits(void) {
    uint64_t high = (uint32_t)jrand48(sequence);
    return high << 32 | (uint32_t)jrand48(sequence);
}

int64_t random_between(int64_t low, int64_t high) {
    return low + (int64_t)((random_bits() >> 8) % (uint64_t)(high - low + 1));
}

double random_fraction(void) {
    return erand48(sequence);
}

bool random_chance(double probability) {
    return random_fraction() < probability;
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_msg("expected \"%s\" in: %s", part, text);
}
