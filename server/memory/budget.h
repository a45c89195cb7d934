/* The memory whose amount clients decide, as counted blocks under one limit.
 *
 * A block is a pointer to its bytes, aligned to BLOCK_ALIGNMENT, and not zeroed. Page faults on a
 * fresh buffer cost more than most kernels do, so a block that is released waits in a cache, within
 * the same limit, for the next request of its size. For the loop thread only, but for budget_charge
 * and budget_refund. */
#pragma once

#include "graph/arena.h"
#include "server/base/list.h"

#include <pthread.h>
#include <stdatomic.h>
#include <uv.h>

enum { BUDGET_BINS = 64 * 8 };

/* The blocks of about one size. Small blocks in a bin have exactly the same size. */
struct bin {
    list cached;
    size_t cached_count;
    list open_slabs;
};

struct budget {
    size_t limit; /* for budget_take: a little under the maximum, which leaves room to overdraw */
    atomic_size_t held;    /* by blocks that someone holds */
    atomic_size_t charged; /* by budget_charge, and for the holes between small blocks */
    atomic_size_t cached;  /* by blocks that wait to be reused */

    /* Releases something that can be made again, or returns false. May be NULL. */
    bool (*reclaim)(void *context);
    /* Frees something that a client would miss, if all such things make up for `missing` bytes. It
     * comes after `reclaim`, with the same context. May be NULL. */
    bool (*evict)(void *context, size_t missing);
    void *reclaim_context;

    struct allocator blocks; /* budget_take and block_release, for the loop thread */

    /* Only the loop thread can make room, so other threads ask it to, and wait for its answer. */
    pthread_t loop_thread;
    uv_async_t *wake_loop; /* may be NULL */
    pthread_mutex_t lock;
    pthread_cond_t answered;
    list claims;
    atomic_bool any_claims;
    bool closed;

    unsigned sweeps;
    size_t wasted, charged_waste; /* by the slabs; and how much of that is in `charged` */
    struct bin bins[BUDGET_BINS];
};

static inline size_t budget_used(const struct budget *budget) {
    return budget->held + budget->charged;
}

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

/* The same, for a buffer whose size changes from call to call. While memory is plentiful, it gives
 * the largest cached block that is not far too large, or grows a smaller one. So one block serves
 * all sizes, and few of its pages are fresh. */
void *budget_take_roomy(struct budget *budget, size_t bytes);

/* Counts the block but ignores the limit: for what is small or short-lived, and must work when
 * memory is full. The caller bounds it. NULL only if the system has no memory. */
void *budget_overdraw(struct budget *budget, size_t bytes);

/* Counts memory that the caller gets elsewhere. False if it does not fit. Any thread may call this;
 * when room has to be made, one that is not the loop's waits for budget_answer_claims. */
bool budget_charge(struct budget *budget, size_t bytes);
void budget_refund(struct budget *budget, size_t bytes);

/* As budget_charge, for a caller that will need `total` bytes in all, these among them. Nothing is
 * evicted unless those would fit. */
bool budget_charge_part(struct budget *budget, size_t bytes, size_t total);

/* For each turn of the loop. */
void budget_answer_claims(struct budget *budget);

/* For when the loop stops turning: other threads no longer wait for it. */
void budget_close(struct budget *budget);

void *block_retain(void *block);

/* Takes NULL too. */
void block_release(void *block);

bool block_is_shared(const void *block);

/* At least what was asked for. 0 for NULL. */
size_t block_capacity(const void *block);

/* As realloc, for a block that is not shared, of which the first `used` bytes matter. */
void *block_grow(void *block, size_t used, size_t bytes);

/* The same, for a block that is likely to grow again. As budget_take_roomy does, it prefers a
 * larger cached block, such as the one in which the same growth ended last time. */
void *block_grow_roomy(void *block, size_t used, size_t bytes);
