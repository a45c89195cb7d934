/* The product of a few rows with many, all of which run along the depth. Each of the many is read
 * once, where it lies: to transpose it for `multiply` would take longer than the arithmetic. */
#pragma once

#include "kernels/gemm/matrix.h"
#include "kernels/simd/simd.h"

/* The most depth for which a lane's chain of multiply-adds is still short. */
enum { DOTS_DEPTH = 512 * LANES };

typedef struct {
    matrix few, many; /* with equally many columns, and a column_stride of 1 */
    element *sums;
    int64_t few_step, many_step; /* of the sums */
    bool adds, rectify;
} dot_products;

void multiply_dots(const dot_products *block) PER_VARIANT(multiply_dots);
