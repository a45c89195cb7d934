/* The passes of a softmax over a block that is in the cache.
 *
 * A block is a dense array of [outer][length][inner]. Its lines run along the middle axis, and an
 * array with a value for each is [outer][inner]. Passes may read and write up to a vector past the
 * end of any array, save where they say otherwise. A line's bits do not depend on its
 * neighbours. */
#pragma once

#include "kernels/geometry/axes.h"
#include "kernels/simd/variant.h"

/* NaN is passed over, and -infinity counts as the lowest number, so that it can be subtracted. */
void find_maxima(element *maxima, const element *block, axis_view shape) PER_VARIANT(find_maxima);

void find_sums(element *sums, const element *block, axis_view shape) PER_VARIANT(find_sums);

/* exp(block - maxima), into another array. */
void exponentiate(element *to, const element *block, const element *maxima, axis_view shape)
    PER_VARIANT(exponentiate);

/* block / sums, into rows of `inner` that are `stride` apart. Nothing else there is written. */
void divide_lines(element *to, int64_t stride, const element *block, const element *sums,
                  axis_view shape) PER_VARIANT(divide_lines);
