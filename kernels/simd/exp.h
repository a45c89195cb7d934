/* Exponentials of vectors, and the polynomials that all vector math is built on.
 *
 * Each splits its argument as x = n ln 2 + r, with a whole n and a small r, and gives 2^n times a
 * polynomial in r. NaN stays NaN. docs/operators.md states the errors. */
#pragma once

#include "kernels/simd/arithmetic.h"
#include "kernels/simd/polynomials.h"

/* The first of two values in a float32 build, and the second in a float64 one. */
#if ELEMENT_BYTES == 4
#define BY_PRECISION(for_float32, for_float64) for_float32
#else
#define BY_PRECISION(for_float32, for_float64) for_float64
#endif

#define COEFFICIENTS(table) table, sizeof(table) / sizeof *(table)

/* One of the polynomials of polynomials.h, at the precision of this build. */
#define POLYNOMIAL(name, x) \
    vec_horner(x, COEFFICIENTS(BY_PRECISION(name##_float32, name##_float64)))

ALWAYS_INLINE vec vec_horner(vec x, const double *coefficients, int count) {
    vec sum = vec_splat((element)coefficients[count - 1]);
    UNROLL
    for (int power = count - 2; power >= 0; power--)
        sum = vec_fma(sum, x, vec_splat((element)coefficients[power]));
    return sum;
}

#define LOG2_E 1.4426950408889634
/* ln 2 in two parts. The first is so short that its product with an exponent is exact. */
#define LN2_HIGH ((element)(355. / 512))
#define LN2_LOW ((element)-2.1219444005469058e-4)

/* Adding this rounds a number to a whole n, and leaves the exponent field of 2^n in the lowest bits
 * of the sum. */
#define EXPONENT_ROUNDER ((element)((INT64_C(3) << (MANTISSA_BITS - 1)) + EXPONENT_BIAS))

/* 2^n from n + EXPONENT_ROUNDER, if that power is a normal number. */
ALWAYS_INLINE vec power_of_two(vec rounded) {
    return (vec)((unsigned_vec)rounded << MANTISSA_BITS);
}

/* x 2^n, for an x near 1 and a whole n of up to twice the largest exponent. The result may overflow
 * or be denormal. */
ALWAYS_INLINE vec vec_ldexp(vec x, vec n) {
#ifdef HAS_MASK_REGISTERS
    return X86(scalef, 512_mask)(x, n, x, ALL_LANES, CURRENT_ROUNDING);
#else
    vec half = vec_fma(n, vec_splat((element)0.5), vec_splat(EXPONENT_ROUNDER));
    vec rest = n - (half - EXPONENT_ROUNDER) + EXPONENT_ROUNDER;
    return x * power_of_two(half) * power_of_two(rest);
#endif
}

/* x = n ln 2 + r, with `rounded` = n + EXPONENT_ROUNDER. */
typedef struct {
    vec rounded, n, r;
} exp_parts;

ALWAYS_INLINE exp_parts split_exp(vec x) {
    vec rounded = vec_fma(x, vec_splat((element)LOG2_E), vec_splat(EXPONENT_ROUNDER));
    vec n = rounded - EXPONENT_ROUNDER;
    vec r = vec_fma(n, vec_splat(-LN2_LOW), vec_fma(n, vec_splat(-LN2_HIGH), x));
    return (exp_parts){rounded, n, r};
}

ALWAYS_INLINE vec exp_near_zero(vec r) {
    return vec_fma(vec_fma(POLYNOMIAL(expm1, r), r, vec_splat(1)), r, vec_splat(1));
}

/* Beyond this, either way, e^x is 0 or infinite. */
enum { EXP_LIMIT = BY_PRECISION(104, 746) };

/* e^x for |x| <= EXP_LIMIT. */
ALWAYS_INLINE vec exp_within_limit(vec x) {
    exp_parts parts = split_exp(x);
    return vec_ldexp(exp_near_zero(parts.r), parts.n);
}

ALWAYS_INLINE vec vec_exp(vec x) {
    return exp_within_limit(vec_min(vec_splat(EXP_LIMIT), vec_max(vec_splat(-EXP_LIMIT), x)));
}

/* e^-|x|. */
ALWAYS_INLINE vec vec_exp_minus_abs(vec x) {
    return exp_within_limit(vec_max(vec_splat(-EXP_LIMIT), -vec_abs(x)));
}

enum { EXP_LEAST = BY_PRECISION(-87, -708) };

/* e^x for x <= 0, as a softmax needs it. Below EXP_LEAST, where the result would soon be denormal,
 * it is 0. */
ALWAYS_INLINE vec vec_exp_nonpositive(vec x) {
    exp_parts parts = split_exp(x);
    return vec_keep(~(mask)(x < EXP_LEAST), exp_near_zero(parts.r) * power_of_two(parts.rounded));
}

/* e^x - 1 for x <= 0, without cancellation near 0. */
ALWAYS_INLINE vec vec_expm1_nonpositive(vec x) {
    exp_parts parts = split_exp(vec_max(vec_splat(EXP_LEAST / 2.F), x));
    vec r = parts.r, scale = power_of_two(parts.rounded);
    return vec_fma(vec_fma(POLYNOMIAL(expm1, r), r * r, r), scale, scale - 1);
}

/* 2^x where that is a normal number, a little faster and less accurate than vec_exp. */
ALWAYS_INLINE vec vec_exp2_normal(vec x) {
    vec rounded = x + EXPONENT_ROUNDER, r = x - (rounded - EXPONENT_ROUNDER);
    return vec_fma(POLYNOMIAL(exp2, r), r, vec_splat(1)) * power_of_two(rounded);
}
