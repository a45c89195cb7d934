/* Attention for some queries of one head, with an online softmax as in FlashAttention: only the
 * scores of one block of keys exist at a time. */
#pragma once

#include "kernels/gemm/pack.h"

enum {
    KEY_BLOCK = 128, /* its scores stay in L1 */
    MAX_HEAD_SIZE = 4096,
    FEW_QUERIES = (LANES + 3) / 4, /* up to which they are quicker one by one */
};

enum { QUERY, KEY, VALUE, MASK, FILL, OPERANDS };

/* The scratch memory, for up to NR queries of one head. */
struct head {
    vec max[NR_VECTORS], sum[NR_VECTORS]; /* of each query's scores and their exponentials so far */
    vec scores[KEY_BLOCK][NR_VECTORS], mask[KEY_BLOCK][NR_VECTORS];
    vec totals[NR][NC / LANES];             /* the values so far, weighted by those exponentials */
    vec values[KEY_BLOCK * NC / LANES];     /* packed */
    vec queries[MAX_HEAD_SIZE][NR_VECTORS]; /* scaled; attend_together transposes them */
    matrix operands[OPERANDS];              /* the item's part of each */
    matrix next[OPERANDS], result;          /* to prefetch: the next head's, and this one's */
    int64_t vectors, totals_stride;
};
_Static_assert(sizeof(struct head) <= SCRATCH_BYTES, "a head fits");

/* Each takes the head's operands through some keys, and leaves `max`, `sum` and `totals`. */

/* Has a key in each row of the scores and a query in each lane. So K needs no packing, and the
 * softmax never moves anything between lanes. */
void attend_together(struct head *head, element scale, range keys) PER_VARIANT(attend_together);

/* Has a key in each lane, and reads K and V where they lie. Their rows have a stride of 1. */
void attend_one_by_one(struct head *head, element scale, range keys) PER_VARIANT(attend_one_by_one);

/* A head's rows are short and far apart, so the processor does not prefetch them by itself. They
 * were often written by another core. */
static inline void prefetch_rows(const matrix *whole, range rows) {
    if (whole->column_stride != 1)
        return;
    for (int64_t row = rows.first; row < smaller(rows.last, whole->rows); row++) {
        for (int64_t column = 0; column < whole->columns; column += LINE_ELEMENTS)
            __builtin_prefetch(whole->data + row * whole->row_stride + column, 0, 2);
    }
}
