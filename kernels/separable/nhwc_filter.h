/* A separable filter on channels-last float32 tensors. Both passes have channels in their lanes. */
#pragma once

#include "kernels/separable/filter.h"
#include "kernels/simd/variant.h"

/* Plans all the work, or returns false if the input or the filter does not suit it. Every target
 * has a tap. */
bool try_nhwc_filter(struct separable *filter, op_plan *plan) PER_ISA(try_nhwc_filter);
