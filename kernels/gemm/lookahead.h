/* Prefetches the rows of a matrix a few cache lines at a time, so that memory is busy during the
 * arithmetic. In one burst, the prefetches would wait for one another. */
#pragma once

#include "kernels/gemm/matrix.h"
#include "kernels/simd/simd.h"

enum { LINE_ELEMENTS = 64 / ELEMENT_BYTES };

typedef struct {
    matrix rest;         /* with a column_stride of 1. It need not be readable. */
    int64_t done, share; /* columns of its first row: so far, and in each turn */
} lookahead;

/* Finishes within `turns`, unless there are more rows than that. */
static inline lookahead lookahead_over(matrix block, int64_t turns) {
    enum { LEAST_SHARE = 4 * LINE_ELEMENTS }; /* pays for a turn */
    if (block.rows <= 0 || block.columns <= 0)
        return (lookahead){0};
    int64_t share = divide_up(block.columns, larger(turns / block.rows, 1));
    return (lookahead){block, 0, larger(share, LEAST_SHARE)};
}

/* Goes on at the same pace, to other rows of the same length. */
static inline void restart_lookahead(lookahead *next, const element *data, int64_t rows) {
    next->rest.data = data;
    next->rest.rows = rows;
    next->done = 0;
}

/* One turn. */
ALWAYS_INLINE void look_ahead(lookahead *next) {
    matrix *rest = &next->rest;
    if (rest->rows <= 0)
        return;
    int64_t column = next->done, end = smaller(column + next->share, rest->columns);
    for (; column < end; column += LINE_ELEMENTS)
        __builtin_prefetch(rest->data + column, 0, 2);
    next->done = column;
    if (column < rest->columns)
        return;
    /* A row that starts within a line may end in one more. */
    __builtin_prefetch(rest->data + rest->columns - 1, 0, 2);
    restart_lookahead(next, rest->data + rest->row_stride, rest->rows - 1);
}
