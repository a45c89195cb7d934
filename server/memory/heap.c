#include "server/memory/heap.h"

#include "server/base/disposal.h"
#include "server/memory/pages.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define LARGE_BLOCK_BYTES (128 * KIB)
#define SEGMENT_BYTES (64 * MIB)

/* Every block in a segment is large, so this many never run out in one of the usual size. */
enum { SEGMENT_BLOCKS = SEGMENT_BYTES / LARGE_BLOCK_BYTES };

/* malloc keeps freed pages, which the budget no longer counts. So many bytes may be freed before it
 * is made to give them back. */
#define MAX_FREED_BYTES (16 * MIB)

static atomic_size_t freed_bytes;

/* Offsets in a segment. */
typedef struct {
    size_t start, end;
} interval;

/* Address space, of which only the huge pages that a block touches are resident and charged. */
struct segment {
    list link;
    char *data;
    size_t bytes, block_count;
    interval blocks[SEGMENT_BLOCKS]; /* in order */
};

static bool charge(struct heap *heap, size_t bytes) {
    if (bytes > heap->limit - MIN(heap->limit, heap->bytes)) {
        heap->over_limit = true;
        return false;
    }
    if (!budget_charge(heap->budget, bytes))
        return false;
    heap->bytes += bytes;
    return true;
}

static void refund(struct heap *heap, size_t bytes) {
    heap->bytes -= bytes;
    budget_refund(heap->budget, bytes);
}

/* The free space before block number `index`, which may be the count. */
static interval gap_before(const struct segment *segment, size_t index) {
    return (interval){index > 0 ? segment->blocks[index - 1].end : 0,
                      index < segment->block_count ? segment->blocks[index].start : segment->bytes};
}

/* The huge pages of a block that it shares with neither neighbour of its gap. */
static interval own_pages(interval block, interval gap) {
    size_t start =
        MAX(block.start / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, align_up(gap.start, HUGE_PAGE_BYTES));
    size_t end =
        MIN(align_up(block.end, HUGE_PAGE_BYTES), gap.end / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES);
    return (interval){start, MAX(start, end)};
}

/* First fit. Sets `cost` to the pages that this adds. */
static void *place(struct segment *segment, size_t bytes, size_t *cost) {
    for (size_t i = 0; i <= segment->block_count && segment->block_count < SEGMENT_BLOCKS; i++) {
        interval gap = gap_before(segment, i), block = {gap.start, gap.start + bytes};
        if (block.end > gap.end)
            continue;
        interval pages = own_pages(block, gap);
        *cost = pages.end - pages.start;
        memmove(&segment->blocks[i + 1], &segment->blocks[i],
                (segment->block_count++ - i) * sizeof block);
        segment->blocks[i] = block;
        ASAN_UNPOISON_MEMORY_REGION(segment->data + block.start, bytes);
        return segment->data + block.start;
    }
    return NULL;
}

static struct segment *add_segment(struct heap *heap, size_t block_bytes) {
    struct segment *segment = calloc(1, sizeof *segment);
    size_t bytes = MAX(SEGMENT_BYTES, align_up(block_bytes, HUGE_PAGE_BYTES));
    if (!segment || !(segment->data = pages_map(bytes))) {
        free(segment);
        return NULL;
    }
    segment->bytes = bytes;
    list_init(&segment->link);
    list_append(&heap->segments, &segment->link);
    return segment;
}

/* Returns the bytes of the pages that this frees. */
static size_t remove_block(struct segment *segment, size_t start) {
    size_t i = 0;
    while (segment->blocks[i].start != start)
        i++;
    interval block = segment->blocks[i];
    memmove(&segment->blocks[i], &segment->blocks[i + 1],
            (--segment->block_count - i) * sizeof block);
    interval pages = own_pages(block, gap_before(segment, i));
    if (segment->block_count > 0) {
        ASAN_POISON_MEMORY_REGION(segment->data + start, block.end - start);
        madvise(segment->data + pages.start, pages.end - pages.start, MADV_DONTNEED);
    } else {
        ASAN_UNPOISON_MEMORY_REGION(segment->data, segment->bytes);
        munmap(segment->data, segment->bytes);
        list_remove(&segment->link);
        free(segment);
    }
    return pages.end - pages.start;
}

