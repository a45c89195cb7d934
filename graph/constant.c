#include "graph/constant.h"

#include <pthread.h>

/* Guards all lists of packings, and is held only while one is searched or changed. */
static pthread_mutex_t packings_lock = PTHREAD_MUTEX_INITIALIZER;

/* A constant's own elements follow its header in one block. */
enum {
    HEADER_BYTES =
        (sizeof(struct constant) + BLOCK_ALIGNMENT - 1) / BLOCK_ALIGNMENT * BLOCK_ALIGNMENT
};

struct constant *constant_new(struct allocator *allocator, size_t bytes) {
    char *block = bytes > SIZE_MAX / 2 ? NULL : allocator->take(allocator, HEADER_BYTES + bytes);
    if (!block)
        return NULL;
    struct constant *constant = (struct constant *)block;
    *constant =
        (struct constant){block + HEADER_BYTES, bytes, .allocator = allocator, .references = 1};
    return constant;
}

struct constant *constant_borrow(struct allocator *allocator, const void *data, size_t bytes) {
    struct constant *constant = constant_new(allocator, 0);
    if (!constant)
        return NULL;
    constant->data = (void *)data;
    constant->bytes = bytes;
    constant->borrowed = true;
    return constant;
}

struct constant *constant_retain(struct constant *constant) {
    atomic_fetch_add_explicit(&constant->references, 1, memory_order_relaxed);
    return constant;
}

/* Says whether that was the last reference. Nobody may find a packing while it has none. */
static bool drop_reference(struct constant *constant) {
    if (!constant->source)
        return atomic_fetch_sub(&constant->references, 1) == 1;
    pthread_mutex_lock(&packings_lock);
    bool is_last = atomic_fetch_sub(&constant->references, 1) == 1;
    struct constant **link = &constant->source->packings;
    while (*link != constant)
        link = &(*link)->next;
    if (is_last)
        *link = constant->next;
    pthread_mutex_unlock(&packings_lock);
    return is_last;
}

void constant_release(struct constant *constant) {
    if (!constant || !drop_reference(constant))
        return;
    struct constant *source = constant->source;
    size_t bytes = HEADER_BYTES + (constant->borrowed ? 0 : constant->bytes);
    constant->allocator->release(constant->allocator, constant, bytes);
    constant_release(source);
}

static struct constant *find_packing(const struct constant *source, uint64_t key, size_t bytes) {
    struct constant *packing = source->packings;
    while (packing && (packing->key != key || packing->bytes != bytes))
        packing = packing->next;
    return packing ? constant_retain(packing) : NULL;
}

struct constant *constant_find_packing(struct constant *source, uint64_t key, size_t bytes) {
    pthread_mutex_lock(&packings_lock);
    struct constant *packing = find_packing(source, key, bytes);
    pthread_mutex_unlock(&packings_lock);
    return packing;
}

struct constant *constant_share_packing(struct constant *source, uint64_t key,
                                        struct constant *packing) {
    pthread_mutex_lock(&packings_lock);
    struct constant *earlier = find_packing(source, key, packing->bytes);
    if (!earlier) {
        packing->key = key;
        packing->source = constant_retain(source);
        packing->next = source->packings;
        source->packings = packing;
    }
    pthread_mutex_unlock(&packings_lock);
    if (!earlier)
        return packing;
    constant_release(packing);
    return earlier;
}
