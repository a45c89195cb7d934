#include "tests/fuzz/target.h"

#include "tests/notation.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_SEEDS = 1024 };

seed seeds[MAX_SEEDS];
size_t seed_count;

void fail_requirement(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: required %s\n", file, line, condition);
    abort();
}

void add_seed(const void *bytes, size_t size) {
    char *copy = malloc(size);
    REQUIRE(copy && seed_count < MAX_SEEDS);
    seeds[seed_count++] = (seed){memcpy(copy, bytes, size), size};
    const char *folder = getenv("TENSORD_CORPUS");
    if (!folder)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%zu", folder, seed_count);
    write_file(path, bytes, size);
}

void add_seed_notation(const char *notation) {
    msgpack_sbuffer packed = notation_bytes(notation);
    add_seed(packed.data, packed.size);
    msgpack_sbuffer_destroy(&packed);
}

int LLVMFuzzerInitialize(int *count, char ***words) {
    (void)count, (void)words;
    set_up_target();
    return 0;
}
