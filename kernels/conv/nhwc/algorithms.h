/* The NHWC algorithms, which docs/convolution.md describes. Each function plans one. Those that
 * return false if the shape does not suit them then change nothing. */
#pragma once

#include "kernels/conv/nhwc/convolution.h"

/* It has a layout of the weight to itself. */
void plan_depthwise(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_depthwise);

/* A 1x1 convolution of x times a gate. */
void plan_gated(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_gated);

bool plan_first_layer(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_first_layer);
bool plan_nhwc_winograd(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_nhwc_winograd);
void plan_indirect(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_indirect);

/* One item of that. */
nhwc_function run_indirect PER_VARIANT(run_indirect);
