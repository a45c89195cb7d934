/* Between a vector of float32 and as many bytes, for pictures that are computed in floating
 * point. */
#pragma once

#include "kernels/simd/simd.h"

typedef uint8_t lane_bytes __attribute__((vector_size(LANES)));

#define ITEM_AT(lane, items) (items)[lane]

typedef uint32_t byte_words __attribute__((vector_size(VECTOR_BYTES)));

ALWAYS_INLINE mask mask_from_bytes(const uint8_t *from) {
    return (mask){EACH_LANE(ITEM_AT, from)};
}

ALWAYS_INLINE vec vec_from_bytes(const uint8_t *from) {
    return __builtin_convertvector(mask_from_bytes(from), vec);
}

/* Reads `count` bytes, which is positive, or LANES if that is less. Other lanes are 0. */
ALWAYS_INLINE vec vec_load_bytes(const uint8_t *from, int64_t count) {
    if (count >= LANES)
        return vec_from_bytes(from);
    uint8_t few[LANES] = {0};
    memcpy(few, from, (size_t)count);
    return vec_from_bytes(few);
}

/* Clamped and rounded half to even. Adding 2^23 leaves that number in each word's lowest byte, with
 * zeros in the next two. */
ALWAYS_INLINE byte_words vec_to_low_bytes(vec v) {
    return (byte_words)(vec_min(vec_max(v, vec_splat(0)), vec_splat(UINT8_MAX)) + 0x1p23F);
}

/* The same number, as a float. */
ALWAYS_INLINE vec vec_round_to_byte(vec v) {
    return (vec)vec_to_low_bytes(v) - 0x1p23F;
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
#elif defined HAS_MASK_REGISTERS
    typedef char builtin_bytes __attribute__((vector_size(LANES)));
    return (lane_bytes)__builtin_ia32_pmovdb512_mask((builtin_vector)vec_to_low_bytes(v),
                                                     (builtin_bytes){0}, UINT16_MAX);
#else
    typedef uint16_t lane_halves __attribute__((vector_size(2 * LANES)));
    return __builtin_convertvector(__builtin_convertvector(vec_to_low_bytes(v), lane_halves),
                                   lane_bytes);
#endif
}

/* Writes `count` bytes, which is positive, or LANES if that is less. */
ALWAYS_INLINE void vec_store_bytes(uint8_t *to, vec v, int64_t count) {
    lane_bytes bytes = vec_to_bytes(v);
    if (count >= LANES)
        memcpy(to, &bytes, sizeof bytes);
    else
        memcpy(to, &bytes, (size_t)count);
}

/* The same for the lowest byte of each lane, with no clamp. */
ALWAYS_INLINE void store_low_bytes(uint8_t *to, mask words, int64_t count) {
#ifdef HAS_MASK_REGISTERS
    if (count < LANES) {
        __builtin_ia32_pmovdb512mem_mask((void *)to, (builtin_vector)words, first_lane_bits(count));
        return;
    }
    lane_bytes bytes = __builtin_convertvector(words, lane_bytes);
    memcpy(to, &bytes, sizeof bytes);
#else
    vec_store_bytes(to, __builtin_convertvector(words & UINT8_MAX, vec), count);
#endif
}
