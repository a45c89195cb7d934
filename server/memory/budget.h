/* The memory whose amount clients decide, as counted blocks under one limit.
 *
 * A block is a pointer to its bytes, aligned for a pipeline, and not zeroed. Page faults on a fresh
 * buffer cost more than most kernels do, so a block that is released waits in a cache, within the
 * same limit, for the next request of its size. For the loop thread only. */
#pragma once

#include "server/base/list.h"

enum { BUDGET_BINS = 64 * 8 };

struct budget {
    size_t limit;  /* for budget_take: a little under the maximum, which leaves room to overdraw */
    size_t used;   /* by blocks that someone holds */
    size_t cached; /* by blocks that wait to be reused */

    /* Releases something that can be made again, or returns false. May be NULL. */
    bool (*reclaim)(void *context);
    void *reclaim_context;

    unsigned sweeps;
    size_t untrimmed; /* given back to malloc since it last gave pages back to the system */
    list bins[BUDGET_BINS];
};

void budget_init(struct budget *budget, size_t maximum);

/* Frees the cache. Every block has been released. */
void budget_destroy(struct budget *budget);

/* Frees the blocks that have been in the cache since before the previous sweep. */
void budget_sweep(struct budget *budget);

/* Whether this many more bytes fit as things are, without reclaiming any. */
bool budget_has_room(const struct budget *budget, size_t bytes);

/* The same, after reclaiming as much as it takes. */
bool budget_make_room(struct budget *budget, size_t bytes);

/* What a block of this many bytes counts for. It saturates, far above any limit. */
size_t budget_cost(size_t bytes);

/* NULL if it does not fit, or if the system has no memory. */
void *budget_take(struct budget *budget, size_t bytes);

/* Counts the block but ignores the limit: for what is small or brief, and must work when memory is
 * full. The caller bounds it. NULL only if the system has no memory. */
void *budget_overdraw(struct budget *budget, size_t bytes);

void *block_retain(void *block);

/* Takes NULL too. */
void block_release(void *block);

bool block_is_shared(const void *block);

/* At least what was asked for. 0 for NULL. */
size_t block_capacity(const void *block);

/* As realloc, for a block that is not shared, of which the first `kept` bytes matter. */
void *block_grow(void *block, size_t kept, size_t bytes);
