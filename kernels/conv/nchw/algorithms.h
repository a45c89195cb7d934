/* The NCHW algorithms, which docs/convolution.md describes. Each function plans one. */
#pragma once

#include "kernels/conv/nchw/convolution.h"

/* These return false, and change nothing, if the shape does not suit them. */
bool plan_winograd(struct convolution *conv, op_plan *plan) PER_VARIANT(plan_winograd);
bool plan_winograd_weight(struct convolution *conv, op_plan *plan)
    PER_VARIANT(plan_winograd_weight);
bool plan_depthwise_planes(struct convolution *conv, op_plan *plan)
    PER_VARIANT(plan_depthwise_planes);
bool plan_stencil(struct convolution *conv, op_plan *plan) PER_VARIANT(plan_stencil);
bool plan_stencil_weight(struct convolution *conv, op_plan *plan) PER_VARIANT(plan_stencil_weight);

/* These take any shape. */
void plan_direct_forward(struct convolution *conv, op_plan *plan) PER_VARIANT(plan_direct_forward);
void plan_direct_input(struct convolution *conv, op_plan *plan) PER_VARIANT(plan_direct_input);
void plan_direct_weight(struct convolution *conv, op_plan *plan) PER_VARIANT(plan_direct_weight);

/* Each computes a part of another algorithm's item directly. The first takes one group, at most NR
 * channels, and a stride of 1. The second takes an item whose columns are weights, and whose K is
 * positions. */
void run_direct_part(const struct convolution *conv, const struct work_item *item, box part)
    PER_VARIANT(run_direct_part);
enum { MAX_DIRECT_WEIGHTS = 128 * MR }; /* of a filter, in an item of its gradient */
item_function run_direct_weight PER_VARIANT(run_direct_weight);

/* Whether plan_direct_forward is better for the input's gradient than plan_direct_input is. */
bool prefers_gathering(const window *fitted) PER_VARIANT(prefers_gathering);
