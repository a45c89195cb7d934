/* A vector's lanes in float64, for steps whose rounding in float32 would show in the result.
 *
 * In a float32 build such a vector is two registers. Compilers split its arithmetic well, but not
 * its comparisons. It is only passed by macros, as its size has no stable calling convention. */
#pragma once

#include "kernels/simd/simd.h"

typedef double wide_vec __attribute__((vector_size(LANES * sizeof(double))));

#define WIDEN(v) __builtin_convertvector(v, wide_vec)
#define NARROW(wide) __builtin_convertvector(wide, vec)

/* Half to even, for a size below 2^51. */
#define ROUND_WIDE(wide) ((wide) + 0x1.8p52 - 0x1.8p52)
