/* Sines and cosines of vectors. Both are ±sin r, where r is the distance to their nearest zero. */
#pragma once

#include "kernels/simd/exp.h"
#include "kernels/simd/wide.h"

#include <math.h>

/* The first two parts of pi have 30 bits each, so their products with n are exact up to this. */
#define LARGEST_REDUCED ((element)0x1p22)

ALWAYS_INLINE vec sin_or_cos(vec x, bool cosine) {
    wide_vec angle = WIDEN(x);
    wide_vec turns = ROUND_WIDE(cosine ? angle * M_1_PI + 0.5 : angle * M_1_PI);
    wide_vec n = cosine ? turns - 0.5 : turns;
    vec r = NARROW(angle - n * 0x1.921fb54p1 - n * 0x1.10b46118p-29 - n * 0x1.313198a2e037p-60);
    vec square = r * r, y = vec_copysign(vec_fma(POLYNOMIAL(sin, square), square * r, r), r);
    unsigned_vec parity = (unsigned_vec)(NARROW(turns) + LEAST_WHOLE * (element)1.5);
    y = (vec)((unsigned_vec)y ^ parity << (8 * ELEMENT_BYTES - 1));

    /* A huge angle needs hundreds of bits of pi, which libm has. */
    mask huge = ~(mask)(vec_abs(x) < LARGEST_REDUCED);
    if (__builtin_expect(mask_any(huge), false)) {
        for (int lane = 0; lane < LANES; lane++) {
            if (huge[lane])
                y[lane] = (element)(cosine ? cos(x[lane]) : sin(x[lane]));
        }
    }
    return y;
}

ALWAYS_INLINE vec vec_sin(vec x) {
    return sin_or_cos(x, false);
}

ALWAYS_INLINE vec vec_cos(vec x) {
    return sin_or_cos(x, true);
}
