/* Signs, rounding and roots of vectors. Each result is exact, or correctly rounded. Integers wrap
 * around on overflow. */
#pragma once

#include "kernels/simd/simd.h"

#if ELEMENT_BYTES == 8
typedef uint64_t unsigned_vec __attribute__((vector_size(VECTOR_BYTES)));
#elif ELEMENT_BYTES == 4
typedef uint32_t unsigned_vec __attribute__((vector_size(VECTOR_BYTES)));
#endif

/* x where the mask holds, and 0 elsewhere. */
ALWAYS_INLINE vec vec_keep(mask where, vec x) {
    return (vec)((mask)x & where);
}

ALWAYS_INLINE bool mask_all(mask where) {
    return !mask_any(~where);
}

#ifdef ELEMENT_IS_FLOAT

enum {
    MANTISSA_BITS = ELEMENT_BYTES == 4 ? 23 : 52,
    EXPONENT_BIAS = ELEMENT_BYTES == 4 ? 127 : 1023,
};

#define ELEMENT_INFINITY ((element)__builtin_inf())

/* From here on, every float is a whole number. */
#define LEAST_WHOLE ((element)(INT64_C(1) << MANTISSA_BITS))

ALWAYS_INLINE vec vec_negate(vec x) {
    return -x;
}

ALWAYS_INLINE mask sign_bits(vec x) {
    return (mask)x & (mask)vec_splat((element)-0.0);
}

ALWAYS_INLINE vec vec_abs(vec x) {
    return (vec)((mask)x ^ sign_bits(x));
}

ALWAYS_INLINE vec vec_copysign(vec magnitude, vec sign) {
    return (vec)((mask)vec_abs(magnitude) | sign_bits(sign));
}

/* Half to even. */
ALWAYS_INLINE vec vec_round(vec x) {
    vec size = vec_abs(x);
    return vec_select((mask)(size < LEAST_WHOLE), vec_copysign(size + LEAST_WHOLE - LEAST_WHOLE, x),
                      x);
}

ALWAYS_INLINE vec vec_floor(vec x) {
    vec nearest = vec_round(x);
    return nearest - vec_keep((mask)(nearest > x), vec_splat(1));
}

ALWAYS_INLINE vec vec_ceil(vec x) {
    return -vec_floor(-x);
}

ALWAYS_INLINE vec vec_trunc(vec x) {
    return vec_copysign(vec_floor(vec_abs(x)), x);
}

ALWAYS_INLINE vec vec_sqrt(vec x) {
#if __has_builtin(__builtin_elementwise_sqrt)
    return __builtin_elementwise_sqrt(x);
#elif defined X86_WIDTH
    return X86(sqrt, X86_WIDTH)(x);
#elif defined HAS_MASK_REGISTERS && !defined __clang__
    return X86(sqrt, 512_mask)(x, x, -1, CURRENT_ROUNDING);
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] =
            ELEMENT_BYTES == 4 ? __builtin_sqrtf((float)x[lane]) : (element)__builtin_sqrt(x[lane]);
    return x;
#endif
}

#elif ELEMENT_BYTES >= 4

ALWAYS_INLINE vec vec_negate(vec x) {
    return (vec)(0 - (unsigned_vec)x);
}

ALWAYS_INLINE vec vec_abs(vec x) {
    return vec_select((mask)(x < 0), vec_negate(x), x);
}

#endif

#if ELEMENT_BYTES >= 4
/* -1, 0 or 1. NaN stays NaN. */
ALWAYS_INLINE vec vec_sign(vec x) {
    vec zero_or_nan = vec_keep(~(mask)(x == 0), x);
    return vec_select((mask)(x > 0), vec_splat(1),
                      vec_select((mask)(x < 0), vec_splat(-1), zero_or_nan));
}
#endif
