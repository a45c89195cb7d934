/* Powers of vectors, with the special cases of C's pow. */
#pragma once

#include "kernels/simd/log.h"
#include "kernels/simd/wide.h"

/* In place, as wide vectors are not passed by value. Terms are paired to shorten the dependencies.
 */
ALWAYS_INLINE void wide_polynomial(wide_vec *x, const double *coefficients, int count) {
    int last = (count - 1) / 2 * 2;
    wide_vec square = *x * *x;
    wide_vec sum =
        (last + 1 < count ? *x * coefficients[last + 1] : (wide_vec){0}) + coefficients[last];
    UNROLL
    for (int power = last - 2; power >= 0; power -= 2)
        sum = sum * square + (*x * coefficients[power + 1] + coefficients[power]);
    *x = sum;
}

/* 2^(y log2 x) for x >= 0 and y != 0. The exponent is formed in float64, where its rounding is too
 * small to show in a float32 result. */
ALWAYS_INLINE vec pow_of_size(vec x, vec y) {
    const element huge = (element)0x1p64, limit = 2 * (EXPONENT_BIAS - 2);
    log_parts parts = split_log(x);
    vec k = vec_select((mask)(x == 0), vec_splat(-ELEMENT_INFINITY), parts.k);
    k = vec_select((mask)(x < ELEMENT_INFINITY), k, x);
    wide_vec f = WIDEN(parts.f), s = f / (f + 2), series = s * s;
    wide_polynomial(&series, COEFFICIENTS(log_float64));
    wide_vec log2_x = (f + s * (s * s * series - f)) * LOG2_E + WIDEN(k);
    wide_vec exponent = WIDEN(vec_min(vec_splat(huge), vec_max(vec_splat(-huge), y))) * log2_x;
    wide_vec n = ROUND_WIDE(exponent), r = exponent - n;
    series = r;
    wide_polynomial(&series, COEFFICIENTS(exp2_float64));
    vec whole = NARROW(n), power = vec_ldexp(NARROW(series * r + 1), whole);
    power = vec_select((mask)(whole > limit), vec_splat(ELEMENT_INFINITY), power);
    return vec_keep(~(mask)(whole < -limit), power);
}

ALWAYS_INLINE mask mask_whole(vec x) {
    return (mask)(vec_round(x) == x);
}

ALWAYS_INLINE vec pow_in_general(vec x, vec y) {
    vec size = vec_abs(x), power = pow_of_size(size, y);
    mask whole = mask_whole(y), odd = whole & ~mask_whole(y / 2);
    if (ELEMENT_BYTES == 8) {
        /* The error is under 1/2 here, and 10^4 should be 10000. */
        mask exact = whole & (mask)(y > 0) & mask_whole(x) & (mask)(power < (element)0x1p44);
        power = vec_select(exact, vec_round(power), power);
    }
    power = (vec)((mask)power | (sign_bits(x) & odd));
    mask undefined = (mask)(x < 0) & (mask)(size < ELEMENT_INFINITY) & ~whole;
    power =
        vec_select(undefined | mask_unordered(x, y), vec_splat((element)__builtin_nan("")), power);
    return vec_select((mask)(x == 1) | (mask)(y == 0), vec_splat(1), power);
}

/* The exponents 2, 3, 1/2 and -1 have short formulas. A lane gets its formula whatever the other
 * lanes hold, so that its bits do not depend on them. */
ALWAYS_INLINE vec vec_pow(vec x, vec y) {
    mask square = (mask)(y == 2), done = square | (mask)(y == 3);
    vec power = vec_select(square, x * x, x * x * x);
    if (mask_all(done))
        return power;
    mask root = (mask)(y == (element)0.5), inverse = (mask)(y == -1);
    if (mask_any(root)) {
        vec base = vec_select((mask)(x == -ELEMENT_INFINITY), -x, x);
        power = vec_select(root, vec_sqrt(base) + 0, power);
    }
    if (mask_any(inverse))
        power = vec_select(inverse, 1 / x, power);
    done |= root | inverse;
    return mask_all(done) ? power : vec_select(done, power, pow_in_general(x, y));
}
