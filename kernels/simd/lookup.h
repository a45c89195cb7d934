/* Looks each byte of a vector up in a table of 256. */
#pragma once

#include "kernels/simd/simd.h"

#if defined HAS_MASK_REGISTERS

typedef short byte_pairs __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t unsigned_pairs __attribute__((vector_size(VECTOR_BYTES)));

ALWAYS_INLINE byte_pairs permute_pairs(const uint8_t *table, byte_pairs places) {
    byte_pairs first = (byte_pairs)vec_load(table), second = (byte_pairs)vec_load(table + LANES);
#ifdef __clang__
    return __builtin_ia32_vpermi2varhi512(first, places, second);
#else
    return __builtin_shuffle(first, second, places);
#endif
}

/* Only pairs of bytes can be permuted. This takes each pair's high byte, and gives its entry in the
 * low one. */
ALWAYS_INLINE unsigned_pairs look_up_high_bytes(const uint8_t *table, unsigned_pairs x) {
    byte_pairs places = (byte_pairs)(x >> 9), is_upper = (byte_pairs)x < 0;
    byte_pairs both = (is_upper & permute_pairs(table + 128, places)) |
                      (~is_upper & permute_pairs(table, places));
    return (unsigned_pairs)both >> (x >> 5 & 8);
}

ALWAYS_INLINE vec vec_look_up(const uint8_t *table, vec x) {
    return (vec)(look_up_high_bytes(table, (unsigned_pairs)x) << 8 |
                 (look_up_high_bytes(table, (unsigned_pairs)x << 8) & UINT8_MAX));
}

#elif defined __AVX2__ && VECTOR_BYTES == 32

/* vpshufb reads 16 entries, and gives 0 where an index has its top bit set. */
ALWAYS_INLINE vec vec_look_up(const uint8_t *table, vec x) {
    typedef char chars __attribute__((vector_size(VECTOR_BYTES)));
    typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES)));
    vec found = {0}, low = x & 15, high = x & 0xF0;
    UNROLL
    for (int first = 0; first < 256; first += 16) {
        uint64_t part[2];
        memcpy(part, table + first, sizeof part);
        words twice = {part[0], part[1], part[0], part[1]};
        found |=
            (vec)__builtin_ia32_pshufb256((chars)twice, (chars)low) & (vec)(high == (uint8_t)first);
    }
    return found;
}

#else

ALWAYS_INLINE vec vec_look_up(const uint8_t *table, vec x) {
    UNROLL
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = table[x[lane]];
    return x;
}

#endif
