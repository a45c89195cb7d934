/* The product of very few rows with a B in place, as sums of B's scaled rows. Memory sets the pace,
 * and is quickest when a few rows are each read straight through. */
#pragma once

#include "kernels/gemm/matrix.h"

enum { AXPY_K = 8 };

/* Gives the same bits as `gemm`. B has AXPY_K rows, and a column_stride of 1. */
void multiply_axpy(const matrix *a, const matrix *b, element *c, int64_t c_stride, bool accumulate)
    PER_VARIANT(multiply_axpy);
