/* Copies blocks of matrices into the layouts that `multiply` reads fastest. */
#pragma once

#include "kernels/loops/product/multiply.h"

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

/* A guess at the time to pack a vector's worth from memory. */
static const double PACK_VECTOR_NS = 0.06 * VECTOR_BYTES;

/* Copies to rows that are `pitch` apart. */
void copy_matrix(element *to, int64_t pitch, const matrix *from) PER_VARIANT(copy_matrix);

/* Each panel's rows follow one another, and the last panel's are padded with zeros. */
right_factor pack_panels(element *to, const matrix *from) PER_VARIANT(pack_panels);
