/* Hints for the innermost loops, where the choice of instructions decides the speed. */
#pragma once

#include "kernels/simd/simd.h"

/* Holds a vector in a register at this point. Left to itself, gcc loads it anew for each use, or
 * reorders steps until they need more registers than there are. */
#if defined __x86_64__ && (VECTOR_BYTES < 64 || defined HAS_MASK_REGISTERS)
#define PIN(v) __asm__ volatile("" : "+v"(v))
#else
#define PIN(v) (void)(v)
#endif

/* Adds a * b to a sum, which stays in its register. In an unrolled loop gcc moves the sums between
 * registers, and on Intel processors such a move can take the place of a multiply-add. */
ALWAYS_INLINE void vec_fma_in_place(vec *sum, vec a, vec b) {
#if defined __FMA__ && (VECTOR_BYTES < 64 || defined HAS_MASK_REGISTERS)
    vec result = *sum;
    if (ELEMENT_BYTES == 4)
        __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
    else
        __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
    *sum = result;
#else
    *sum = vec_fma(a, b, *sum);
    PIN(*sum);
#endif
}
