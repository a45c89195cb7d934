/* Between a vector of float32 and as many bytes, for pictures that are computed in floating
 * point. */
#pragma once

#include "kernels/simd/simd.h"

typedef uint8_t lane_bytes __attribute__((vector_size(LANES)));

#define ITEM_AT(lane, items) (items)[lane]

ALWAYS_INLINE vec vec_from_bytes(const uint8_t *from) {
    return __builtin_convertvector((mask){EACH_LANE(ITEM_AT, from)}, vec);
}

/* Rounded half to even, and clamped. The values must be well within the range of an int32. */
ALWAYS_INLINE lane_bytes vec_to_bytes(vec v) {
#ifdef X86_WIDTH
    typedef int32_t four_words __attribute__((vector_size(16)));
    typedef int16_t eight_halves __attribute__((vector_size(16)));
    mask whole = JOIN(__builtin_ia32_cvtps2dq, X86_WIDTH)(v);
    four_words low = {whole[0], whole[1], whole[2], whole[3]};
    four_words high = {whole[LANES - 4], whole[LANES - 3], whole[LANES - 2], whole[LANES - 1]};
    eight_halves halves = __builtin_ia32_packssdw128(low, high);
    __auto_type packed = __builtin_ia32_packuswb128(halves, halves);
    lane_bytes bytes;
    memcpy(&bytes, &packed, sizeof bytes);
    return bytes;
#else
    /* Adding 2^23 leaves the whole number in the lowest bits. */
    typedef uint16_t lane_halves __attribute__((vector_size(2 * LANES)));
    mask whole = (mask)(vec_min(vec_max(v, vec_splat(0)), vec_splat(UINT8_MAX)) + 0x1p23F);
    return __builtin_convertvector(__builtin_convertvector(whole, lane_halves), lane_bytes);
#endif
}
