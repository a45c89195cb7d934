#include "server/memory/budget.h"

#include "server/base/disposal.h"
#include "server/memory/pages.h"
#include "server/memory/slab.h"

#include <assert.h>
#include <stdalign.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAPPED_BYTES MAX_OBJECT_BYTES /* from here up, a block is a mapping of its own */
#define BEYOND_ANY_LIMIT ((size_t)1 << 51)

/* Slabs in ordinary use waste a little. So much of that is not charged. */
#define FREE_WASTE_BYTES (4 * MIB)

/* These bound how long the loop thread spends on emptying the cache, or on growing a block. */
#define MAX_SMALL_BIN_BYTES (16 * MIB)
#define MAX_SMALL_BIN_COUNT 1024
#define MAX_UNMAPPED_BYTES (128 * MIB)
#define MAX_COPIED_BYTES (16 * MIB)

enum {
    CANDIDATES = 8,
    ROOMY_FACTOR = 16, /* budget_take_roomy reuses a block within this factor of the size */
};

struct header {
    alignas(BLOCK_ALIGNMENT) struct budget *owner;
    size_t size; /* with this header */
    size_t holders;
    struct slab *slab; /* NULL for a mapping of its own */
    list link;         /* in a bin, while cached */
    unsigned sweep;    /* how many there had been when it was cached */
};

/* Another thread's charge, which waits for the loop thread to make room. */
struct claim {
    list link;
    size_t bytes, total;
    bool granted;
};

static struct header *header_of(const void *block) {
    return (struct header *)block - 1;
}

static size_t log2_floor(size_t size) {
    return 63 - (size_t)__builtin_clzll(size);
}

/* Eight bins for each power of two, so that reuse wastes an eighth at most. */
static struct bin *bin_of(struct budget *budget, size_t size) {
    size_t power = log2_floor(size);
    return &budget->bins[power * 8 + (size >> (power - 3) & 7)];
}

size_t budget_cost(size_t bytes) {
    size_t size = align_up(sizeof(struct header) + MIN(bytes, BEYOND_ANY_LIMIT), BLOCK_ALIGNMENT);
    if (size >= MAPPED_BYTES)
        return align_up(size, (size_t)getpagesize());
    size_t below_step = ((size_t)1 << (log2_floor(size) - 3)) - 1; /* between two bins */
    return MAX(MIN_OBJECT_BYTES, (size + below_step) & ~below_step);
}

/* For a count that only the loop thread writes, which needs no locked instruction. */
static void set_count(atomic_size_t *count, size_t bytes) {
    atomic_store_explicit(count, bytes, memory_order_relaxed);
}

static void uncache(struct budget *budget, struct header *header) {
    list_remove(&header->link);
    bin_of(budget, header->size)->cached_count--;
    set_count(&budget->cached, budget->cached - header->size);
    ASAN_UNPOISON_MEMORY_REGION(header + 1, header->size - sizeof *header);
}

static void charge_waste(struct budget *budget) {
    size_t due = budget->wasted - MIN(budget->wasted, FREE_WASTE_BYTES);
    if (due != budget->charged_waste)
        budget->charged += due - budget->charged_waste;
    budget->charged_waste = due;
}

static void free_small(struct budget *budget, struct header *header) {
    slab_release(&bin_of(budget, header->size)->open_slabs, header->slab, header, &budget->wasted);
    charge_waste(budget);
}

/* This thread unmaps up to `quota` bytes itself, so that they are gone before others are mapped. */
static void evict(struct budget *budget, struct header *header, size_t *quota) {
    uncache(budget, header);
    if (header->slab) {
        free_small(budget, header);
    } else if (header->size <= *quota) {
        *quota -= header->size;
        munmap(header, header->size);
    } else {
        dispose_of_mapping(header, header->size);
    }
}

/* Evicts, largest first, until the cache leaves room for `size` more bytes or is empty. What awaits
 * disposal is in no count, so it must not pile up. */
static void shrink_cache(struct budget *budget, size_t size) {
    size_t allowed = budget->limit - MIN(budget->limit, budget_used(budget) + size);
    if (budget->cached <= allowed)
        return;
    size_t quota = disposal_is_busy() ? SIZE_MAX : MAX_UNMAPPED_BYTES;
    for (size_t i = BUDGET_BINS; i-- > 0 && budget->cached > allowed;) {
        LIST_EACH (link, &budget->bins[i].cached) {
            if (budget->cached <= allowed)
                break;
            evict(budget, CONTAINER_OF(link, struct header, link), &quota);
        }
    }
}

static void *take_block(struct allocator *allocator, size_t bytes) {
    return budget_take(CONTAINER_OF(allocator, struct budget, blocks), bytes);
}

static void release_block(struct allocator *allocator, void *block, size_t bytes) {
    (void)allocator;
    (void)bytes;
    block_release(block);
}

