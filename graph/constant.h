/* The elements of a constant, such as a weight. Models, graphs and plans share one by counting
 * references, from any thread. Only its creator writes to it, before sharing it. The one
 * exception is the input of a STATEFUL operator. */
#pragma once

#include "graph/arena.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

struct constant {
    void *data;
    size_t bytes;
    bool borrowed;

    struct allocator *allocator;
    atomic_size_t references;
    pthread_mutex_t lock;     /* guards `derived` */
    struct constant *derived; /* its packings, linked by `next` */
    struct constant *next;
    uint64_t key;
};

/* Returns `bytes` for the caller to fill, with one reference. NULL without memory. */
struct constant *constant_new(struct allocator *allocator, size_t bytes);

/* The same for elements that lie elsewhere, at any alignment, and outlast the constant. */
struct constant *constant_borrow(struct allocator *allocator, const void *data, size_t bytes);

struct constant *constant_retain(struct constant *constant);

/* Takes NULL too. */
void constant_release(struct constant *constant);

/* Returns the packing of `source` that has this key, which lives as long as `source` does. The
 * first caller's `fill` makes it, while others wait. NULL without memory, or if `fill` fails. */
void *constant_packing(struct constant *source, uint64_t key, size_t bytes,
                       bool (*fill)(void *packing, void *context), void *context);
