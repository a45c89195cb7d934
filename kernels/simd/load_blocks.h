/* Making a vector of float32 from blocks of four that lie apart. */
#pragma once

#include "kernels/simd/shuffle.h"

typedef element block_in_memory __attribute__((vector_size(16), aligned(1), may_alias));

/* Block b is the four floats at from + offsets[b * stride]. With plain shuffles, gcc would load
 * each into a register of its own before inserting it. */
ALWAYS_INLINE vec vec_load_blocks(const element *from, const int32_t *offsets, int64_t stride) {
#define BLOCK(b) (*(const block_in_memory *)(from + offsets[(b)*stride]))
#if defined HAS_MASK_REGISTERS && !defined __clang__
    vec v = __builtin_ia32_broadcastf32x4_512(BLOCK(0), (vec){0}, UINT16_MAX);
    v = __builtin_ia32_broadcastf32x4_512(BLOCK(1), v, 0x00f0);
    v = __builtin_ia32_broadcastf32x4_512(BLOCK(2), v, 0x0f00);
    return __builtin_ia32_broadcastf32x4_512(BLOCK(3), v, 0xf000);
#elif LANES == 4
    (void)stride;
    return *(const block_in_memory *)(from + offsets[0]);
#elif LANES == 8 && !defined __clang__
    return __builtin_ia32_vinsertf128_ps256(__builtin_ia32_ps256_ps(BLOCK(0)), BLOCK(1), 1);
#else
#define LANE_OF_BLOCK(lane, unused) BLOCK((lane) / BLOCK_LANES)[(lane) % BLOCK_LANES]
    return (vec){EACH_LANE(LANE_OF_BLOCK, 0)};
#undef LANE_OF_BLOCK
#endif
#undef BLOCK
}
