/* The smooth functions that networks use as activations, on vectors. NaN stays NaN. */
#pragma once

#include "kernels/simd/log.h"

ALWAYS_INLINE vec vec_sigmoid(vec x) {
    vec e = vec_exp_minus_abs(x);
    return vec_select((mask)(x < 0), e, vec_splat(1)) / (e + 1);
}

ALWAYS_INLINE vec vec_tanh(vec x) {
    vec e = vec_expm1_nonpositive(vec_abs(x) * -2);
    return vec_copysign(e / (e + 2), x);
}

ALWAYS_INLINE vec vec_erf(vec x) {
    vec size = vec_min(vec_splat(BY_PRECISION(4, 6)), vec_abs(x));
    return vec_copysign(vec_expm1_nonpositive(size * POLYNOMIAL(erfc, size)), x);
}

/* The standard normal distribution function, which is GELU over x. Beyond the range of the
 * polynomial, the tail is less than the rounding error of 1. */
ALWAYS_INLINE vec vec_normal_cdf(vec x) {
    vec size = vec_abs(x);
    vec tail = vec_exp2_normal(vec_fma(POLYNOMIAL(normal_tail, size), size, vec_splat(-1)));
    tail = vec_keep((mask)(size < BY_PRECISION(6, 8.5)), tail);
    return vec_select((mask)(x < 0), tail, 1 - tail);
}

/* (1 + tanh u) / 2 is the sigmoid of 2 u. */
ALWAYS_INLINE vec vec_gelu_tanh(vec x) {
    const double scale = 1.5957691216057308; /* 2 sqrt(2 / pi) */
    vec slope = vec_fma(x * x, vec_splat((element)(scale * 0.044715)), vec_splat((element)scale));
    return x * vec_sigmoid(x * slope);
}

ALWAYS_INLINE vec vec_softplus(vec x) {
    return vec_relu(x) + vec_log1p_of_fraction(vec_exp_minus_abs(x));
}

/* With e = e^x, tanh(softplus x) = e (e + 2) / (e (e + 2) + 2). From 20 on, that rounds to 1. */
ALWAYS_INLINE vec vec_mish(vec x) {
    vec e = exp_within_limit(vec_min(vec_splat(20), vec_max(vec_splat(-EXP_LIMIT), x)));
    vec numerator = e * (e + 2);
    return x * (numerator / (numerator + 2));
}

ALWAYS_INLINE vec vec_elu(vec x, vec alpha) {
    return vec_select((mask)(x < 0), alpha * vec_expm1_nonpositive(x), x);
}

/* A negative alpha makes the exponent positive. */
ALWAYS_INLINE vec vec_celu(vec x, vec alpha) {
    vec z = x / alpha, e = vec_expm1_nonpositive(-vec_abs(z));
    return vec_select((mask)(x < 0), alpha * vec_select((mask)(z > 0), -e * vec_exp(z), e), x);
}

/* factor * e^|x| / 2, which overflows only where the result does. */
ALWAYS_INLINE vec times_half_exp(vec factor, vec x) {
    vec root = vec_exp(vec_abs(x) * (element)0.5);
    return factor * (element)0.5 * root * root;
}

ALWAYS_INLINE vec vec_sinh(vec x) {
    return vec_copysign(times_half_exp(vec_expm1_nonpositive(vec_abs(x) * -2), x), x);
}

ALWAYS_INLINE vec vec_cosh(vec x) {
    return times_half_exp(vec_expm1_nonpositive(vec_abs(x) * -2) + 2, x);
}
