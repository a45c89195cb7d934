/* Finds the matrices in a view. */
#pragma once

#include "kernels/gemm/matrix.h"
#include "kernels/view.h"

/* The last two axes, without data. An axis of length 1 gets a stride of 1. */
static inline matrix last_matrix(const view *source) {
    const int64_t *shape = source->tensor.shape + source->tensor.rank - 2;
    const int64_t *strides = source->strides + source->tensor.rank - 2;
    return (matrix){NULL, shape[0], shape[1], shape[0] == 1 ? 1 : strides[0],
                    shape[1] == 1 ? 1 : strides[1]};
}

/* All but the last two axes. */
static inline view leading_axes(const view *source) {
    view leading = *source;
    leading.tensor.rank -= 2;
    return leading;
}

/* Whether `given` is laid out like `dense`, but for gaps between its rows. A row is `length`
 * consecutive elements of `dense`, along its innermost axis. If so, gives the rows' stride. */
static inline bool has_even_rows(const view *given, const view *dense, int64_t length,
                                 int64_t *row_stride) {
    view widened = *dense;
    int64_t stride = length;
    for (int axis = 0; axis < dense->tensor.rank; axis++) {
        if (dense->tensor.shape[axis] > 1 && dense->strides[axis] == length)
            stride = given->strides[axis];
    }
    for (int axis = 0; axis < dense->tensor.rank; axis++) {
        if (length > 0 && dense->strides[axis] >= length &&
            __builtin_mul_overflow(dense->strides[axis] / length, stride, &widened.strides[axis]))
            return false;
    }
    if (!view_same_strides(given, &widened))
        return false;
    *row_stride = stride;
    return true;
}
