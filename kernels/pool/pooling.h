/* Maximum and mean pooling. The usual windows have kernels of their own, and the rest are left to
 * the separable filter. */
#pragma once

#include "kernels/pool/geometry.h"
#include "kernels/separable/filter.h"

/* The state of max_pool and avg_pool. */
struct pooling {
    struct separable filter;
    td_tensor x;
    window_args shape;
    bool ceil_mode, count_include_pad, empty_windows;
};

#define POOLING_INPUT_ARG \
    TENSOR_ARG(struct pooling, x, "the planes to pool", .least_rank = 2, .strided = true)
#define EMPTY_WINDOWS_ARG                                                                   \
    ARG(struct pooling, empty_windows, ARG_BOOL, "whether a window may hold padding alone", \
        .internal = true)

bool plan_pooling(struct pooling *op, filter_kind how, op_plan *plan, td_error *error)
    PER_VARIANT(plan_pooling);
