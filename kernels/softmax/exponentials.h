/* The passes that softmax and cross entropy share. A line's pivot is its maximum, and its `sum`
 * adds up exp(x - maximum). */
#pragma once

#include "kernels/norm/normalization.h"
#include "kernels/simd/exp.h"

/* The time for a vector, in all passes. */
enum { SOFTMAX_VECTOR_NS = 4 };

ALWAYS_INLINE vec exponential(pass_operands in) {
    return vec_exp_nonpositive(in.x - in.pivot);
}

/* Minus infinity counts as the lowest number, so that it can be subtracted. A NaN may be passed
 * over, but it reaches the sum. */
void find_maxima(const struct line_block *block) PER_VARIANT(find_maxima);

line_summary merge_exponentials(line_summary a, line_summary b) PER_VARIANT(merge_exponentials);

/* y = exp(x - pivot) / scale. Lines that were summarised whole have the exponentials in `spare`. */
void divide_exponentials(const struct normalization *normalization, const struct line_block *block)
    PER_VARIANT(divide_exponentials);
