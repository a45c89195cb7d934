/* The micro-kernels for integers. All give the same sums. Those for a dot product exist only in the
 * builds whose processors may have that instruction, and it is used through assembly, so that no
 * other code can come to depend on it. */
#pragma once

#include "kernels/gemm/kernel.h"

/* x86's VNNI has both widths, and Arm has a dot product of bytes. */
#if defined HAS_MASK_REGISTERS
#define VNNI(instruction) instruction
#define VNNI_REGISTER "v"
#elif defined __AVX2__ && VECTOR_BYTES == 32
#define VNNI(instruction) "%{vex%} " instruction
#define VNNI_REGISTER "x"
#endif

#if defined VNNI || defined __aarch64__
#define HAS_INT8_DOT 1
#endif

#ifdef VNNI
ALWAYS_INLINE void add_int16_dots(vec *sum, vec a, vec b) {
    vec total = *sum;
    __asm__ volatile(VNNI("vpdpwssd %2, %1, %0")
                     : "+" VNNI_REGISTER(total)
                     : VNNI_REGISTER(a), VNNI_REGISTER(b));
    *sum = total;
}
#endif

static inline const row_scale *row_scale_at(const struct gemm *block, int64_t row) {
    return (const row_scale *)(block->row_scales.data + row * block->row_scales.row_stride);
}

extern const micro_kernel_table *const int16_micro_kernels PER_VARIANT(int16_micro_kernels);

/* NULL where they do not exist. */
extern const micro_kernel_table *const int16_dot_micro_kernels PER_VARIANT(int16_dot_micro_kernels);
extern const struct fip_kernel *const int16_fip_kernel PER_VARIANT(int16_fip_kernel);
extern const micro_kernel_table *const int8_dot_micro_kernels PER_VARIANT(int8_dot_micro_kernels);