void budget_init(struct budget *budget, size_t maximum) {
    *budget = (struct budget){.limit = maximum - MIN(maximum / 128, MIB),
                              .blocks = {take_block, release_block},
                              .loop_thread = pthread_self(),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .answered = PTHREAD_COND_INITIALIZER};
    list_init(&budget->claims);
    for (size_t i = 0; i < BUDGET_BINS; i++) {
        list_init(&budget->bins[i].cached);
        list_init(&budget->bins[i].open_slabs);
    }
}

void budget_destroy(struct budget *budget) {
    shrink_cache(budget, budget->limit);
    assert(budget_used(budget) == 0 && budget->wasted == 0);
}

void budget_sweep(struct budget *budget) {
    size_t quota = MAX_UNMAPPED_BYTES;
    for (size_t i = 0; i < BUDGET_BINS; i++) {
        LIST_EACH (link, &budget->bins[i].cached) {
            struct header *header = CONTAINER_OF(link, struct header, link);
            if (header->sweep != budget->sweeps)
                evict(budget, header, &quota);
        }
    }
    budget->sweeps++;
}

bool budget_has_room(const struct budget *budget, size_t bytes) {
    return bytes <= budget->limit && budget_used(budget) <= budget->limit - bytes;
}

static bool make_room(struct budget *budget, size_t bytes, size_t total) {
    void *context = budget->reclaim_context;
    while (!budget_has_room(budget, bytes)) {
        if (bytes > budget->limit || !budget->reclaim)
            return false;
        size_t needed = budget_used(budget) + MIN(total, BEYOND_ANY_LIMIT);
        if (!budget->reclaim(context) &&
            !(budget->evict && budget->evict(context, needed - MIN(needed, budget->limit))))
            return false;
    }
    return true;
}

bool budget_make_room(struct budget *budget, size_t bytes) {
    return make_room(budget, bytes, bytes);
}

static void *hand_out(struct budget *budget, struct header *header, size_t size,
                      struct slab *slab) {
    *header = (struct header){.owner = budget, .size = size, .holders = 1, .slab = slab};
    list_init(&header->link);
    set_count(&budget->held, budget->held + size);
    return header + 1;
}

/* Looks at the newest first: they are the likeliest to be in the processor's cache. */
static void *reuse(struct budget *budget, size_t size) {
    list *bin = &bin_of(budget, size)->cached, *link = bin->previous;
    for (int i = 0; i < CANDIDATES && link != bin; i++, link = link->previous) {
        struct header *header = CONTAINER_OF(link, struct header, link);
        if (header->size == size ||
            (header->size > size && budget_has_room(budget, header->size))) {
            uncache(budget, header);
            return hand_out(budget, header, header->size, header->slab);
        }
    }
    return NULL;
}

void *budget_overdraw(struct budget *budget, size_t bytes) {
    size_t size = budget_cost(bytes);
    void *block = reuse(budget, size);
    if (block)
        return block;
    shrink_cache(budget, size);
    struct slab *slab = NULL;
    struct header *header = size < MAPPED_BYTES ? slab_take(&bin_of(budget, size)->open_slabs, size,
                                                            &slab, &budget->wasted)
                                                : pages_map(size);
    charge_waste(budget);
    return header ? hand_out(budget, header, size, slab) : NULL;
}

void *budget_take(struct budget *budget, size_t bytes) {
    return budget_make_room(budget, budget_cost(bytes)) ? budget_overdraw(budget, bytes) : NULL;
}

/* Moves pages rather than bytes, so the old block and the new need not both fit. */
static void *remap(struct header *header, size_t size) {
    struct budget *budget = header->owner;
    size_t old_size = header->size;
    if (!budget_make_room(budget, size - old_size))
        return NULL;
    shrink_cache(budget, size - old_size);
    struct header *moved = pages_grow(header, old_size, size);
    if (!moved)
        return NULL;
    set_count(&budget->held, budget->held - old_size);
    return hand_out(budget, moved, size, NULL);
}

/* Takes a cached block from the highest bin between these two that has one. */
static void *reuse_largest(struct budget *budget, const struct bin *lowest, struct bin *bin) {
    while (bin >= lowest && bin->cached_count == 0)
        bin--;
    if (bin < lowest)
        return NULL;
    struct header *header = CONTAINER_OF(bin->cached.previous, struct header, link);
    uncache(budget, header);
    return hand_out(budget, header, header->size, NULL);
}

static size_t spare_bytes(const struct budget *budget) {
    return budget->limit / 2 - MIN(budget->limit / 2, budget_used(budget));
}

static bool may_be_roomy(const struct budget *budget, size_t size) {
    return size >= MAPPED_BYTES && size <= spare_bytes(budget);
}

/* Takes the largest cached block that may serve for `size`, from a bin above its own. */
static void *reuse_roomy(struct budget *budget, size_t size) {
    if (!may_be_roomy(budget, size))
        return NULL;
    size_t most = MIN(ROOMY_FACTOR * size, spare_bytes(budget));
    return reuse_largest(budget, bin_of(budget, size) + 1, bin_of(budget, most));
}

