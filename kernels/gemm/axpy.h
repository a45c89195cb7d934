/* The product of very few rows with a right factor in place, as sums of its scaled rows. Memory
 * sets the pace, and is quickest when a few rows are each read straight through. */
#pragma once

#include "kernels/gemm/multiply.h"

enum { AXPY_DEPTH = 8 };

/* Gives the same bits as `multiply`. The block has that depth, no bias, whole vectors of columns,
 * and a right factor whose rows are consecutive elements. */
void multiply_axpy(const product *block) PER_VARIANT(multiply_axpy);
