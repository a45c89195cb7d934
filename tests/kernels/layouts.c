#include "tests/kernels/layouts.h"

#include "tests/testing.h"

#include <string.h>

view random_layout(const td_tensor *tensor) {
    int order[TD_MAX_RANK] = {0};
    bool permutes = random_chance(0.5);
    for (int i = 0; i < tensor->rank; i++) {
        int64_t other = permutes ? random_between(0, i) : i;
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    view layout = view_row_major(tensor);
    int64_t stride = random_chance(0.2) ? random_between(2, 4) : 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        layout.strides[order[i]] = random_chance(0.15) ? -stride : stride;
        stride =
            stride * tensor->shape[order[i]] + (random_chance(0.25) ? random_between(1, 5) : 0);
    }
    return layout;
}

view random_channels_last(const td_tensor *tensor) {
    if (tensor->rank != 4)
        return view_row_major(tensor);
    td_tensor wider = *tensor;
    wider.shape[1] += random_chance(0.5) ? random_between(1, 20) : 0;
    view layout = view_channels_last(&wider);
    layout.tensor.shape[1] = tensor->shape[1];
    return layout;
}

void copy_view(void *to, const view *target, const void *from, const view *source) {
    const td_tensor *tensor = &source->tensor;
    int64_t size = (int64_t)td_dtype_size(tensor->dtype), index[TD_MAX_RANK] = {0};
    if (view_is_row_major(target) && view_is_row_major(source)) {
        memcpy(to, from, td_tensor_bytes(tensor));
        return;
    }
    int64_t written = 0, read = 0;
    for (int64_t left = td_tensor_count(tensor); left > 0; left--) {
        memcpy((char *)to + written * size, (const char *)from + read * size, (size_t)size);
        for (int axis = tensor->rank - 1; axis >= 0; axis--) {
            int64_t steps = index[axis] + 1 < tensor->shape[axis] ? 1 : -index[axis];
            index[axis] += steps;
            written += steps * target->strides[axis];
            read += steps * source->strides[axis];
            if (steps == 1)
                break;
        }
    }
}
