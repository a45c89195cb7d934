/* The vertical pass has neighbouring columns in its lanes, and multiplies whole vectors by one
 * weight. It runs from a tensor to scratch, or the other way. */
#pragma once

#include "kernels/separable/stored.h"
#include "kernels/separable/tap_table.h"

struct vertical_pass {
    struct tap_table table;
    element weights[MAX_WEIGHTS];
};

/* Comes after the table is filled. */
void prepare_vertical(struct vertical_pass *pass) PER_VARIANT(prepare_vertical);

/* Writes a row for each of `targets`. `from` starts at the table's source row number `top`. */
void vertical_from_tensor(const struct vertical_pass *pass, range targets, const strided_rows *from,
                          const strided_rows *to, int64_t columns)
    PER_VARIANT(vertical_from_tensor);
void vertical_to_tensor(const struct vertical_pass *pass, range targets, const strided_rows *from,
                        int64_t top, const strided_rows *to, int64_t columns)
    PER_VARIANT(vertical_to_tensor);
