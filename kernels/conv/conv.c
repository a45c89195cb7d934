/* conv and its two gradients, on row-major tensors. */
#include "kernels/conv/nchw/convolution.h"

struct conv_op {
    struct convolution conv;
    td_tensor x, weight;
    window_args shape;
    int64_t groups;
    int algorithm;
    struct epilogue_args epilogue;
};

static const arg_spec conv_args[] = {
    TENSOR_ARG(struct conv_op, x, "the images, [..., C, H, W]", .least_rank = 3),
    TENSOR_ARG(struct conv_op, weight, "the filters, [O, C/groups, KH, KW]"),
    ARG_IN(struct conv_op, epilogue, bias, ARG_TENSOR, "what to add to each output channel, [O]",
           OPTIONAL),
    STRIDE_ARG(struct conv_op),
    PADS_ARG(struct conv_op),
    DILATION_ARG(struct conv_op),
    GROUPS_ARG(struct conv_op),
    ALGORITHM_ARG(struct conv_op),
    EPILOGUE_ARGS(struct conv_op),
};

static bool plan_conv(void *state, op_plan *plan, td_error *error) {
    struct conv_op *op = state;
    conv_shape shape;
    if (!conv_shape_of_weight(&op->weight, op->groups, op->shape, plane_size(&op->x), &shape,
                              error))
        return false;
    if (channel_count(&op->x) != capped_product(shape.in_channels, shape.groups))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "weight: %s with groups=%" PRId64 " does not fit the %" PRId64
                       " channels of x",
                       td_shape_phrase(&op->weight).string, op->groups, channel_count(&op->x));
    td_tensor channels = {.rank = 1, .shape = {op->weight.shape[0]}};
    if (op->epilogue.bias.dtype && !require_shape("bias", &op->epilogue.bias, &channels, error))
        return false;
    integers axes = {3, {channels.shape[0], shape.window.down.count, shape.window.across.count}};
    if (!plan_shape(plan, &op->x, op->x.rank - 3, axes, error) ||
        !plan_epilogue(&op->epilogue, plan, NCHW_BIAS, op->x.rank - 3, error))
        return false;

    shape.images = td_axes_count(&op->x, 0, op->x.rank - 3);
    op->conv = (struct convolution){
        .pass = PASS_FORWARD, .shape = shape, .weight = &op->weight, .epilogue = &op->epilogue};
    plan_convolution(&op->conv, (conv_algorithm)op->algorithm, plan);
    return true;
}

DEFINE_OPERATOR(conv, struct conv_op, conv_args, plan_conv,
                "Each filter's cross-correlation with the images, as [..., O, rows, columns].");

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

struct weight_gradient {
    struct convolution conv;
    td_tensor x, grad;
    window_args shape;
    int64_t groups;
    int algorithm;
};

static const arg_spec weight_gradient_args[] = {
    TENSOR_ARG(struct weight_gradient, x, "the images, [..., C, H, W]", .least_rank = 3),
    TENSOR_ARG(struct weight_gradient, grad, "the gradient of conv's result", .least_rank = 3),
    KERNEL_ARG(struct weight_gradient),
    STRIDE_ARG(struct weight_gradient),
    PADS_ARG(struct weight_gradient),
    DILATION_ARG(struct weight_gradient),
    GROUPS_ARG(struct weight_gradient),
    ALGORITHM_ARG(struct weight_gradient),
};

static bool plan_weight_gradient(void *state, op_plan *plan, td_error *error) {
    struct weight_gradient *op = state;
    conv_shape shape = {td_axes_count(&op->x, 0, op->x.rank - 3), op->groups};
    if (!split_channels("x", channel_count(&op->x), op->groups, &shape.in_channels, error) ||
        !split_channels("grad", channel_count(&op->grad), op->groups, &shape.out_channels, error) ||
        !window_fit(&op->shape, plane_size(&op->x), false, &shape.window, error) ||
        !require_gradient(&op->grad, &op->x, &shape, error))
        return false;
    pair kernel = op->shape.kernel;
    integers axes = {4, {channel_count(&op->grad), shape.in_channels, kernel.height, kernel.width}};
    if (!plan_shape(plan, &op->x, 0, axes, error))
        return false;

    op->conv = (struct convolution){.pass = PASS_WEIGHT_GRADIENT, .shape = shape};
    plan_convolution(&op->conv, (conv_algorithm)op->algorithm, plan);
    return true;
}

DEFINE_OPERATOR(conv_backward_weight, struct weight_gradient, weight_gradient_args,
                plan_weight_gradient, "The gradient of conv's weight, summed over the batch.");
