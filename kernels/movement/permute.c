#include "kernels/geometry/axes.h"
#include "kernels/operator.h"

typedef struct {
    td_tensor x;
    integers axes;
} permute;

static const arg_spec permute_args[] = {
    TENSOR_ARG(permute, x, "the values to rearrange", .strided = true),
    ARG(permute, axes, ARG_LIST, "for each axis of the result, the axis of x that it is", REQUIRED,
        .least = ANY_INTEGER),
};

static bool check_axes(permute *op, td_error *error) {
    if (op->axes.count != op->x.rank)
        return td_fail(error, TD_INVALID_ARGUMENT, "axes: expected %d for the shape %s, got %d",
                       op->x.rank, td_shape_phrase(&op->x).string, op->axes.count);
    bool seen[TD_MAX_RANK] = {false};
    for (int i = 0; i < op->axes.count; i++) {
        int64_t *axis = &op->axes.items[i];
        if (!resolve_axis("axes", &op->x, axis, error))
            return false;
        if (seen[*axis])
            return td_fail(error, TD_INVALID_ARGUMENT, "axes: axis %" PRId64 " comes twice", *axis);
        seen[*axis] = true;
    }
    return true;
}

static bool plan_permute(void *state, op_plan *plan, td_error *error) {
    permute *op = state;
    if (!check_axes(op, error))
        return false;
    plan->results[0].rank = op->x.rank;
    for (int i = 0; i < op->x.rank; i++) {
        plan->results[0].shape[i] = op->x.shape[op->axes.items[i]];
        plan->strides[i] = plan->inputs[0].strides[op->axes.items[i]];
    }
    plan->is_view = true;
    return true;
}

DEFINE_OPERATOR(permute, permute, permute_args, plan_permute,
                "x with its axes in another order, as numpy.transpose.");
