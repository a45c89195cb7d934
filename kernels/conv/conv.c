#include "kernels/conv/convolution.h"

typedef struct {
    convolution work;
    td_tensor x, weight, bias;
    window_args shape;
    int64_t groups;
} conv;

static const arg_spec conv_args[] = {
    TENSOR_ARG(conv, x, "the images, [..., C, H, W]", .least_rank = 3),
    TENSOR_ARG(conv, weight, "the filters, [O, C/groups, KH, KW]"),
    ARG(conv, bias, ARG_TENSOR, "what to add to each output channel, [O]", OPTIONAL),
    STRIDE_ARG(conv),
    PADS_ARG(conv),
    DILATION_ARG(conv),
    GROUPS_ARG(conv),
};

static bool plan_conv(void *state, op_plan *plan, td_error *error) {
    conv *op = state;
    layer shape;
    if (!layer_of_weight(&op->weight, op->groups, op->shape, plane_size(&op->x), &shape, error))
        return false;
    if (channel_count(&op->x) != capped_product(shape.inputs, shape.groups))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "weight: %s with groups=%" PRId64 " does not fit the %" PRId64
                       " channels of x",
                       td_shape_phrase(&op->weight).string, op->groups, channel_count(&op->x));
    td_tensor channels = {.rank = 1, .shape = {op->weight.shape[0]}};
    if (op->bias.dtype && !require_shape("bias", &op->bias, &channels, error))
        return false;
    integers axes = {3, {channels.shape[0], shape.window.down.count, shape.window.across.count}};
    if (!plan_shape(plan, &op->x, op->x.rank - 3, axes, error))
        return false;

    shape.images = td_axes_count(&op->x, 0, op->x.rank - 3);
    op->work = (convolution){.pass = PASS_FORWARD,
                             .shape = shape,
                             .x = &op->x,
                             .weight = &op->weight,
                             .bias = op->bias.dtype ? &op->bias : NULL};
    plan_convolution(&op->work, plan);
    return true;
}

DEFINE_OPERATOR(conv, conv, conv_args, plan_conv,
                "Each filter's cross-correlation with the images, as [..., O, rows, columns].");