/* The budget is charged for the worst case first, since charging may wait for the loop thread,
 * which may itself be about to release a block. */
static void *take_large(struct heap *heap, size_t bytes) {
    size_t most = align_up(bytes, HUGE_PAGE_BYTES), cost = 0;
    if (!charge(heap, most))
        return NULL;
    void *block = NULL;
    pthread_mutex_lock(&heap->lock);
    for (list *link = heap->segments.next; !block && link != &heap->segments; link = link->next)
        block = place(CONTAINER_OF(link, struct segment, link), bytes, &cost);
    struct segment *fresh = block ? NULL : add_segment(heap, bytes);
    if (fresh)
        block = place(fresh, bytes, &cost);
    pthread_mutex_unlock(&heap->lock);
    refund(heap, most - cost);
    return block;
}

/* False if the block lies in no segment. */
static bool release_large(struct heap *heap, const char *block) {
    bool found = false;
    pthread_mutex_lock(&heap->lock);
    LIST_EACH (link, &heap->segments) {
        struct segment *segment = CONTAINER_OF(link, struct segment, link);
        size_t start = (uintptr_t)block - (uintptr_t)segment->data;
        if ((found = start < segment->bytes)) {
            refund(heap, remove_block(segment, start));
            break;
        }
    }
    pthread_mutex_unlock(&heap->lock);
    return found;
}

/* With what malloc spends on a header and on alignment. */
static size_t small_cost(size_t bytes) {
    return align_up(bytes, BLOCK_ALIGNMENT) + BLOCK_ALIGNMENT;
}

static void *take(struct allocator *allocator, size_t bytes) {
    struct heap *heap = CONTAINER_OF(allocator, struct heap, allocator);
    bytes = MIN(bytes, SIZE_MAX / 2);
    if (bytes > LARGE_BLOCK_BYTES && heap->bytes + bytes >= heap->huge_from)
        return take_large(heap, align_up(bytes, BLOCK_ALIGNMENT));
    if (!charge(heap, small_cost(bytes)))
        return NULL;
    void *block = heap_allocator.take(&heap_allocator, bytes);
    if (!block)
        refund(heap, small_cost(bytes));
    return block;
}

static void release(struct allocator *allocator, void *block, size_t bytes) {
    struct heap *heap = CONTAINER_OF(allocator, struct heap, allocator);
    if (!block || (bytes > LARGE_BLOCK_BYTES && release_large(heap, block)))
        return;
    heap_allocator.release(&heap_allocator, block, bytes);
    refund(heap, small_cost(bytes));
    if (atomic_fetch_add(&freed_bytes, small_cost(bytes)) > MAX_FREED_BYTES)
        heaps_trim();
}

void heaps_trim(void) {
    if (atomic_exchange(&freed_bytes, 0) > 0)
        dispose_of_free_pages();
}

void heap_init(struct heap *heap, struct budget *budget, size_t held_elsewhere, size_t huge_from) {
    *heap = (struct heap){.allocator = {take, release},
                          .budget = budget,
                          .huge_from = huge_from,
                          .limit = budget->limit - MIN(budget->limit, held_elsewhere),
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&heap->segments);
}

void heap_destroy(struct heap *heap) {
    assert(heap->bytes == 0);
    pthread_mutex_destroy(&heap->lock);
}

void heap_explain(const struct heap *heap, const char *what, td_error *error) {
    if (error->code == TD_OVERLOADED && heap->over_limit)
        td_error_set(error, TD_TOO_LARGE, "%s needs more memory than the limit of %zu bytes", what,
                     heap->budget->limit);
}
