/* The micro-kernels for 16-bit integers on processors with VNNI. */
#include "kernels/gemm/integer_kernels.h"

#ifdef VNNI
#define OPERAND_BITS 16
#include "kernels/gemm/integer_sums.h"

ALWAYS_INLINE void multiply_add(vec *sum, vec a, vec b, register_tile tile) {
    (void)tile;
    add_int16_dots(sum, a, b);
}

const micro_kernel_table *const int16_dot_micro_kernels = &micro_kernels;
#else
const micro_kernel_table *const int16_dot_micro_kernels = NULL;
#endif
