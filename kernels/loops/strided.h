/* Copying between matrices whose rows lie apart: the work of slice, concat and permute. */
#pragma once

#include "kernels/simd/variant.h"

/* `rows` and `columns` are those of `to`. Strides are from one row to the next. */
typedef struct {
    element *to;
    const element *from;
    int64_t to_stride, from_stride, rows, columns;
} strided_copy;

void copy_strided(const strided_copy *copy) PER_VARIANT(copy_strided);

/* Row i of `from` becomes column i of `to`. */
void copy_transposed(const strided_copy *copy) PER_VARIANT(copy_transposed);
