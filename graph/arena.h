/* Where graphs, plans and models get their memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { BLOCK_ALIGNMENT = 64 };

/* The caller's source of blocks, which lets it count them. Any thread may call both functions. */
struct allocator {
    /* Returns an aligned block that is not zeroed, or NULL. */
    void *(*take)(struct allocator *allocator, size_t bytes);
    /* `bytes` is what the block was taken with. */
    void (*release)(struct allocator *allocator, void *block, size_t bytes);
};

/* The C library's heap, without a limit. */
extern struct allocator heap_allocator;

/* Small pieces that are all freed at once, for one thread at a time. Start one as {allocator}. */
struct arena {
    struct allocator *allocator;
    struct arena_chunk *chunks;
    char *next, *end;
    size_t bytes; /* taken from the allocator */
};

/* Returns `count` zeroed items, aligned to 16 bytes, or NULL. The product may overflow. */
void *arena_take(struct arena *arena, size_t count, size_t size);
void *arena_take_uninitialized(struct arena *arena, size_t bytes);

/* The same, filled from `items` and followed by a zero byte. */
void *arena_copy(struct arena *arena, const void *items, size_t count, size_t size);

/* Brings all of it into the cache in order, which is far quicker than following its pointers. */
void arena_prefetch(const struct arena *arena);

/* Leaves the arena empty, and usable. */
void arena_free(struct arena *arena);
