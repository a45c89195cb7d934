#include "kernels/operator.h"

typedef struct {
    td_tensor x;
    integers shape;
} reshape;

static const arg_spec reshape_args[] = {
    TENSOR_ARG(reshape, x, "the values, which keep their order"),
    ARG(reshape, shape, ARG_LIST, "the result's axes; one may be -1, for whatever is left",
        REQUIRED, .least = -1),
};

static bool plan_reshape(void *state, op_plan *plan, td_error *error) {
    reshape *op = state;
    int64_t count = td_tensor_count(&op->x), known = 1, *unknown = NULL;
    for (int i = 0; i < op->shape.count; i++) {
        if (op->shape.items[i] >= 0)
            known = capped_product(known, op->shape.items[i]);
        else if (unknown)
            return td_fail(error, TD_INVALID_ARGUMENT, "shape: only one axis may be -1");
        else
            unknown = &op->shape.items[i];
    }
    if (unknown && known == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "shape: -1 is ambiguous beside an empty axis");
    if (unknown ? count % known != 0 : count != known)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "shape: it does not fit the %" PRId64 " elements of x, which is %s", count,
                       td_shape_phrase(&op->x).string);
    if (unknown)
        *unknown = count / known;
    if (!plan_shape(plan, &op->x, 0, op->shape, error))
        return false;
    plan_copy(plan, &op->x);
    return true;
}

DEFINE_OPERATOR(reshape, reshape, reshape_args, plan_reshape,
                "The elements of x in another shape.");
