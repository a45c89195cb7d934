/* The micro-kernels for bytes, on processors with VNNI or with Arm's dot product. Neither
 * saturates.
 */
#include "kernels/gemm/integer_kernels.h"

#ifdef HAS_INT8_DOT
#define OPERAND_BITS 8
#include "kernels/gemm/requantize.h"

#include "kernels/gemm/integer_sums.h"

ALWAYS_INLINE void multiply_add(vec *sum, vec a, vec b, register_tile tile) {
    (void)tile;
    vec total = *sum;
#ifdef VNNI
    __asm__ volatile(VNNI("vpdpbusd %2, %1, %0")
                     : "+" VNNI_REGISTER(total)
                     : VNNI_REGISTER(a), VNNI_REGISTER(b));
#else
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(total) : "w"(a), "w"(b));
#endif
    *sum = total;
}

const micro_kernel_table *const int8_dot_micro_kernels = &micro_kernels;
#else
const micro_kernel_table *const int8_dot_micro_kernels = NULL;
#endif
