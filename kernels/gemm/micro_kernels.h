/* The micro-kernels of every GEMM kernel. A file includes this once, defines the two functions that
 * are declared first, and gets the table `micro_kernels`. requantize.h adds a step of its own. */
#pragma once

#include "kernels/gemm/kernel.h"

/* Adds to each lane of a sum the products of that lane's KR steps of K. */
ALWAYS_INLINE void multiply_add(vec *sum, vec a, vec b, register_tile tile);

/* Turns a tile of finished sums into what the epilogue takes. */
ALWAYS_INLINE void sums_to_floats(const struct gemm *block, const struct micro_tiles *at,
                                  register_tile tile, vec *sums);

enum {
    /* A tile with a K this short takes less time than a cache miss, so A and C are prefetched
     * ROWS_AHEAD rows ahead rather than one tile. */
    SHORT_K = 64,
    ROWS_AHEAD = 24,
};

ALWAYS_INLINE void rank_one_update(vec *sums, register_tile tile, const element *const *a,
                                   int64_t a_offset, const element *b) {
    vec b_row[NR_VECTORS];
    UNROLL
    for (int64_t j = 0; j < tile.vectors; j++)
        b_row[j] = vec_load(b + j * LANES);
    FOR_EACH_VECTOR (tile)
        multiply_add(&sums[i * tile.vectors + j], vec_splat(a[i][a_offset]), b_row[j], tile);
}

/* K is taken in groups of steps. A file with its own way to do that defines GROUP_STEPS and these
 * two functions. */
#ifndef GROUP_STEPS
#define GROUP_STEPS 4

ALWAYS_INLINE void start_sums(const struct gemm *block, const struct micro_tiles *at,
                              register_tile tile, vec *sums) {
    (void)block, (void)at, (void)tile, (void)sums;
}

/* Returns how many of the `count` steps are left. With a row-major A and a packed B the strides are
 * constants, so a group has immediate offsets. */
ALWAYS_INLINE int64_t take_groups(vec *sums, register_tile tile, const element *const *a,
                                  int64_t *offset, const element **b, bool is_dense,
                                  int64_t count) {
    if (!is_dense || tile.rows <= 2)
        return count;
#pragma GCC unroll 1
    for (; count >= GROUP_STEPS; count -= GROUP_STEPS) {
        UNROLL
        for (int64_t k = 0; k < GROUP_STEPS; k++)
            rank_one_update(sums, tile, a, *offset + k, *b + k * tile.vectors * LANES);
        *offset += GROUP_STEPS;
        *b += (int64_t)GROUP_STEPS * tile.vectors * LANES;
    }
    return count;
}
#endif

ALWAYS_INLINE void take_steps(vec *sums, register_tile tile, const element *const *a,
                              int64_t *offset, int64_t a_stride, const element **b,
                              int64_t b_stride, int64_t count) {
    bool is_dense = a_stride == 1 && b_stride == (int64_t)tile.vectors * LANES;
    count = take_groups(sums, tile, a, offset, b, is_dense, count);
#pragma GCC unroll 1
    for (; count > 0; count--) {
        rank_one_update(sums, tile, a, *offset, *b);
        *offset += a_stride;
        *b += b_stride;
    }
}

/* Asks for the lines of C while the sums are computed. If a row starts within a line, the tile to
 * its left has fetched that one. */
ALWAYS_INLINE void prefetch_tile(const element *c, int64_t stride, register_tile tile) {
    FOR_EACH_VECTOR (tile) {
        if ((tile.vectors - 1 - j) * LANES % LINE_ELEMENTS == 0)
            __builtin_prefetch(c + (tile.row + i) * stride + tile.column + (j + 1) * LANES - 1, 1);
    }
}

ALWAYS_INLINE void prefetch_outputs(const struct gemm *block, register_tile tile) {
    tile.row += block->cold_c && block->k <= SHORT_K ? ROWS_AHEAD : 0;
    prefetch_tile(block->c, block->c_stride, tile);
    if (block->cold_c && block->epilogue && block->epilogue->residual)
        prefetch_tile(block->epilogue->residual, block->epilogue->residual_stride, tile);
}

ALWAYS_INLINE void multiply_tile(const struct gemm *block, struct micro_tiles *at,
                                 register_tile tile) {
    vec sums[MR * NR_VECTORS];
    FOR_EACH_VECTOR (tile)
        sums[i * tile.vectors + j] = vec_splat(0);
    start_sums(block, at, tile, sums);
    prefetch_outputs(block, tile);
    const element *a[TALL_MR], *b = at->b, *const *table = block->a_rows;
    int64_t a_stride = table ? 1 : block->a.k_stride, b_stride = at->b_stride;
    int64_t rows_ahead = block->k <= SHORT_K ? ROWS_AHEAD : tile.rows;
    int64_t next_a = block->cold_a && tile.column == 0 ? rows_ahead * block->a.row_stride : 0;
    bool prefetches = next_a || at->ahead.rest.rows > 0;
    int64_t interval = prefetches ? PREFETCH_INTERVAL - PREFETCH_INTERVAL % GROUP_STEPS : block->k;
    for (int64_t tap = 0; tap < (table ? block->taps : 1); tap++) {
        UNROLL
        for (int64_t i = 0; i < tile.rows; i++)
            a[i] = table ? table[tap * block->m + tile.row + i]
                         : block->a.data + (tile.row + i) * block->a.row_stride;
        for (int64_t rest = block->k, offset = 0; rest > 0; rest -= interval) {
            look_ahead(&at->ahead);
            if (next_a) {
                UNROLL
                for (int64_t i = 0; i < tile.rows; i++)
                    __builtin_prefetch(a[i] + offset + next_a);
            }
            take_steps(sums, tile, a, &offset, a_stride, &b, b_stride, smaller(rest, interval));
        }
    }
#ifdef REQUANTIZES
    if (block->requantization) {
        requantize_tile(block, at, tile, sums);
        return;
    }
#endif
    sums_to_floats(block, at, tile, sums);
    store_tile(block->c, block->c_stride, block->accumulate, block->epilogue, tile, sums);
}

#define DEFINE_KERNEL(height, vectors)                                                          \
    static void kernel_##height##x##vectors(const struct gemm *block, struct micro_tiles *at) { \
        for (int64_t row = at->rows.first; row < at->rows.last; row += (height))                \
            multiply_tile(block, at,                                                            \
                          (register_tile){row, at->column, height, vectors, at->lanes});        \
    }
#define LIST_KERNEL(height, vectors) [(vectors)-1][(height)-1] = kernel_##height##x##vectors,
#define EACH_HEIGHT(f, vectors) \
    f(1, vectors) f(2, vectors) f(3, vectors) f(4, vectors) f(5, vectors) f(6, vectors)
#if VECTOR_BYTES == 64
#define EACH_KERNEL(f) \
    EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2) EACH_HEIGHT(f, 3) EACH_HEIGHT(f, 4) f(8, 1) f(8, 2)
#else
#define EACH_KERNEL(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2) f(8, 1)
#endif

EACH_KERNEL(DEFINE_KERNEL)
static micro_kernel_table micro_kernels = {EACH_KERNEL(LIST_KERNEL)};
