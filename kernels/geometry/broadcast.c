#include "kernels/geometry/broadcast.h"

/* Axes are counted from the last one here, and missing ones have a length of 1. */
static int64_t length_from_end(const td_tensor *tensor, int axis) {
    return axis < tensor->rank ? tensor->shape[tensor->rank - 1 - axis] : 1;
}

static bool common_shape(const td_tensor *a, const td_tensor *b, integers *shape) {
    shape->count = (int)larger(a->rank, b->rank);
    for (int axis = 0; axis < shape->count; axis++) {
        int64_t of_a = length_from_end(a, axis), of_b = length_from_end(b, axis);
        if (of_a != of_b && of_a != 1 && of_b != 1)
            return false;
        shape->items[shape->count - 1 - axis] = of_a == 1 ? of_b : of_a;
    }
    return true;
}

bool plan_broadcast(op_plan *plan, const td_tensor *a, const td_tensor *b, td_error *error) {
    integers shape;
    if (!common_shape(a, b, &shape))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "b: the shape %s does not broadcast with that of a, %s",
                       td_shape_phrase(b).string, td_shape_phrase(a).string);
    return plan_shape(plan, a, 0, shape, error);
}

bool plan_broadcast_with(op_plan *plan, const char *name, const td_tensor *tensor,
                         td_error *error) {
    integers shape;
    if (!common_shape(&plan->results[0], tensor, &shape))
        return td_fail(error, TD_INVALID_ARGUMENT, "%s: the shape %s does not broadcast with %s",
                       name, td_shape_phrase(tensor).string,
                       td_shape_phrase(&plan->results[0]).string);
    return plan_shape(plan, tensor, 0, shape, error);
}

bool broadcasts_to(const td_tensor *small, const td_tensor *large) {
    for (int axis = 0; axis < small->rank; axis++) {
        int64_t length = length_from_end(small, axis);
        if (length != 1 && length != length_from_end(large, axis))
            return false;
    }
    return small->rank <= large->rank;
}

bool align_bias(const char *name, const td_tensor *bias, const td_tensor *x, td_tensor *aligned,
                td_error *error) {
    int64_t count = td_tensor_count(bias);
    bool broadcasts = broadcasts_to(bias, x);
    *aligned = broadcasts ? *bias : *x;
    if (broadcasts || count == td_tensor_count(x))
        return true;
    aligned->shape[0] = 1;
    return (bias->rank < x->rank && count == td_tensor_count(aligned)) ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "%s: a bias of the shape %s does not fit %s; [C] meets the last axis, and a "
                   "per-channel bias is [C, 1, 1]",
                   name, td_shape_phrase(bias).string, td_shape_phrase(x).string);
}

view broadcast_view(const view *source, const td_tensor *result) {
    view wide = {*result};
    wide.tensor.dtype = source->tensor.dtype;
    for (int axis = 0; axis < source->tensor.rank; axis++) {
        if (source->tensor.shape[axis] != 1)
            wide.strides[result->rank - source->tensor.rank + axis] = source->strides[axis];
    }
    return wide;
}
