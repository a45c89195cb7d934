/* The elements of a constant, such as a weight. Models, graphs and plans share one by counting
 * references, from any thread. Only its creator writes to it, before sharing it. The one
 * exception is the input of a STATEFUL operator. */
#pragma once

#include "graph/arena.h"

#include <stdatomic.h>
#include <stdint.h>

struct constant {
    void *data;
    size_t bytes;
    bool borrowed;

    struct allocator *allocator;
    atomic_size_t references;
    /* A packing holds its source, and is in the source's list for as long as anything holds it. */
    struct constant *packings, *source, *next;
    uint64_t key;
};

/* Returns `bytes` for the caller to fill, with one reference. NULL without memory. */
struct constant *constant_new(struct allocator *allocator, size_t bytes);

/* The same for elements that lie elsewhere, at any alignment, and outlast the constant. */
struct constant *constant_borrow(struct allocator *allocator, const void *data, size_t bytes);

struct constant *constant_retain(struct constant *constant);

/* Takes NULL too. */
void constant_release(struct constant *constant);

/* Returns a reference to the packing of `source` that has this key and size, or NULL. */
struct constant *constant_find_packing(struct constant *source, uint64_t key, size_t bytes);

/* Lets others find a packing that the caller has made and holds. If another thread was quicker, it
 * is released, and the caller gets that one. */
struct constant *constant_share_packing(struct constant *source, uint64_t key,
                                        struct constant *packing);
