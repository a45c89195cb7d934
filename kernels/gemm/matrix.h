/* A view of a matrix, or of a block of one. It owns nothing. */
#pragma once

#include "kernels/partition/boxes.h"
#include "kernels/simd/variant.h"

typedef struct {
    const element *data;
    int64_t rows, columns;
    int64_t row_step, column_step; /* one of them is 1 */
} matrix;

static inline matrix matrix_block(matrix whole, range rows, range columns) {
    whole.data += rows.first * whole.row_step + columns.first * whole.column_step;
    whole.rows = length_of(rows);
    whole.columns = length_of(columns);
    return whole;
}

static inline matrix transposed(matrix given) {
    return (matrix){given.data, given.columns, given.rows, given.column_step, given.row_step};
}

/* The matrix or its transpose, whichever has a column_step of 1. */
static inline matrix in_memory_order(matrix given) {
    return given.column_step == 1 ? given : transposed(given);
}
