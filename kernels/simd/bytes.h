/* Between a vector of float32 and as many bytes, for pictures that are computed in floating point.
 */
#pragma once

#include "kernels/simd/simd.h"

typedef uint8_t lane_bytes __attribute__((vector_size(LANES)));
typedef uint16_t lane_halves __attribute__((vector_size(2 * LANES)));

#define ITEM_AT(lane, items) (items)[lane]

ALWAYS_INLINE vec vec_from_bytes(const uint8_t *from) {
    return __builtin_convertvector((mask){EACH_LANE(ITEM_AT, from)}, vec);
}

/* Clamped, and rounded half to even: adding 2^23 leaves the whole number in the lowest bits. */
ALWAYS_INLINE lane_bytes vec_to_bytes(vec v) {
    mask whole = (mask)(vec_min(vec_max(v, vec_splat(0)), vec_splat(UINT8_MAX)) + 0x1p23F);
    return __builtin_convertvector(__builtin_convertvector(whole, lane_halves), lane_bytes);
}
