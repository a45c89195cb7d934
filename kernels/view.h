/* A tensor's shape with strides: for each axis, the distance between neighbours, in elements.
 *
 * A stride may be 0 or negative. A layout is dense if its elements fill a range of memory, each
 * once, with the axes in any order. Row-major and channels-last (NHWC) are two dense layouts. The
 * stride of an axis of length 1 means nothing, and every test here ignores it. */
#pragma once

#include "kernels/counts.h"
#include "proto/tensor.h"

typedef struct {
    td_tensor tensor; /* without data */
    int64_t strides[TD_MAX_RANK];
} view;

view view_row_major(const td_tensor *tensor);

/* For [..., C, H, W]: the dense layout in which C is the innermost axis. */
view view_channels_last(const td_tensor *tensor);

/* The dense layout whose axes lie in the order of those of `like`, which has the same rank. */
view view_dense_like(const td_tensor *tensor, const view *like);

/* Lists the axes from the largest stride to the smallest. Those that tell nothing of the layout,
 * with a length of 1 or a stride of 0, keep their place. */
void view_axis_order(const view *source, int order[TD_MAX_RANK]);

/* For two views of one shape. */
bool view_same_strides(const view *a, const view *b);

bool view_is_row_major(const view *source);
bool view_is_dense(const view *source);

/* The offsets, from the first element, of the lowest element and of the one after the highest. */
range view_extent(const view *source);
