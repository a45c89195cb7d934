#include "kernels/conv/convolution.h"

typedef struct {
    convolution work;
    td_tensor x, grad;
    window_args shape;
    int64_t groups;
} weight_gradient;

static const arg_spec weight_gradient_args[] = {
    TENSOR_ARG(weight_gradient, x, "the images, [..., C, H, W]", .least_rank = 3),
    TENSOR_ARG(weight_gradient, grad, "the gradient of conv's result", .least_rank = 3),
    KERNEL_ARG(weight_gradient),
    STRIDE_ARG(weight_gradient),
    PADS_ARG(weight_gradient),
    DILATION_ARG(weight_gradient),
    GROUPS_ARG(weight_gradient),
};

static bool plan_weight_gradient(void *state, op_plan *plan, td_error *error) {
    weight_gradient *op = state;
    layer shape = {td_axes_count(&op->x, 0, op->x.rank - 3), op->groups};
    if (!split_channels("x", channel_count(&op->x), op->groups, &shape.inputs, error) ||
        !split_channels("grad", channel_count(&op->grad), op->groups, &shape.outputs, error) ||
        !window_fit(&op->shape, plane_size(&op->x), false, &shape.window, error) ||
        !require_gradient(&op->grad, &op->x, &shape, error))
        return false;
    pair kernel = op->shape.kernel;
    integers axes = {4, {channel_count(&op->grad), shape.inputs, kernel.height, kernel.width}};
    if (!plan_shape(plan, &op->x, 0, axes, error))
        return false;

    op->work =
        (convolution){.pass = PASS_WEIGHT_GRADIENT, .shape = shape, .x = &op->x, .grad = &op->grad};
    plan_convolution(&op->work, plan);
    return true;
}

DEFINE_OPERATOR(conv_backward_weight, weight_gradient, weight_gradient_args, plan_weight_gradient,
                "The gradient of conv's weight, summed over the batch.");
