#include "server/memory/budget.h"

#include "kernels/pipeline.h"
#include "server/base/units.h"

#include <assert.h>
#include <malloc.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#endif

#define MAPPED_BYTES (128 * KIB) /* from here up, a block is a mapping of its own */
#define HUGE_PAGE_BYTES (2 * MIB)
#define TRIM_BYTES (4 * MIB)
#define BEYOND_ANY_LIMIT ((size_t)1 << 51)

enum { CANDIDATES = 8 };

typedef struct {
    alignas(PIPELINE_ALIGNMENT) budget *owner;
    size_t size; /* with this header */
    size_t holders;
    list link;      /* in a bin, while cached */
    unsigned sweep; /* how many there had been when it was cached */
} header;

static header *header_of(const void *block) {
    return (header *)block - 1;
}

/* Eight bins for each power of two, so that reuse wastes an eighth at most. */
static list *bin_of(budget *memory, size_t size) {
    size_t power = 63 - (size_t)__builtin_clzll(size);
    return &memory->bins[power * 8 + (size >> (power - 3) & 7)];
}

size_t budget_cost(size_t bytes) {
    size_t size = round_up(sizeof(header) + MIN(bytes, BEYOND_ANY_LIMIT), sizeof(header));
    return size < MAPPED_BYTES ? size : round_up(size, (size_t)getpagesize());
}

/* Only aligned stretches get huge pages, so this maps more than it needs and cuts off both ends. */
static header *map(size_t size) {
    size_t spare = size < HUGE_PAGE_BYTES ? 0 : HUGE_PAGE_BYTES;
    char *start =
        mmap(NULL, size + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    if (spare) {
        size_t skipped = -(uintptr_t)start % HUGE_PAGE_BYTES;
        if (skipped)
            munmap(start, skipped);
        start += skipped;
        munmap(start + size, spare - skipped);
        madvise(start, size, MADV_HUGEPAGE);
    }
    return (header *)start;
}

static void uncache(budget *memory, header *head) {
    list_remove(&head->link);
    memory->cached -= head->size;
    ASAN_UNPOISON_MEMORY_REGION(head + 1, head->size - sizeof *head);
}

static void evict(budget *memory, header *head) {
    uncache(memory, head);
    if (head->size >= MAPPED_BYTES) {
        munmap(head, head->size);
        return;
    }
    memory->untrimmed += head->size;
    free(head);
}

/* Resident memory follows the budget only if malloc does not sit on what it gets back. */
static void trim(budget *memory) {
    if (memory->untrimmed < TRIM_BYTES)
        return;
    malloc_trim(0);
    memory->untrimmed = 0;
}

/* Evicts, largest first, until the cache leaves room for `size` more bytes or is empty. */
static void shrink_cache(budget *memory, size_t size) {
    size_t allowed = memory->limit - MIN(memory->limit, memory->used + size);
    for (size_t i = BUDGET_BINS; i-- > 0 && memory->cached > allowed;) {
        LIST_EACH (link, &memory->bins[i]) {
            if (memory->cached <= allowed)
                break;
            evict(memory, CONTAINER_OF(link, header, link));
        }
    }
    trim(memory);
}

void budget_init(budget *memory, size_t maximum) {
    *memory = (budget){.limit = maximum - MIN(maximum / 128, MIB)};
    for (size_t i = 0; i < BUDGET_BINS; i++)
        list_init(&memory->bins[i]);
}

void budget_destroy(budget *memory) {
    assert(memory->used == 0);
    shrink_cache(memory, memory->limit);
}

void budget_sweep(budget *memory) {
    for (size_t i = 0; i < BUDGET_BINS; i++) {
        LIST_EACH (link, &memory->bins[i]) {
            header *head = CONTAINER_OF(link, header, link);
            if (head->sweep != memory->sweeps)
                evict(memory, head);
        }
    }
    memory->sweeps++;
    trim(memory);
}

bool budget_has_room(const budget *memory, size_t bytes) {
    return bytes <= memory->limit && memory->used <= memory->limit - bytes;
}

bool budget_make_room(budget *memory, size_t bytes) {
    while (!budget_has_room(memory, bytes)) {
        if (bytes > memory->limit || !memory->reclaim || !memory->reclaim(memory->reclaim_context))
            return false;
    }
    return true;
}

static void *hand_out(budget *memory, header *head, size_t size) {
    *head = (header){.owner = memory, .size = size, .holders = 1};
    list_init(&head->link);
    memory->used += size;
    return head + 1;
}

/* Looks at the newest first: they are the likeliest to be in the processor's cache. */
static void *reuse(budget *memory, size_t size) {
    list *bin = bin_of(memory, size), *link = bin->previous;
    for (int i = 0; i < CANDIDATES && link != bin; i++, link = link->previous) {
        header *head = CONTAINER_OF(link, header, link);
        if (head->size == size || (head->size > size && budget_has_room(memory, head->size))) {
            uncache(memory, head);
            return hand_out(memory, head, head->size);
        }
    }
    return NULL;
}

void *budget_overdraw(budget *memory, size_t bytes) {
    size_t size = budget_cost(bytes);
    void *block = reuse(memory, size);
    if (block)
        return block;
    shrink_cache(memory, size);
    header *head = size < MAPPED_BYTES ? aligned_alloc(alignof(header), size) : map(size);
    return head ? hand_out(memory, head, size) : NULL;
}

void *budget_take(budget *memory, size_t bytes) {
    return budget_make_room(memory, budget_cost(bytes)) ? budget_overdraw(memory, bytes) : NULL;
}

void *block_retain(void *block) {
    header_of(block)->holders++;
    return block;
}

void block_release(void *block) {
    if (!block || --header_of(block)->holders > 0)
        return;
    header *head = header_of(block);
    budget *memory = head->owner;
    memory->used -= head->size;
    memory->cached += head->size;
    head->sweep = memory->sweeps;
    list_append(bin_of(memory, head->size), &head->link);
    ASAN_POISON_MEMORY_REGION(block, head->size - sizeof *head);
}

bool block_is_shared(const void *block) {
    return header_of(block)->holders > 1;
}

size_t block_capacity(const void *block) {
    return block ? header_of(block)->size - sizeof(header) : 0;
}

/* Moves pages rather than bytes, so the old block and the new need not both fit. */
static void *remap(header *head, size_t size) {
    budget *memory = head->owner;
    size_t old_size = head->size;
    if (!budget_make_room(memory, size - old_size))
        return NULL;
    shrink_cache(memory, size - old_size);
    header *moved = mremap(head, old_size, size, MREMAP_MAYMOVE);
    if (moved == MAP_FAILED)
        return NULL;
    madvise(moved, size, MADV_HUGEPAGE);
    memory->used -= old_size;
    return hand_out(memory, moved, size);
}

void *block_grow(void *block, size_t kept, size_t bytes) {
    header *head = header_of(block);
    size_t size = budget_cost(bytes);
    assert(head->holders == 1);
    if (size <= head->size)
        return block;
    void *larger = budget_has_room(head->owner, size) ? reuse(head->owner, size) : NULL;
    if (!larger && head->size >= MAPPED_BYTES)
        return remap(head, size);
    if (!larger && !(larger = budget_take(head->owner, bytes)))
        return NULL;
    memcpy(larger, block, kept);
    block_release(block);
    return larger;
}
