#include "kernels/operator.h"
#include "kernels/resize/resize_map.h"
#include "kernels/separable/separable.h"

struct resize_backward {
    struct separable filter;
    td_tensor grad;
    pair size;
    resize_args how;
};

static const arg_spec resize_backward_args[] = {
    PLANES_ARG(struct resize_backward, grad, "the gradient of resize's result"),
    ARG(struct resize_backward, size, ARG_PAIR, "the height and width of resize's input", REQUIRED,
        .least = 1),
    RESIZE_ARGS(struct resize_backward),
};

static bool plan_resize_backward(void *state, op_plan *plan, td_error *error) {
    struct resize_backward *op = state;
    pair resized = plane_size(&op->grad);
    if (!resize_check(&op->how, "grad", resized, error) ||
        !plan_planes(plan, &op->grad, op->size, error))
        return false;
    op->filter =
        (struct separable){.down = resize_gradient_map(&op->how, op->size.height, resized.height),
                           resize_gradient_map(&op->how, op->size.width, resized.width),
                           FILTER_WEIGHTED,
                           &op->grad};
    plan_separable(FIRST_MEMBER(op, filter), plan);
    return true;
}

DEFINE_OPERATOR(
    resize_backward, struct resize_backward, resize_backward_args, plan_resize_backward,
    "The gradient of resize: each element's goes back to the elements that it was made of.");
