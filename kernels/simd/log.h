/* Logarithms of vectors.
 *
 * With x = 2^k (1 + f) and 1 + f between the roots of 1/2 and 2, ln(1 + f) is an odd series in
 * s = f / (2 + f). */
#pragma once

#include "kernels/simd/exp.h"

/* x = 2^k (1 + f). */
typedef struct {
    vec k, f;
} log_parts;

#define ROOT_OF_HALF ((element)0.70710678118654752)

/* For a finite x > 0, which may be denormal. */
ALWAYS_INLINE log_parts split_log(vec x) {
    mask denormal = (mask)(x < BY_PRECISION(__FLT_MIN__, __DBL_MIN__));
    unsigned_vec bits = (unsigned_vec)vec_select(denormal, x * LEAST_WHOLE, x);
    unsigned_vec one = (unsigned_vec)vec_splat(1), lowest = (unsigned_vec)vec_splat(ROOT_OF_HALF);
    unsigned_vec exponent = (bits + (one - lowest)) >> MANTISSA_BITS;
    vec mantissa = (vec)(bits - (exponent << MANTISSA_BITS) + one);
    /* In the lowest bits of LEAST_WHOLE, an integer counts as itself. */
    vec k = (vec)(exponent | (unsigned_vec)vec_splat(LEAST_WHOLE)) - (LEAST_WHOLE + EXPONENT_BIAS);
    return (log_parts){k - vec_keep(denormal, vec_splat(MANTISSA_BITS)), mantissa - 1};
}

/* 2 s is written as f - s f, so that the largest term is exact. */
ALWAYS_INLINE vec log_of_parts(log_parts parts) {
    vec f = parts.f, s = f / (f + 2), square = s * s;
    vec small = vec_fma(s, vec_fma(square, POLYNOMIAL(log, square), -f), parts.k * LN2_LOW);
    return vec_fma(parts.k, vec_splat(LN2_HIGH), f + small);
}

ALWAYS_INLINE vec vec_log(vec x) {
    vec y = vec_select((mask)(x < ELEMENT_INFINITY), log_of_parts(split_log(x)), x);
    y = vec_select((mask)(x == 0), vec_splat(-ELEMENT_INFINITY), y);
    return vec_select((mask)(x < 0), vec_splat((element)__builtin_nan("")), y);
}

/* ln(1 + x) for x from 0 to 1, without cancellation near 0. */
ALWAYS_INLINE vec vec_log1p_of_fraction(vec x) {
    mask halved = (mask)(x > 2 * ROOT_OF_HALF - 1);
    return log_of_parts(
        (log_parts){vec_keep(halved, vec_splat(1)), vec_select(halved, (x - 1) / 2, x)});
}
