/* Moving elements between lanes, at any vector width. */
#pragma once

#include "kernels/simd/simd.h"

/* Lane i of the result is lane source(i, x) of a followed by b. `source` is a macro, and
 * constant. */
#ifdef __clang__
#define SHUFFLE(a, b, source, x) __builtin_shufflevector(a, b, EACH_LANE(source, x))
#else
#define SHUFFLE(a, b, source, x) __builtin_shuffle(a, b, (mask){EACH_LANE(source, x)})
#endif

/* x86 shuffles are quick within a block of 16 bytes, and slow between two. */
#define BLOCK_LANES (16 / ELEMENT_BYTES)

#define EVERY_OTHER(lane, first) (2 * (lane) + (first))
#define ZIPPED(lane, half) ((lane) / 2 + (lane) % 2 * LANES + (half) * (LANES / 2))
#define ZIPPED_IN_BLOCKS(lane, half)                                                      \
    ((lane) / BLOCK_LANES * BLOCK_LANES + (lane) % BLOCK_LANES / 2 + (lane) % 2 * LANES + \
     (half) * (BLOCK_LANES / 2))
#define LOWER_RUNS(lane, run) ((lane) & (run) ? LANES + (lane) - (run) : (lane))
#define UPPER_RUNS(lane, run) ((lane) & (run) ? LANES + (lane) : ((lane) + (run)) % LANES)
#define PARTNER(lane, distance) (((lane) ^ (distance)) % LANES)
#define REVERSED(lane, unused) (LANES - 1 - (lane))

/* Every other element of a followed by b, from the first or the second. */
ALWAYS_INLINE vec vec_every_other(vec a, vec b, bool odd) {
#if defined X86 && VECTOR_BYTES == 32 && ELEMENT_BYTES == 4
    /* Left to itself, gcc takes two permutations of single lanes, which AMD processors are slow
     * at. */
    typedef double pairs __attribute__((vector_size(32)));
    vec in_blocks = odd ? X86(shuf, 256)(a, b, 0xdd) : X86(shuf, 256)(a, b, 0x88);
    return (vec)__builtin_ia32_permdf256((pairs)in_blocks, 0xd8);
#else
    return odd ? SHUFFLE(a, b, EVERY_OTHER, 1) : SHUFFLE(a, b, EVERY_OTHER, 0);
#endif
}

ALWAYS_INLINE vec vec_evens(vec a, vec b) {
    return vec_every_other(a, b, false);
}

ALWAYS_INLINE vec vec_odds(vec a, vec b) {
    return vec_every_other(a, b, true);
}

/* The two halves of a[0], b[0], a[1], b[1], ... */
ALWAYS_INLINE vec vec_zip_low(vec a, vec b) {
    return SHUFFLE(a, b, ZIPPED, 0);
}

ALWAYS_INLINE vec vec_zip_high(vec a, vec b) {
    return SHUFFLE(a, b, ZIPPED, 1);
}

/* Lane i of the result is lane sources[i] of v, which is from 0 to LANES - 1. */
ALWAYS_INLINE vec vec_permute(vec v, mask sources) {
#ifdef __clang__
#define LANE_FROM(lane, v) (v)[sources[lane]]
    return (vec){EACH_LANE(LANE_FROM, v)};
#else
    return __builtin_shuffle(v, sources);
#endif
}

ALWAYS_INLINE vec vec_reverse(vec v) {
    return SHUFFLE(v, v, REVERSED, 0);
}

#ifdef ELEMENT_IS_FLOAT
/* The lanes merged in pairs, in a fixed order. */
ALWAYS_INLINE element vec_reduce(vec v, vec (*merge)(vec, vec)) {
    if (LANES > 8)
        v = merge(v, SHUFFLE(v, v, PARTNER, 8));
    if (LANES > 4)
        v = merge(v, SHUFFLE(v, v, PARTNER, 4));
    if (LANES > 2)
        v = merge(v, SHUFFLE(v, v, PARTNER, 2));
    return merge(v, SHUFFLE(v, v, PARTNER, 1))[0];
}

ALWAYS_INLINE vec vec_add(vec a, vec b) {
    return a + b;
}

ALWAYS_INLINE element vec_sum(vec v) {
    return vec_reduce(v, vec_add);
}
#endif

/* Transposes each square of BLOCK_LANES rows and lanes on its own. */
ALWAYS_INLINE void vec_transpose_blocks(vec rows[BLOCK_LANES]) {
    UNROLL
    for (int round = 0; round < __builtin_ctz(BLOCK_LANES); round++) {
        vec before[BLOCK_LANES];
        UNROLL
        for (int i = 0; i < BLOCK_LANES; i++)
            before[i] = rows[i];
        UNROLL
        for (int64_t i = 0; i < BLOCK_LANES / 2; i++) {
            vec a = before[i], b = before[i + BLOCK_LANES / 2];
            rows[2 * i] = SHUFFLE(a, b, ZIPPED_IN_BLOCKS, 0);
            rows[2 * i + 1] = SHUFFLE(a, b, ZIPPED_IN_BLOCKS, 1);
        }
    }
}

ALWAYS_INLINE void vec_transpose(vec rows[LANES]) {
    UNROLL
    for (int i = 0; i < LANES; i += BLOCK_LANES)
        vec_transpose_blocks(rows + i);
#if VECTOR_BYTES >= 32
    UNROLL
    for (int i = 0; i < LANES; i++) {
        if (i & BLOCK_LANES)
            continue;
        vec a = rows[i], b = rows[i + BLOCK_LANES];
        rows[i] = SHUFFLE(a, b, LOWER_RUNS, BLOCK_LANES);
        rows[i + BLOCK_LANES] = SHUFFLE(a, b, UPPER_RUNS, BLOCK_LANES);
    }
#endif
#if VECTOR_BYTES == 64
    UNROLL
    for (int i = 0; i < LANES / 2; i++) {
        vec a = rows[i], b = rows[i + LANES / 2];
        rows[i] = SHUFFLE(a, b, LOWER_RUNS, LANES / 2);
        rows[i + LANES / 2] = SHUFFLE(a, b, UPPER_RUNS, LANES / 2);
    }
#endif
}