void *budget_take_roomy(struct budget *budget, size_t bytes) {
    size_t size = budget_cost(bytes), least = MAX(size / ROOMY_FACTOR, 2 * MAPPED_BYTES);
    if (!may_be_roomy(budget, size))
        return budget_take(budget, bytes);
    void *block = reuse_roomy(budget, size);
    if (block || (block = reuse(budget, size)))
        return block;
    block = reuse_largest(budget, bin_of(budget, least), bin_of(budget, size));
    void *grown = block ? block_grow(block, 0, bytes) : budget_take(budget, bytes);
    if (!grown)
        block_release(block);
    return grown;
}

static bool charge_on_loop(struct budget *budget, size_t bytes, size_t total) {
    if (!make_room(budget, bytes, total))
        return false;
    shrink_cache(budget, bytes);
    budget->charged += bytes;
    return true;
}

static bool charge_if_free(struct budget *budget, size_t bytes) {
    size_t charged = budget->charged;
    while (bytes <= budget->limit &&
           charged + budget->held + budget->cached <= budget->limit - bytes) {
        if (atomic_compare_exchange_weak(&budget->charged, &charged, charged + bytes))
            return true;
    }
    return false;
}

bool budget_charge(struct budget *budget, size_t bytes) {
    return budget_charge_part(budget, bytes, bytes);
}

bool budget_charge_part(struct budget *budget, size_t bytes, size_t total) {
    if (charge_if_free(budget, bytes))
        return true;
    if (pthread_equal(pthread_self(), budget->loop_thread))
        return charge_on_loop(budget, bytes, total);
    struct claim claim = {.bytes = bytes, .total = total};
    list_init(&claim.link);
    pthread_mutex_lock(&budget->lock);
    if (!budget->closed) {
        list_append(&budget->claims, &claim.link);
        budget->any_claims = true;
        if (budget->wake_loop)
            uv_async_send(budget->wake_loop);
    }
    while (!list_is_empty(&claim.link))
        pthread_cond_wait(&budget->answered, &budget->lock);
    pthread_mutex_unlock(&budget->lock);
    return claim.granted;
}

void budget_refund(struct budget *budget, size_t bytes) {
    budget->charged -= bytes;
}

void budget_answer_claims(struct budget *budget) {
    if (!budget->any_claims)
        return;
    pthread_mutex_lock(&budget->lock);
    LIST_EACH (link, &budget->claims) {
        struct claim *claim = CONTAINER_OF(link, struct claim, link);
        claim->granted = charge_on_loop(budget, claim->bytes, claim->total);
        list_remove(link);
    }
    budget->any_claims = false;
    pthread_cond_broadcast(&budget->answered);
    pthread_mutex_unlock(&budget->lock);
}

void budget_close(struct budget *budget) {
    pthread_mutex_lock(&budget->lock);
    budget->closed = true;
    pthread_mutex_unlock(&budget->lock);
    budget_answer_claims(budget);
}

void *block_retain(void *block) {
    header_of(block)->holders++;
    return block;
}

void block_release(void *block) {
    if (!block || --header_of(block)->holders > 0)
        return;
    struct header *header = header_of(block);
    struct budget *budget = header->owner;
    set_count(&budget->held, budget->held - header->size);
    struct bin *bin = bin_of(budget, header->size);
    if (header->slab && (bin->cached_count == MAX_SMALL_BIN_COUNT ||
                         bin->cached_count * header->size >= MAX_SMALL_BIN_BYTES)) {
        free_small(budget, header);
        return;
    }
    bin->cached_count++;
    set_count(&budget->cached, budget->cached + header->size);
    header->sweep = budget->sweeps;
    list_append(&bin->cached, &header->link);
    ASAN_POISON_MEMORY_REGION(block, header->size - sizeof *header);
}

bool block_is_shared(const void *block) {
    return header_of(block)->holders > 1;
}

size_t block_capacity(const void *block) {
    return block ? header_of(block)->size - sizeof(struct header) : 0;
}

static void *move_block(void *block, size_t used, void *larger) {
    memcpy(larger, block, used);
    block_release(block);
    return larger;
}

void *block_grow(void *block, size_t used, size_t bytes) {
    struct header *header = header_of(block);
    size_t size = budget_cost(bytes);
    assert(header->holders == 1);
    if (size <= header->size)
        return block;
    bool may_copy = used <= MAX_COPIED_BYTES && budget_has_room(header->owner, size);
    void *larger = may_copy ? reuse(header->owner, size) : NULL;
    if (!larger && header->size >= MAPPED_BYTES)
        return remap(header, size);
    if (!larger && !(larger = budget_take(header->owner, bytes)))
        return NULL;
    return move_block(block, used, larger);
}

void *block_grow_roomy(void *block, size_t used, size_t bytes) {
    struct budget *budget = header_of(block)->owner;
    void *larger = used <= MAX_COPIED_BYTES ? reuse_roomy(budget, budget_cost(bytes)) : NULL;
    return larger ? move_block(block, used, larger) : block_grow(block, used, bytes);
}
