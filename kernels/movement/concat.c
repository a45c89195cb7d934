#include "kernels/geometry/axes.h"
#include "kernels/operator.h"

typedef struct {
    td_tensor a, b;
    int64_t axis;
    input_list tensors;
} concat;

static const arg_spec concat_args[] = {
    ARG(concat, a, ARG_TENSOR, "the values that come first", OPTIONAL, .strided = true),
    ARG(concat, b, ARG_TENSOR, "the values that follow; but for axis, it has the shape of a",
        OPTIONAL, .strided = true),
    ARG(concat, axis, ARG_INTEGER, "the axis to join along; a negative one counts from the end",
        REQUIRED, .least = ANY_INTEGER),
    ARG(concat, tensors, ARG_TENSORS, "one or more tensors to join, in place of a and b", OPTIONAL,
        .strided = true),
};

static bool plan_concat(void *state, op_plan *plan, td_error *error) {
    concat *op = state;
    bool is_list = op->tensors.count > 0;
    if (is_list && (op->a.dtype || op->b.dtype))
        return td_fail(error, TD_INVALID_ARGUMENT, "tensors: give either this, or a and b");
    if (!is_list && !(op->a.dtype && op->b.dtype))
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is missing: give a and b, or tensors",
                       op->a.dtype ? "b" : "a");
    input_list inputs = is_list ? op->tensors : (input_list){0, 2};
    const td_tensor *first = &plan->inputs[inputs.first].tensor;
    if (!resolve_axis("axis", first, &op->axis, error))
        return false;
    td_tensor joined = *first;
    int64_t length = 0;
    for (size_t i = inputs.first; i < inputs.first + inputs.count; i++) {
        const td_tensor *next = &plan->inputs[i].tensor;
        joined.shape[op->axis] = next->shape[op->axis];
        if (!td_same_shape(&joined, next))
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s: expected the shape of %s, %s, but for axis %" PRId64 "; got %s",
                           is_list ? "tensors" : "b", is_list ? "the first" : "a",
                           td_shape_phrase(first).string, op->axis, td_shape_phrase(next).string);
        length = smaller(length + next->shape[op->axis], 2 * TD_MAX_COUNT);
    }
    joined.shape[op->axis] = length;
    plan->is_concat = true;
    plan->concat_axis = (int)op->axis;
    return plan_shape(plan, &joined, joined.rank, (integers){0}, error);
}

DEFINE_OPERATOR(concat, concat, concat_args, plan_concat, "Tensors joined along an axis.");
