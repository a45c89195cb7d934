#include "kernels/operator.h"

typedef struct {
    td_tensor x;
    integers shape;
} expand;

static const arg_spec expand_args[] = {
    TENSOR_ARG(expand, x, "the values to repeat", .strided = true),
    ARG(expand, shape, ARG_LIST, "the result's axes, to which those of x broadcast", REQUIRED,
        .is_length = true),
};

static bool plan_expand(void *state, op_plan *plan, td_error *error) {
    const expand *op = state;
    if (!plan_shape(plan, &op->x, 0, op->shape, error))
        return false;
    int added = op->shape.count - op->x.rank;
    for (int axis = 0; axis < op->x.rank; axis++) {
        int64_t length = op->x.shape[axis];
        if (added < 0 || (length != 1 && length != op->shape.items[added + axis]))
            return td_fail(error, TD_INVALID_ARGUMENT, "shape: x, %s, does not broadcast to %s",
                           td_shape_phrase(&op->x).string, td_shape_phrase(plan->results).string);
        plan->strides[added + axis] = length == 1 ? 0 : plan->inputs[0].strides[axis];
    }
    plan->is_view = true;
    return true;
}

DEFINE_OPERATOR(expand, expand, expand_args, plan_expand,
                "x repeated to fill a larger shape, as numpy.broadcast_to.");
