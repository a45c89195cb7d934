/* The micro-kernels for 16-bit integers on processors with VNNI. */
#include "kernels/gemm/integer_kernels.h"

#ifdef VNNI
#define OPERAND_BITS 16
#include "kernels/gemm/integer_sums.h"

ALWAYS_INLINE void multiply_add(vec *sum, vec a, vec b, register_tile tile) {
    (void)tile;
    vec total = *sum;
    __asm__ volatile(VNNI("vpdpwssd %2, %1, %0")
                     : "+" VNNI_REGISTER(total)
                     : VNNI_REGISTER(a), VNNI_REGISTER(b));
    *sum = total;
}

const micro_kernel_table *const int16_dot_micro_kernels = &micro_kernels;
#else
const micro_kernel_table *const int16_dot_micro_kernels = NULL;
#endif
