#include "server/memory/heap.h"

#include "server/base/disposal.h"
#include "server/memory/pages.h"

#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

/* malloc keeps freed pages, which the budget no longer counts. So many bytes may be freed before it
 * is made to give them back. */
#define MAX_FREED_BYTES (16 * MIB)

static atomic_size_t freed_bytes;

/* The limit is looked at last, since making room may free some of this heap's own blocks. */
static bool charge(struct heap *heap, size_t bytes) {
    size_t to_come = heap->expected - MIN(heap->expected, heap->bytes);
    if (budget_charge_part(heap->budget, bytes, MAX(bytes, to_come))) {
        heap->bytes += bytes;
        return true;
    }
    const struct heap *neighbour = heap->neighbour;
    size_t needed = heap->bytes + MAX(bytes, to_come) + (neighbour ? neighbour->bytes : 0);
    if (needed > MIN(heap->limit, neighbour ? neighbour->limit : SIZE_MAX))
        heap->over_limit = true;
    return false;
}

static void refund(struct heap *heap, size_t bytes) {
    heap->bytes -= bytes;
    budget_refund(heap->budget, bytes);
}

/* With what malloc spends on a header and on alignment. A large block has whole pages. */
static size_t cost_of(size_t bytes) {
    size_t size = align_up(MIN(bytes, SIZE_MAX / 2), BLOCK_ALIGNMENT) + BLOCK_ALIGNMENT;
    return size < 128 * KIB ? size : align_up(size, (size_t)getpagesize());
}

static void *take(struct allocator *allocator, size_t bytes) {
    struct heap *heap = CONTAINER_OF(allocator, struct heap, allocator);
    if (!charge(heap, cost_of(bytes)))
        return NULL;
    void *block = bytes >= HUGE_PAGE_BYTES ? pages_map(cost_of(bytes))
                                           : heap_allocator.take(&heap_allocator, bytes);
    if (!block)
        refund(heap, cost_of(bytes));
    return block;
}

static void release(struct allocator *allocator, void *block, size_t bytes) {
    if (!block)
        return;
    if (bytes >= HUGE_PAGE_BYTES) {
        munmap(block, cost_of(bytes));
    } else {
        heap_allocator.release(&heap_allocator, block, bytes);
        if (atomic_fetch_add(&freed_bytes, cost_of(bytes)) > MAX_FREED_BYTES)
            heaps_trim();
    }
    refund(CONTAINER_OF(allocator, struct heap, allocator), cost_of(bytes));
}

void heaps_trim(void) {
    if (atomic_exchange(&freed_bytes, 0) > 0)
        dispose_of_free_pages();
}

void heap_init(struct heap *heap, struct budget *budget, size_t held_elsewhere) {
    *heap =
        (struct heap){{take, release}, budget, budget->limit - MIN(budget->limit, held_elsewhere)};
}

void heap_set_neighbour(struct heap *heap, const struct heap *neighbour) {
    heap->neighbour = neighbour;
    heap->over_limit = false;
}

void heap_destroy(const struct heap *heap) {
    assert(heap->bytes == 0);
}

void heap_explain(const struct heap *heap, const char *what, td_error *error) {
    if (error->code == TD_OVERLOADED && heap->over_limit)
        td_error_set(error, TD_TOO_LARGE, "%s needs more memory than the limit of %zu bytes", what,
                     heap->budget->limit);
}
