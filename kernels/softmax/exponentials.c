#include "kernels/softmax/exponentials.h"

#include "kernels/simd/overflow.h"

ALWAYS_INLINE vec logit(pass_operands in) {
    return in.x;
}

/* A total that starts as a number stays one. */
ALWAYS_INLINE vec larger_number(vec total, vec x) {
    return vec_max(x, total);
}

void find_maxima(const struct line_block *block) {
    reduce_lines(block, logit, larger_number, -LARGEST, PASS_PLAIN, false, block->stats->pivot);
}

line_summary merge_exponentials(line_summary a, line_summary b) {
    line_summary high = a.pivot >= b.pivot ? a : b, low = a.pivot >= b.pivot ? b : a;
    high.sum += low.sum * exp(low.pivot - high.pivot);
    high.count += low.count;
    return high;
}

ALWAYS_INLINE vec quotient(pass_operands in) {
    return in.x / in.scale;
}

ALWAYS_INLINE vec exponential_quotient(pass_operands in) {
    return exponential(in) / in.scale;
}

void divide_exponentials(const struct normalization *normalization,
                         const struct line_block *block) {
    if (normalization->has_summaries) {
        map_lines(block, exponential_quotient);
        return;
    }
    struct line_block kept = *block;
    kept.x = block->spare;
    kept.x_stride = block->spare_stride;
    for (int64_t row = 0; row < LANES; row++)
        kept.row_offsets[row] = row * block->spare_stride;
    map_lines(&kept, quotient);
}
