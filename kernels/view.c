#include "kernels/view.h"

#include <stdlib.h>

static view in_order(const td_tensor *tensor, const int *order) {
    view result = {.tensor = *tensor};
    result.tensor.data = NULL;
    int64_t stride = 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        result.strides[order[i]] = stride;
        stride *= larger(tensor->shape[order[i]], 1);
    }
    return result;
}

view view_row_major(const td_tensor *tensor) {
    static const int order[TD_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    return in_order(tensor, order);
}

view view_channels_last(const td_tensor *tensor) {
    int order[TD_MAX_RANK], channels = tensor->rank - 3;
    for (int i = 0; i < tensor->rank; i++)
        order[i] = i < channels ? i : i + 1 < tensor->rank ? i + 1 : channels;
    return in_order(tensor, order);
}

view view_dense_like(const td_tensor *tensor, const view *like) {
    int order[TD_MAX_RANK];
    view_axis_order(like, order);
    return in_order(tensor, order);
}

void view_axis_order(const view *source, int order[TD_MAX_RANK]) {
    int places[TD_MAX_RANK], count = 0;
    for (int axis = 0; axis < TD_MAX_RANK; axis++)
        order[axis] = axis;
    for (int axis = 0; axis < source->tensor.rank; axis++) {
        int64_t stride = llabs(source->strides[axis]);
        if (source->tensor.shape[axis] <= 1 || stride == 0)
            continue;
        int i = count++;
        places[i] = axis;
        for (; i > 0 && llabs(source->strides[order[places[i - 1]]]) < stride; i--)
            order[places[i]] = order[places[i - 1]];
        order[places[i]] = axis;
    }
}

bool view_same_strides(const view *a, const view *b) {
    bool same = true;
    for (int axis = 0; axis < a->tensor.rank; axis++) {
        if (a->tensor.shape[axis] == 0)
            return true;
        same &= a->tensor.shape[axis] == 1 || a->strides[axis] == b->strides[axis];
    }
    return same;
}

bool view_is_row_major(const view *source) {
    view dense = view_row_major(&source->tensor);
    return view_same_strides(source, &dense);
}

bool view_is_dense(const view *source) {
    view dense = view_dense_like(&source->tensor, source);
    return view_same_strides(source, &dense);
}

range view_extent(const view *source) {
    range extent = {0, 1};
    for (int axis = 0; axis < source->tensor.rank; axis++) {
        if (source->tensor.shape[axis] == 0)
            return (range){0, 0};
        int64_t reach = (source->tensor.shape[axis] - 1) * source->strides[axis];
        *(reach < 0 ? &extent.first : &extent.last) += reach;
    }
    return extent;
}
