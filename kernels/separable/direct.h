/* A filter, one target at a time, with vectors along its rows of taps. It needs no table, and so
 * takes windows of any size. */
#pragma once

#include "kernels/separable/filter.h"

/* An estimate of the time for `k` of a target's taps. */
double direct_target_ns(const struct separable *filter, int64_t k) PER_VARIANT(direct_target_ns);

/* Plans a reduction over each target's taps, with split-K. The result is not empty. */
void plan_direct_filter(struct separable *filter, op_plan *plan) PER_VARIANT(plan_direct_filter);
