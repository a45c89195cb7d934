/* Chooses how a separable filter runs:
 *
 *     passes      two passes over tables of taps, which share work between neighbouring targets
 *     long_rows   the same passes, on boxes where tiles would have too few rows
 *     direct      one target at a time, for windows that are wide or that hardly overlap
 *
 * nhwc_filter.h has a fourth way, for channels-last tensors. */
#pragma once

#include "kernels/separable/filter.h"
#include "kernels/simd/variant.h"

/* Plans all the work for a row-major source of float32, float64 or uint8. The result has its shape
 * already. */
void plan_separable(struct separable *filter, op_plan *plan) PER_SIZE(plan_separable);
