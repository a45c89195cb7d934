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
        !plan_epilogue(&op->epilogue, plan, INPUT_BIAS, op->x.rank - 3, error))
        return false;

    shape.images = td_axes_count(&op->x, 0, op->x.rank - 3);
    op->conv = (struct convolution){
        .pass = PASS_FORWARD, .shape = shape, .weight = &op->weight, .epilogue = &op->epilogue};
    plan_convolution(&op->conv, (conv_algorithm)op->algorithm, plan);
    return true;
}

DEFINE_OPERATOR(conv, struct conv_op, conv_args, plan_conv,
                "Each filter's cross-correlation with the images, as [..., O, rows, columns].");
