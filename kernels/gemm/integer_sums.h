/* The micro-kernels for integers, but for their multiply-add. A file defines OPERAND_BITS first.
 * The sums are exact 32-bit integers, in vectors that are declared as floats. */
#pragma once

#include "kernels/gemm/formats.h"
#include "kernels/gemm/integer_kernels.h"
#include "kernels/gemm/micro_kernels.h"

/* The sum of (a - zero_point) (b + offset) follows from that of a b and the sums of each. No term
 * exceeds 2^24, so those are exact too. 16-bit operands have neither a zero point nor an offset. */
ALWAYS_INLINE void sums_to_floats(const struct gemm *block, const struct micro_tiles *at,
                                  register_tile tile, vec *sums) {
    const element *header = at->b - HEADER_ROWS * at->b_stride;
    FOR_EACH_VECTOR (tile) {
        const row_scale *row = row_scale_at(block, tile.row + i);
        const element *column = header + j * LANES;
        vec sum = __builtin_convertvector((mask)sums[i * tile.vectors + j], vec);
        if (OPERAND_BITS == 8) {
            sum = vec_fma(-vec_splat(row->zero_point), vec_load(column + HEADER_SUM * at->b_stride),
                          sum);
            sum =
                vec_fma(vec_splat(row->sum), vec_load(column + HEADER_OFFSET * at->b_stride), sum);
        }
        sums[i * tile.vectors + j] =
            sum * vec_load(column + HEADER_SCALE * at->b_stride) * row->scale;
    }
}
