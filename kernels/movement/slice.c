#include "kernels/geometry/axes.h"
#include "kernels/operator.h"

#include <stdlib.h>

typedef struct {
    td_tensor x;
    int64_t axis, start, stop, step;
} slice;

static const arg_spec slice_args[] = {
    TENSOR_ARG(slice, x, "the values to take from", .strided = true),
    ARG(slice, axis, ARG_INTEGER, "the axis to cut; a negative one counts from the end", REQUIRED,
        .least = ANY_INTEGER),
    ARG(slice, start, ARG_INTEGER, "the first index of the range", REQUIRED, .is_length = true),
    ARG(slice, stop, ARG_INTEGER, "one past its last index", REQUIRED, .is_length = true),
    ARG(slice, step, ARG_INTEGER, "takes every so many; a negative one starts from the last",
        .fallback = 1, .least = ANY_INTEGER),
};

static bool plan_slice(void *state, op_plan *plan, td_error *error) {
    slice *op = state;
    if (!resolve_axis("axis", &op->x, &op->axis, error))
        return false;
    if (op->start > op->stop || op->stop > op->x.shape[op->axis])
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "stop: expected from start, %" PRId64 ", to the axis's length, %" PRId64
                       "; got %" PRId64,
                       op->start, op->x.shape[op->axis], op->stop);
    if (op->step == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "step: expected any integer but 0");
    int64_t length = divide_up(op->stop - op->start, llabs(op->step));
    plan_same_shape(plan, &op->x);
    plan->results[0].shape[op->axis] = length;
    memcpy(plan->strides, plan->inputs[0].strides, sizeof plan->strides);
    if (length > 0)
        plan->view_offset = (op->step > 0 ? op->start : op->stop - 1) * plan->strides[op->axis];
    if (length > 1)
        plan->strides[op->axis] *= op->step;
    plan->is_view = true;
    return true;
}

DEFINE_OPERATOR(slice, slice, slice_args, plan_slice,
                "The elements from start to stop - 1 of one axis. It is the gradient of concat.");
