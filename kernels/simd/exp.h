/* The exponential function, for the arguments that a softmax has. */
#pragma once

#include "kernels/simd/simd.h"

#if ELEMENT_BYTES == 4
enum { EXP_DEGREE = 6, EXP_FRACTION_BITS = 23, EXP_BIAS = 127, EXP_LEAST = -87 };
typedef uint32_t exp_bits __attribute__((vector_size(VECTOR_BYTES)));
#else
enum { EXP_DEGREE = 12, EXP_FRACTION_BITS = 52, EXP_BIAS = 1023, EXP_LEAST = -708 };
typedef uint64_t exp_bits __attribute__((vector_size(VECTOR_BYTES)));
#endif

/* e^x for x <= 0, to within a few units in the last place. Below EXP_LEAST, where the result would
 * soon be subnormal, it is 0. NaN stays NaN.
 *
 * With x = n ln 2 + r, it is 2^n times Taylor's series in r. Adding `rounder` rounds x / ln 2 to n,
 * and leaves the exponent field of 2^n in the lowest bits. */
ALWAYS_INLINE vec vec_exp_nonpositive(vec x) {
    static const double series[] = {
        1,         1,          1. / 2,      1. / 6,       1. / 24,       1. / 120,      1. / 720,
        1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600};
    /* The first part of ln 2 is so short that its product with n is exact. */
    const element ln2_high = (element)(355. / 512), ln2_low = (element)-2.1219444005469058e-4;
    const element log2_e = (element)1.4426950408889634;
    const element rounder = (element)((INT64_C(3) << (EXP_FRACTION_BITS - 1)) + EXP_BIAS);

    vec rounded = vec_fma(x, vec_splat(log2_e), vec_splat(rounder)), n = rounded - rounder;
    vec r = vec_fma(n, vec_splat(-ln2_low), vec_fma(n, vec_splat(-ln2_high), x));
    vec sum = vec_splat((element)series[EXP_DEGREE]);
    UNROLL
    for (int power = EXP_DEGREE - 1; power >= 0; power--)
        sum = vec_fma(sum, r, vec_splat((element)series[power]));
    vec y = sum * (vec)((exp_bits)rounded << EXP_FRACTION_BITS);
    return (vec)((mask)y & ~(mask)(x < EXP_LEAST));
}
