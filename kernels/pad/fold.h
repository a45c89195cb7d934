/* The gradient of an operator that copies cells by one map down and another across: each cell of
 * the result sums the gradients of its copies. */
#pragma once

#include "kernels/pad/block_sums.h"

/* Along an axis, the copies of `cells.first + i` include `copies`, from `source + i * step` on. */
typedef struct {
    range cells;
    int64_t source, step;
    addends copies;
} fold_term;

enum { MOST_FOLD_TERMS = 6 };

/* The first term has every cell that any has. */
typedef struct {
    int count;
    fold_term terms[MOST_FOLD_TERMS];
} fold_axis;

/* It is the first field of an operator's state. */
typedef struct {
    td_tensor grad;
    fold_axis down, across;
} fold;

/* Plans a result with planes of `size`. */
bool plan_fold(const fold *op, pair size, op_plan *plan, td_error *error) PER_VARIANT(plan_fold);
