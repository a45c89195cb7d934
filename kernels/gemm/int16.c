/* The micro-kernels for 16-bit integers that every processor can run. */
#define OPERAND_BITS 16
#include "kernels/gemm/integer_sums.h"

ALWAYS_INLINE void multiply_add(vec *sum, vec a, vec b, register_tile tile) {
    (void)tile;
#if defined VNNI
    vec products, total = *sum;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                     : "+v"(total), "=&v"(products)
                     : "v"(a), "v"(b));
    *sum = total;
#elif defined __x86_64__ && VECTOR_BYTES == 16
    typedef short shorts __attribute__((vector_size(VECTOR_BYTES)));
    *sum = (vec)((mask)*sum + (mask)__builtin_ia32_pmaddwd128((shorts)a, (shorts)b));
#else
    typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
    mask low = ((mask)((words)a << 16) >> 16) * ((mask)((words)b << 16) >> 16);
    *sum = (vec)((mask)*sum + low + ((mask)a >> 16) * ((mask)b >> 16));
#endif
}

const micro_kernel_table *const int16_micro_kernels = &micro_kernels;
