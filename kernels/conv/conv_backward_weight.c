#include "kernels/conv/nchw/convolution.h"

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
