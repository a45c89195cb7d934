#include "graph/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Chunks double in size, so that a small arena stays small and a large one has few chunks. */
enum { PIECE_ALIGNMENT = 16, FIRST_CHUNK_BYTES = 4 << 10, LARGEST_CHUNK_BYTES = 128 << 10 };

struct arena_chunk {
    alignas(PIECE_ALIGNMENT) struct arena_chunk *next;
    size_t bytes;
};

static void *heap_take(struct allocator *allocator, size_t bytes) {
    (void)allocator;
    if (bytes > SIZE_MAX / 2)
        return NULL;
    return aligned_alloc(BLOCK_ALIGNMENT, (bytes / BLOCK_ALIGNMENT + 1) * BLOCK_ALIGNMENT);
}

static void heap_release(struct allocator *allocator, void *block, size_t bytes) {
    (void)allocator;
    (void)bytes;
    free(block);
}

struct allocator heap_allocator = {heap_take, heap_release};

static char *add_chunk(struct arena *arena, size_t bytes) {
    struct arena_chunk *chunk = arena->allocator->take(arena->allocator, bytes);
    if (!chunk)
        return NULL;
    *chunk = (struct arena_chunk){arena->chunks, bytes};
    arena->chunks = chunk;
    arena->bytes += bytes;
    return (char *)(chunk + 1);
}

static void *take_piece(struct arena *arena, size_t count, size_t size, size_t extra) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    bytes = (bytes + extra + PIECE_ALIGNMENT - 1) / PIECE_ALIGNMENT * PIECE_ALIGNMENT;
    if (!arena->next || bytes > (size_t)(arena->end - arena->next)) {
        size_t usual = arena->bytes < FIRST_CHUNK_BYTES     ? FIRST_CHUNK_BYTES
                       : arena->bytes < LARGEST_CHUNK_BYTES ? arena->bytes
                                                            : LARGEST_CHUNK_BYTES;
        if (bytes > usual / 2)
            return add_chunk(arena, sizeof(struct arena_chunk) + bytes);
        char *start = add_chunk(arena, usual);
        if (!start)
            return NULL;
        arena->next = start;
        arena->end = start + (usual - sizeof(struct arena_chunk));
    }
    arena->next += bytes;
    return arena->next - bytes;
}

void *arena_take(struct arena *arena, size_t count, size_t size) {
    void *piece = take_piece(arena, count, size, 0);
    return piece ? memset(piece, 0, count * size) : NULL;
}

void *arena_take_uninitialized(struct arena *arena, size_t bytes) {
    return take_piece(arena, bytes, 1, 0);
}

void *arena_copy(struct arena *arena, const void *items, size_t count, size_t size) {
    char *piece = take_piece(arena, count, size, 1);
    if (!piece)
        return NULL;
    piece[count * size] = '\0';
    return count ? memcpy(piece, items, count * size) : piece;
}

/* These are loads, since the processor drops prefetch hints when its queue is full. */
void arena_prefetch(const struct arena *arena) {
    for (const struct arena_chunk *chunk = arena->chunks; chunk; chunk = chunk->next) {
        for (size_t at = 0; at < chunk->bytes; at += BLOCK_ALIGNMENT)
            (void)((const volatile char *)chunk)[at];
    }
}

void arena_free(struct arena *arena) {
    /* The arena may lie in one of its own chunks. */
    struct arena old = *arena;
    *arena = (struct arena){old.allocator};
    while (old.chunks) {
        struct arena_chunk *chunk = old.chunks;
        old.chunks = chunk->next;
        old.allocator->release(old.allocator, chunk, chunk->bytes);
    }
}
