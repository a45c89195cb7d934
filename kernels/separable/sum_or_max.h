/* Sums, and maxima that keep NaN. */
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

/* With mask registers that is two instructions, which gcc does not find by itself. */
ALWAYS_INLINE vec max_or_nan(vec a, vec b) {
#if defined X86 && defined HAS_MASK_REGISTERS && !defined __clang__ && ELEMENT_BYTES == 4
    enum { ORDERED = 7 };
    lane_bits numbers = __builtin_ia32_cmpps512_mask(a, b, ORDERED, UINT16_MAX, CURRENT_ROUNDING);
    return __builtin_ia32_maxps512_mask(a, b, (vec)mask_splat(-1), (short)numbers,
                                        CURRENT_ROUNDING);
#else
    return with_nan(vec_max(a, b), mask_unordered(a, b));
#endif
}

ALWAYS_INLINE element padding_in(bool sum) {
    const element lowest = LOWEST;
    return sum ? 0 : lowest;
}

ALWAYS_INLINE vec sum_or_max(bool sum, vec a, vec b) {
    return sum ? a + b : max_or_nan(a, b);
}

#ifdef ELEMENT_IS_FLOAT
/* A weighted sum or a maximum, tap by tap. */
ALWAYS_INLINE vec first_tap(bool maximum, vec values, element weight) {
    return maximum ? values : values * weight;
}

ALWAYS_INLINE vec next_tap(bool maximum, vec total, vec values, element weight) {
    return maximum ? max_or_nan(total, values) : vec_fma(values, vec_splat(weight), total);
}

ALWAYS_INLINE element max_of_lanes(vec v) {
    return vec_reduce(v, max_or_nan);
}
#endif
