/* Transposing a matrix that is small enough for the cache. */
#pragma once

#include "kernels/simd/variant.h"

/* `rows` and `columns` are those of `to`. Strides are from one row to the next. */
typedef struct {
    element *to;
    const element *from;
    int64_t to_stride, from_stride, rows, columns;
} transposition;

/* The two share no element, and nothing outside them is touched. */
void transpose(const transposition *copy) PER_SIZE(transpose);
