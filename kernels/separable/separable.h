/* Plans a separable filter of float32, float64 or uint8. The result has its shape already. */
#pragma once

#include "kernels/separable/filter.h"

/* For a row-major source. It chooses between two passes over tables of taps (passes.h), which share
 * work between neighbouring targets, and taking one target at a time (direct.h). */
void plan_separable(struct separable *filter, op_plan *plan) PER_SIZE(plan_separable);

/* The same with the caller's own `run`, `element_ns` and `setup_ns`, for a filter that the passes
 * could also compute. */
void plan_filter_tiles(struct separable *filter, op_plan *plan, tiling tiles)
    PER_SIZE(plan_filter_tiles);

/* For a channels-last float32 source, and a filter that gives every target a tap. Returns false if
 * the source or the filter does not suit it. */
bool try_nhwc_filter(struct separable *filter, op_plan *plan) PER_ISA(try_nhwc_filter);

/* The same for a row-major source with small planes. */
bool try_small_planes(struct separable *filter, op_plan *plan) PER_ISA(try_small_planes);
