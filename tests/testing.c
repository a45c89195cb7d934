#include "tests/testing.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned short sequence[3];

void random_restart(uint64_t seed) {
    sequence[0] = 0;
    sequence[1] = (unsigned short)seed;
    sequence[2] = (unsigned short)(seed >> 16);
}

random_position random_tell(void) {
    return (random_position){{sequence[0], sequence[1], sequence[2]}};
}

void random_seek(random_position position) {
    memcpy(sequence, position.words, sizeof sequence);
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

void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_true(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

void write_text(const char *path, const char *text) {
    write_file(path, text, strlen(text));
}

size_t count_descriptors(pid_t process) {
    char pattern[32];
    snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", process);
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}
