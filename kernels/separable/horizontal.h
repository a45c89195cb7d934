/* The horizontal pass transposes up to LANES rows, so that each column is a vector, and multiplies
 * whole vectors by one weight. It runs from a tensor to scratch, or the other way. */
#pragma once

#include "kernels/separable/stored.h"
#include "kernels/separable/tap_table.h"

enum {
    MAX_TAPS = 1024, /* of one target, which keeps the sums short */
    MAX_SPAN = 2048, /* source columns under a table */
};

/* One tap of each of LANES neighbouring targets. */
struct tap_group {
    int32_t offsets[LANES]; /* in bytes, into `transposed` */
    element weights[LANES];
};

struct horizontal_pass {
    struct tap_table table;
    vec transposed[MAX_SPAN + LANES + 1]; /* a vector for each source column */
    int64_t group_counts[MAX_TARGETS / LANES];
    struct tap_group groups[MAX_WEIGHTS / LANES + MAX_TAPS];
};

/* Comes after the table is filled. */
void prepare_horizontal(struct horizontal_pass *pass) PER_VARIANT(prepare_horizontal);

/* One row from scratch, with the same bits. It is too little work to pay for prepare_horizontal. */
void horizontal_row(const struct tap_table *table, const element *from, stored *to)
    PER_VARIANT(horizontal_row);

/* Scratch must have room for LANES rows, each of at least LANES elements. */
void horizontal_from_tensor(struct horizontal_pass *pass, const strided_rows *from,
                            const strided_rows *to, int64_t count)
    PER_VARIANT(horizontal_from_tensor);
void horizontal_to_tensor(struct horizontal_pass *pass, const strided_rows *from,
                          const strided_rows *to, int64_t count) PER_VARIANT(horizontal_to_tensor);
