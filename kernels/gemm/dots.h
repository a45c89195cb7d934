/* The product of a few rows with many, all of which run along K. Each of the many is read once,
 * where it lies: to transpose it for `gemm` would take longer than the arithmetic. */
#pragma once

#include "kernels/gemm/matrix.h"
#include "kernels/simd/simd.h"

/* The longest K for which a lane's chain of multiply-adds is still short. */
enum { DOTS_K = 512 * LANES };

struct dots {
    matrix few, many; /* with equally many columns, and a column_stride of 1 */
    element *c;
    int64_t few_stride, many_stride; /* of C */
    bool accumulate;
};

void multiply_dots(const struct dots *block) PER_VARIANT(multiply_dots);
