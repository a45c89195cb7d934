/* What the operators that read pictures at computed places share. They work on whole pixels, with
 * vectors along the channels, so finding a place costs once for all of those. */
#pragma once

#include "kernels/operator.h"

/* The dense layout of [N, C, ...] in which C is the innermost axis. */
static inline view pixel_layout(const td_tensor *tensor) {
    view layout = {*tensor};
    int64_t stride = tensor->shape[1];
    layout.strides[1] = 1;
    for (int axis = tensor->rank - 1; axis >= 2; stride *= tensor->shape[axis--])
        layout.strides[axis] = stride;
    layout.strides[0] = stride;
    return layout;
}

/* Gives the first input and the result that layout. A tile's planes are then the result's images,
 * its rows are pixels, and its columns are channels. */
static inline void plan_pixel_tiles(op_plan *plan, tile_function *run, double element_ns) {
    const td_tensor *result = &plan->results[0];
    plan->inputs[0] = pixel_layout(&plan->inputs[0].tensor);
    memcpy(plan->strides, pixel_layout(result).strides, sizeof plan->strides);
    plan_tiles(plan, (tiling){run, element_ns, .rows = td_axes_count(result, 2, result->rank),
                              .columns = result->shape[1]});
}
