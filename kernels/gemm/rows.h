/* Recognises the views that a GEMM can take as one matrix. */
#pragma once

#include "kernels/view.h"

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
