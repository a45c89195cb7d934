/* The gradient of an operator that only copies elements, by one index map for rows and one for
 * columns, as pad and upsample_nearest do. Each element sums the gradients of its copies. */
#pragma once

#include "kernels/pad/block_sums.h"

/* Along one axis, element `indices.first + i` has `copies` that start at `source + i * stride`. */
typedef struct {
    range indices;
    int64_t source, stride;
    addends copies;
} copied_run;

enum { MAX_COPIED_RUNS = 6 };

/* The first run's indices include those of all the others. */
struct copied_axis {
    int count;
    copied_run runs[MAX_COPIED_RUNS];
};

/* The FIRST_MEMBER of an operator's state. */
struct copy_gradient {
    td_tensor grad;
    struct copied_axis down, across;
};

/* Plans a result with planes of `size`. */
bool plan_copy_gradient(const struct copy_gradient *op, pair size, op_plan *plan, td_error *error)
    PER_VARIANT(plan_copy_gradient);
