#include "graph/constant.h"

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
    *constant = (struct constant){block + HEADER_BYTES, bytes, .allocator = allocator,
                                  .references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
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

static void free_block(struct constant *constant) {
    size_t bytes = HEADER_BYTES + (constant->borrowed ? 0 : constant->bytes);
    constant->allocator->release(constant->allocator, constant, bytes);
}

void constant_release(struct constant *constant) {
    if (!constant || atomic_fetch_sub(&constant->references, 1) > 1)
        return;
    while (constant->derived) {
        struct constant *packing = constant->derived;
        constant->derived = packing->next;
        free_block(packing);
    }
    free_block(constant);
}

void *constant_packing(struct constant *source, uint64_t key, size_t bytes,
                       bool (*fill)(void *packing, void *context), void *context) {
    pthread_mutex_lock(&source->lock);
    struct constant *packing = source->derived;
    while (packing && (packing->key != key || packing->bytes != bytes))
        packing = packing->next;
    if (!packing && (packing = constant_new(source->allocator, bytes))) {
        if (fill(packing->data, context)) {
            packing->key = key;
            packing->next = source->derived;
            source->derived = packing;
        } else {
            free_block(packing);
            packing = NULL;
        }
    }
    pthread_mutex_unlock(&source->lock);
    return packing ? packing->data : NULL;
}
