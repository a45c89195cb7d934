#include "server/memory/pages.h"

#include <sys/mman.h>

/* Only aligned stretches get huge pages, so this maps more than it needs and cuts off both ends. */
void *pages_map(size_t bytes) {
    size_t spare = bytes < HUGE_PAGE_BYTES ? 0 : HUGE_PAGE_BYTES;
    char *start =
        mmap(NULL, bytes + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    if (spare) {
        size_t skipped = -(uintptr_t)start % HUGE_PAGE_BYTES;
        if (skipped)
            munmap(start, skipped);
        start += skipped;
        munmap(start + bytes, spare - skipped);
        madvise(start, bytes, MADV_HUGEPAGE);
    }
    return start;
}

void *pages_grow(void *start, size_t bytes, size_t new_bytes) {
    void *place = pages_map(new_bytes);
    if (!place)
        return NULL;
    /* A failure may have unmapped `place` already, and it may be another thread's by now. */
    if (mremap(start, bytes, new_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place) == MAP_FAILED)
        return NULL;
    madvise(place, new_bytes, MADV_HUGEPAGE);
    return place;
}
