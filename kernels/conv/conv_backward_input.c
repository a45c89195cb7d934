#include "kernels/conv/nchw/convolution.h"

struct input_gradient {
    struct convolution conv;
    td_tensor grad, weight;
    pair size;
    window_args shape;
    int64_t groups;
    int algorithm;
};

static const arg_spec input_gradient_args[] = {
    TENSOR_ARG(struct input_gradient, grad, "the gradient of conv's result", .least_rank = 3),
    TENSOR_ARG(struct input_gradient, weight, "the filters, [O, C/groups, KH, KW]"),
    ARG(struct input_gradient, size, ARG_PAIR, "the height and width of conv's x", REQUIRED),
    STRIDE_ARG(struct input_gradient),
    PADS_ARG(struct input_gradient),
    DILATION_ARG(struct input_gradient),
    GROUPS_ARG(struct input_gradient),
    ALGORITHM_ARG(struct input_gradient),
};

static bool plan_input_gradient(void *state, op_plan *plan, td_error *error) {
    struct input_gradient *op = state;
    conv_shape shape;
    if (!conv_shape_of_weight(&op->weight, op->groups, op->shape, op->size, &shape, error) ||
        !require_gradient(&op->grad, &op->grad, &shape, error))
        return false;
    integers axes = {
        3, {capped_product(shape.in_channels, op->groups), op->size.height, op->size.width}};
    if (!plan_shape(plan, &op->grad, op->grad.rank - 3, axes, error))
        return false;

    shape.images = td_axes_count(&op->grad, 0, op->grad.rank - 3);
    op->conv =
        (struct convolution){.pass = PASS_INPUT_GRADIENT, .shape = shape, .weight = &op->weight};
    plan_convolution(&op->conv, (conv_algorithm)op->algorithm, plan);
    return true;
}

DEFINE_OPERATOR(conv_backward_input, struct input_gradient, input_gradient_args,
                plan_input_gradient,
                "The gradient of conv's x, also known as transposed convolution.");
