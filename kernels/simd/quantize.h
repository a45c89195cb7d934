/* QuantizeLinear's rounding, to bytes that have a zero point. */
#pragma once

#include "kernels/simd/arithmetic.h"
#ifdef ELEMENT_IS_FLOAT32
#include "kernels/simd/bytes.h"
#endif

/* Takes x / scale, and gives the byte less its zero point. NaN stays NaN. */
ALWAYS_INLINE vec vec_round_steps(vec steps, vec zero_point) {
    const element rounder = LEAST_WHOLE * (element)1.5;
    return vec_min(UINT8_MAX - zero_point, vec_max(-zero_point, steps)) + rounder - rounder;
}

#ifdef ELEMENT_IS_FLOAT32
/* NaN gives 0. */
ALWAYS_INLINE void quantize_run(uint8_t *to, const element *from, int64_t count, element scale,
                                element zero_point) {
    vec low = vec_splat(-zero_point), high = vec_splat(UINT8_MAX - zero_point);
    mask addend = mask_splat((lane_integer)zero_point);
    for (; count > 0; count -= LANES, from += LANES, to += LANES) {
        vec steps = vec_min(vec_max(vec_load_up_to(from, count) / scale, low), high);
        store_low_bytes(to, (mask)(steps + LEAST_WHOLE * 1.5F) + addend, count);
    }
}
#endif

static inline bool is_byte(double zero_point) {
    return zero_point >= 0 && zero_point <= UINT8_MAX && zero_point == (uint8_t)zero_point;
}
