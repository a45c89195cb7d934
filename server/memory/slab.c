#include "server/memory/slab.h"

#include "server/memory/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#define SLAB_BYTES MIB
#define MIN_PAGE_BYTES (4 * KIB)

/* It fills the start of its mapping. The objects begin on the next page. */
struct slab {
    list link; /* among the open ones, unless it is full */
    size_t object_bytes, stride, object_count, used_count;
    uint64_t used[SLAB_BYTES / MIN_OBJECT_BYTES / 64]; /* a bit for each object */
    uint16_t page_users[SLAB_BYTES / MIN_PAGE_BYTES];  /* the objects in use that touch each page */
};
_Static_assert(sizeof(struct slab) <= MIN_PAGE_BYTES, "the objects begin on the second page");

static size_t page_bytes(void) {
    return (size_t)getpagesize();
}

static struct slab *slab_new(size_t object_bytes) {
    struct slab *slab = pages_map(SLAB_BYTES);
    if (!slab)
        return NULL;
    madvise(slab, SLAB_BYTES, MADV_NOHUGEPAGE); /* A huge page would make free pages resident. */
    list_init(&slab->link);
    slab->object_bytes = object_bytes;
    slab->stride = object_bytes + RED_ZONE_BYTES;
    slab->object_count = (SLAB_BYTES - page_bytes()) / slab->stride;
    ASAN_POISON_MEMORY_REGION((char *)slab + page_bytes(), SLAB_BYTES - page_bytes());
    return slab;
}

/* The lowest free object, so that those in use share pages. */
static size_t claim_object(struct slab *slab) {
    size_t word = 0;
    while (slab->used[word] == UINT64_MAX)
        word++;
    size_t bit = (size_t)__builtin_ctzll(~slab->used[word]);
    slab->used[word] |= UINT64_C(1) << bit;
    if (++slab->used_count == slab->object_count)
        list_remove(&slab->link);
    return word * 64 + bit;
}

void *slab_take(list *open, size_t object_bytes, struct slab **slab, size_t *wasted) {
    size_t page_size = page_bytes();
    if (list_is_empty(open)) {
        struct slab *fresh = slab_new(object_bytes);
        if (!fresh)
            return NULL;
        list_append(open, &fresh->link);
        *wasted += page_size;
    }
    struct slab *first = *slab = CONTAINER_OF(open->next, struct slab, link);
    size_t offset = page_size + claim_object(first) * first->stride;
    for (size_t page = offset / page_size; page * page_size < offset + object_bytes; page++)
        *wasted += first->page_users[page]++ == 0 ? page_size : 0;
    *wasted -= object_bytes;
    ASAN_UNPOISON_MEMORY_REGION((char *)first + offset, object_bytes);
    return (char *)first + offset;
}

void slab_release(list *open, struct slab *slab, void *object, size_t *wasted) {
    size_t page_size = page_bytes(), offset = (size_t)((char *)object - (char *)slab);
    /* Only its first and last pages can have other users, so the freed ones are consecutive. */
    size_t freed_bytes = 0, freed_end = 0;
    for (size_t page = offset / page_size; page * page_size < offset + slab->object_bytes; page++) {
        if (--slab->page_users[page] == 0) {
            freed_bytes += page_size;
            freed_end = (page + 1) * page_size;
        }
    }
    *wasted = *wasted + slab->object_bytes - freed_bytes;

    size_t index = (offset - page_size) / slab->stride;
    slab->used[index / 64] &= ~(UINT64_C(1) << index % 64);
    if (slab->used_count-- == slab->object_count)
        list_append(open, &slab->link);
    if (slab->used_count == 0) {
        *wasted -= page_size;
        list_remove(&slab->link);
        ASAN_UNPOISON_MEMORY_REGION(slab, SLAB_BYTES);
        munmap(slab, SLAB_BYTES);
        return;
    }
    ASAN_POISON_MEMORY_REGION(object, slab->object_bytes);
    if (freed_bytes > 0)
        madvise((char *)slab + freed_end - freed_bytes, freed_bytes, MADV_DONTNEED);
}
