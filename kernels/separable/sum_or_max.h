/* Means, and maxima that keep NaN. */
#pragma once

#include "kernels/simd/shuffle.h"

#include <math.h>

/* What padding is in a maximum. */
#ifdef ELEMENT_IS_FLOAT
#define LOWEST ((element)-INFINITY)
#else
#define LOWEST 0
#endif

/* The lanes of `where` become the NaN that has every bit set. */
ALWAYS_INLINE vec with_nan(vec v, mask where) {
    return (vec)((mask)v | where);
}

ALWAYS_INLINE vec max_or_nan(vec a, vec b) {
    return with_nan(vec_max(a, b), mask_unordered(a, b));
}

ALWAYS_INLINE element padding_in(bool sum) {
    const element lowest = LOWEST;
    return sum ? 0 : lowest;
}

ALWAYS_INLINE vec sum_or_max(bool sum, vec a, vec b) {
    return sum ? a + b : max_or_nan(a, b);
}

ALWAYS_INLINE vec mean_of(vec sums, vec counts) {
    vec means = sums / counts;
    return with_nan(means, mask_unordered(means, means));
}

#ifdef ELEMENT_IS_FLOAT
ALWAYS_INLINE element max_of_lanes(vec v) {
    return vec_reduce(v, max_or_nan);
}
#endif
