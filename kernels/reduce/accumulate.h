/* The inner loops of a reduction: down the columns of a matrix, and along its rows. */
#pragma once

#include "kernels/simd/variant.h"

/* Booleans have only the first two. */
typedef enum {
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_SUM,
    REDUCE_PRODUCT,
    REDUCE_SUM_ABS,
    REDUCE_SUM_SQUARES,
} reducer;

/* The reducer that combines partial results of this one. */
static inline reducer merger_of(reducer kind) {
    return kind >= REDUCE_SUM_ABS ? REDUCE_SUM : kind;
}

struct strided_rows {
    const element *first;
    int64_t count, length, stride;
};

/* In all three, `totals` has room for a vector past its end. */

/* Sets totals to the result for an empty set. */
void clear_totals(reducer kind, element *totals, int64_t count) PER_VARIANT(clear_totals);

/* Takes each row in turn into the totals, which have an element for each column. */
void accumulate_columns(reducer kind, element *totals, const struct strided_rows *rows)
    PER_VARIANT(accumulate_columns);

/* Writes one total for each row. The rows are not empty, and short enough to sum unblocked. */
void reduce_rows(reducer kind, element *totals, const struct strided_rows *rows)
    PER_VARIANT(reduce_rows);
