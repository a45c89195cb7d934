/* The end of a micro-kernel for bytes whose result is quantised too. A file includes this before
 * micro_kernels.h. */
#pragma once

#include "kernels/gemm/formats.h"
#include "kernels/simd/bytes.h"

#define REQUANTIZES 1

/* Leaves each sum rounded to whole steps, plus INTEGER_ROUNDER. */
ALWAYS_INLINE void round_tile(const struct gemm *block, const struct micro_tiles *at,
                              register_tile tile, vec *sums, bool accumulates) {
    const struct requantization *how = block->requantization;
    const row_scale *row = (const row_scale *)block->row_scales.data;
    const element *header = at->b - HEADER_ROWS * at->b_stride;
    const element *c = block->c + tile.row * block->c_stride + tile.column;
    vec inverse = vec_splat(how->inverse), low = vec_splat(how->low), high = vec_splat(how->high);
    UNROLL
    for (int64_t j = 0; j < tile.vectors; j++, header += LANES) {
        vec factor = vec_load(header + HEADER_SCALE * at->b_stride) * row->scale * inverse;
        vec excess = vec_load(header + HEADER_SUM * at->b_stride) * row->zero_point;
        vec bias = how->bias ? tile_load(tile, how->bias + tile.column, j) * inverse : vec_splat(0);
        UNROLL
        for (int64_t i = 0; i < tile.rows; i++) {
            vec *sum = &sums[i * tile.vectors + j];
            vec steps = vec_fma(__builtin_convertvector((mask)*sum, vec) - excess, factor, bias);
            if (accumulates)
                steps = vec_fma(tile_load(tile, c + i * block->c_stride, j), inverse, steps);
            *sum = vec_min(vec_max(steps, low), high) + INTEGER_ROUNDER;
        }
    }
}

ALWAYS_INLINE void requantize_tile(const struct gemm *block, const struct micro_tiles *at,
                                   register_tile tile, vec *sums) {
    if (block->accumulate)
        round_tile(block, at, tile, sums, true);
    else
        round_tile(block, at, tile, sums, false);
    const struct requantization how = *block->requantization;
    if (how.bytes) {
        uint8_t *bytes = how.bytes + tile.row * how.bytes_stride + tile.column;
        FOR_EACH_VECTOR (tile)
            store_low_bytes(bytes + i * how.bytes_stride + j * LANES,
                            (mask)sums[i * tile.vectors + j] + how.zero_point,
                            j < tile.vectors - 1 ? LANES : tile.lanes);
        return;
    }
    int64_t stride = block->c_stride;
    element *c = block->c + tile.row * stride + tile.column;
    FOR_EACH_VECTOR (tile)
        tile_store(tile, c + i * stride, j,
                   (sums[i * tile.vectors + j] - INTEGER_ROUNDER) * how.scale);
}
