/* Between float32 and the bits of float16, which are held in 32-bit lanes. Neither direction passes
 * through a denormal float32, so both work where those are flushed to zero. */
#pragma once

#include "kernels/simd/simd.h"

typedef float float32_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t int32_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t uint32_vec __attribute__((vector_size(VECTOR_BYTES)));

/* As bits of a float32: the difference of the two biases, 2^-14, 2^16, and infinity. */
enum {
    FLOAT16_REBIAS = (127 - 15) << 23,
    FLOAT16_LEAST_NORMAL = (127 - 14) << 23,
    FLOAT16_BEYOND_RANGE = (127 + 16) << 23,
    FLOAT32_INFINITY = 255 << 23,
    FLOAT16_DROPPED_BITS = 23 - 10,
};

ALWAYS_INLINE uint32_vec select_bits(int32_vec where, uint32_vec yes, uint32_vec no) {
    return ((uint32_vec)where & yes) | (~(uint32_vec)where & no);
}

ALWAYS_INLINE float32_vec float32_from_float16(uint32_vec bits) {
    uint32_vec size = ((bits & 0x7fff) << FLOAT16_DROPPED_BITS) + FLOAT16_REBIAS;
    /* A denormal is read with an implicit 1 after all, which is then subtracted. */
    uint32_vec denormal = (uint32_vec)((float32_vec)(size + (1 << 23)) - 0x1p-14F);
    size = select_bits((int32_vec)size < FLOAT16_LEAST_NORMAL, denormal, size);
    size = select_bits((int32_vec)size < FLOAT16_BEYOND_RANGE, size, size | FLOAT32_INFINITY);
    return (float32_vec)(size | (bits & 0x8000) << 16);
}

/* Rounds half to even. */
ALWAYS_INLINE uint32_vec float16_from_float32(float32_vec x) {
    uint32_vec size = (uint32_vec)x & INT32_MAX;
    uint32_vec almost_half = (size >> FLOAT16_DROPPED_BITS & 1) + 0xfff;
    uint32_vec bits = (size - FLOAT16_REBIAS + almost_half) >> FLOAT16_DROPPED_BITS;
    /* The last place of 1/2 is that of a denormal float16, so the sum does the rounding. */
    uint32_vec denormal = (uint32_vec)((float32_vec)size + 0.5F) & 0x7ff;
    uint32_vec special = 0x7c00 | ((uint32_vec)((int32_vec)size > FLOAT32_INFINITY) & 0x200);
    bits = select_bits((int32_vec)size < FLOAT16_LEAST_NORMAL, denormal, bits);
    bits = select_bits((int32_vec)size < FLOAT16_BEYOND_RANGE, bits, special);
    return bits | ((uint32_vec)x >> 16 & 0x8000);
}
