/* Copies blocks of matrices into the layouts that `multiply` reads fastest. */
#pragma once

#include "kernels/gemm/multiply.h"

/* A guess at the time to pack a vector's worth from memory. */
static const double PACK_VECTOR_NS = 0.06 * VECTOR_BYTES;

/* Copies to rows that are `pitch` apart. */
void copy_matrix(element *to, int64_t pitch, const matrix *from) PER_VARIANT(copy_matrix);

/* Each panel's rows follow one another, and the last panel's are padded with zeros. */
right_factor pack_panels(element *to, const matrix *from) PER_VARIANT(pack_panels);
