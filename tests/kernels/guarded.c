#include "tests/kernels/guarded.h"

#include "graph/graph.h"
#include "tests/testing.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_MAPPINGS = 2048, POISONED_SCRATCH_BYTES = 128 << 10 };

struct mapping {
    char *start;
    size_t bytes;
};

static struct mapping mappings[MOST_MAPPINGS];
static size_t mappings_used;

static void widen(struct mapping *mapping, size_t bytes) {
    size_t page = (size_t)getpagesize();
    if (mapping->start && mapping->bytes >= bytes)
        return;
    if (mapping->start)
        munmap(mapping->start - page, mapping->bytes + 2 * page);
    mapping->bytes = (bytes + page - 1) / page * page;
    char *start =
        mmap(NULL, mapping->bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(start != MAP_FAILED);
    mapping->start = start + page;
    assert_int_equal(mprotect(mapping->start, mapping->bytes, PROT_READ | PROT_WRITE), 0);
}

void *take_guarded(size_t bytes, size_t alignment, guard_side side) {
    assert_true(mappings_used < MOST_MAPPINGS);
    struct mapping *mapping = &mappings[mappings_used++];
    widen(mapping, bytes + 1);
    size_t offset = side == AT_END ? (mapping->bytes - bytes) / alignment * alignment
                                   : side == MISALIGNED && alignment == 1;
    return memset(mapping->start + offset, NOT_A_NUMBER, bytes);
}

void release_guarded(void) {
    mappings_used = 0;
}

void *guarded_scratch(void) {
    static struct mapping scratch;
    widen(&scratch, PLAN_SCRATCH_BYTES);
    return memset(scratch.start, NOT_A_NUMBER, POISONED_SCRATCH_BYTES);
}
