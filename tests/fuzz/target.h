/* What every fuzz target has. Its seeds are made when it starts, not kept as files. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    char *bytes;
    size_t size;
} seed;

/* Each target defines these two. The first adds its seeds. */
void set_up_target(void);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* Keeps a copy, and writes it to the folder $TENSORD_CORPUS if that is set. */
void add_seed(const void *bytes, size_t size);

/* The same, for messages in the notation of tests/notation.h. */
void add_seed_notation(const char *notation);

extern seed seeds[];
extern size_t seed_count;

/* Ends the run as a finding. */
#define REQUIRE(condition) \
    ((condition) ? (void)0 : fail_requirement(#condition, __FILE__, __LINE__))
_Noreturn void fail_requirement(const char *condition, const char *file, int line);

/* What libFuzzer calls, and has. */
int LLVMFuzzerInitialize(int *count, char ***words);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t most, unsigned random_seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t most);
