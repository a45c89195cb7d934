/* The NHWC algorithms, which docs/convolution.md describes. Each function plans one. Those that
 * return false if the shape does not suit them then change nothing. */
#pragma once

#include "kernels/conv/nhwc/convolution.h"

/* It has a layout of the weight to itself. */
void plan_depthwise(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_depthwise);

/* A 1x1 convolution of x times a gate. */
void plan_gated(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_gated);

bool plan_few_filters(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_few_filters);
bool plan_first_layer(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_first_layer);
bool plan_nhwc_winograd(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_nhwc_winograd);
bool plan_winograd_1d(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_winograd_1d);
void plan_indirect(struct nhwc_conv *conv, op_plan *plan) PER_VARIANT(plan_indirect);

/* One item of that. */
nhwc_function run_indirect PER_VARIANT(run_indirect);

/* Lists where some output pixels find one of their taps: in x, or at `zeros` for the padding. */
void point_tap(const struct nhwc_conv *conv, const element **table, const element *x,
               const element *zeros, int64_t tap, range pixels) PER_VARIANT(point_tap);
