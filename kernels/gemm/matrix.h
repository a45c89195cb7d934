/* A view of a matrix, or of a block of one. It owns nothing. */
#pragma once

#include "kernels/partition/partition.h"
#include "kernels/simd/variant.h"

typedef struct {
    const element *data;
    int64_t rows, columns;
    int64_t row_stride, column_stride;
} matrix;

static inline matrix matrix_block(matrix whole, range rows, range columns) {
    whole.data += rows.first * whole.row_stride + columns.first * whole.column_stride;
    whole.rows = length_of(rows);
    whole.columns = length_of(columns);
    return whole;
}

static inline matrix transposed(matrix given) {
    return (matrix){given.data, given.columns, given.rows, given.column_stride, given.row_stride};
}

/* Of a matrix with a stride of 1: itself or its transpose, whichever has that between columns. */
static inline matrix in_memory_order(matrix given) {
    return given.column_stride == 1 ? given : transposed(given);
}
