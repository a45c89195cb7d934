/* QuantizeLinear's rounding, to bytes that have a zero point. */
#pragma once

#include "kernels/simd/arithmetic.h"

/* Takes x / scale, and gives the byte less its zero point. NaN stays NaN. */
ALWAYS_INLINE vec vec_round_steps(vec steps, vec zero_point) {
    const element rounder = LEAST_WHOLE * (element)1.5;
    return vec_min(UINT8_MAX - zero_point, vec_max(-zero_point, steps)) + rounder - rounder;
}
