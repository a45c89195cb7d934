/* Resizing that copies one input element to each output, whatever its dtype. */
#pragma once

#include "kernels/separable/filter.h"

/* Both take a filter whose maps give each target one tap, and a result that has its shape. */

/* For a row-major source. */
void plan_nearest(struct separable *filter, op_plan *plan) PER_SIZE(plan_nearest);

/* For a channels-last source, if nhwc_applies says so. */
void plan_nearest_nhwc(struct separable *filter, op_plan *plan) PER_SIZE(plan_nearest_nhwc);
