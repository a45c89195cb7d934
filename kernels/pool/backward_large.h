/* The gradient of max_pool with windows that are large or overlap much, as two reductions with
 * split-K. The first finds each window's argmax, over its taps. The second adds up each element's
 * gradient, over the windows. */
#pragma once

#include "kernels/geometry/window.h"
#include "kernels/partition/split_k.h"

struct window_reduction {
    struct split_k split_k;
    window fitted;
};

/* The FIRST_MEMBER of an operator's state, whose inputs are x and grad. */
struct backward_large {
    struct window_reduction scatter, search;
    phase_function *search_phases[MAX_PHASES];
    int64_t argmax_offset; /* in the workspace, in bytes */
};

/* The result has its shape, and is not empty. */
void plan_backward_large(struct backward_large *op, const window *fitted, op_plan *plan)
    PER_VARIANT(plan_backward_large);
