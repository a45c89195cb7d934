/* The convolution within models: channels-last, with packed filters and an epilogue. */
#include "kernels/conv/nhwc/algorithms.h"

struct conv_nhwc {
    struct nhwc_conv conv;
    td_tensor x, weight, gate, quantization;
    struct packing_args packing;
    int64_t filters;
    window_args shape;
    int64_t groups;

    struct epilogue_args epilogue;
};

static const arg_spec conv_nhwc_args[] = {
    TENSOR_ARG(struct conv_nhwc, x, "the images, [N, C, H, W]", .least_rank = 4, .strided = true,
               .any_dtype = true),
    TENSOR_ARG(struct conv_nhwc, weight, "the result of pack_filters"),
    ARG(struct conv_nhwc, filters, ARG_INTEGER, "the number of output channels", REQUIRED,
        .least = 1),
    KERNEL_ARG(struct conv_nhwc),
    STRIDE_ARG(struct conv_nhwc),
    PADS_ARG(struct conv_nhwc),
    DILATION_ARG(struct conv_nhwc),
    GROUPS_ARG(struct conv_nhwc),

    EPILOGUE_BIAS_ARG(struct conv_nhwc),
    EPILOGUE_ARGS(struct conv_nhwc),
    ARG(struct conv_nhwc, gate, ARG_TENSOR, "factors of x, [N, C, 1, 1]", OPTIONAL),
    QUANTIZATION_ARG(struct conv_nhwc),
    PACKING_ARGS(struct conv_nhwc),
    BYTE_RESULT_ARGS(struct conv_nhwc),
};

static bool find_shape(struct conv_nhwc *op, conv_shape *shape, td_error *error) {
    if (op->x.rank != 4)
        return td_fail(error, TD_INVALID_ARGUMENT, "x: expected the shape [N, C, H, W], got %s",
                       td_shape_phrase(&op->x).string);
    *shape = (conv_shape){op->x.shape[0], op->groups};
    if (!split_channels("x", op->x.shape[1], op->groups, &shape->in_channels, error) ||
        !split_channels("the result", op->filters, op->groups, &shape->out_channels, error) ||
        !window_fit(&op->shape, plane_size(&op->x), false, &shape->window, error) ||
        !require_packable(shape, op->packing, error))
        return false;
    op->conv = (struct nhwc_conv){*shape, .weight = &op->weight, .epilogue = &op->epilogue,
                                  .weights = filters_layout(shape, op->packing)};
    td_tensor packed = {.rank = 1, .shape = {packed_filters_size(shape, &op->conv.weights)}};
    return require_shape("weight", &op->weight, &packed, error) &&
           check_quantization(&op->conv.weights, &op->quantization, error);
}

static bool check_gate(const td_tensor *gate, const conv_shape *shape, td_error *error) {
    if (!gate->dtype)
        return true;
    if (shape->groups > 1 || !is_identity(&shape->window.down) ||
        !is_identity(&shape->window.across))
        return td_fail(error, TD_INVALID_ARGUMENT, "gate: expected a plain 1x1 convolution");
    td_tensor factors = {.rank = 4, .shape = {shape->images, shape->in_channels, 1, 1}};
    return require_shape("gate", gate, &factors, error);
}

static bool plan_for_floats(struct nhwc_conv *conv, op_plan *plan) {
    return plan_few_filters(conv, plan) || plan_nhwc_winograd(conv, plan) ||
           plan_winograd_1d(conv, plan);
}

static void select_algorithm(struct nhwc_conv *conv, bool has_gate, bool is_quantized,
                             op_plan *plan) {
    if (has_gate)
        plan_gated(conv, plan);
    else if (is_depthwise(&conv->shape))
        plan_depthwise(conv, plan);
    else if ((is_quantized || !plan_for_floats(conv, plan)) && !plan_first_layer(conv, plan))
        plan_indirect(conv, plan);
}

static bool plan_conv_nhwc(void *state, op_plan *plan, td_error *error) {
    struct conv_nhwc *op = state;
    conv_shape shape;
    bool is_quantized = op->quantization.dtype;
    if (!check_bytes(&op->x, is_quantized && !op->gate.dtype, &op->epilogue, is_quantized, error) ||
        !find_shape(op, &shape, error) || !check_gate(&op->gate, &shape, error) ||
        !plan_nhwc_result(&shape, &op->epilogue, plan, error))
        return false;
    plan->flops = conv_flops(&shape);
    if (shape.images > 0)
        select_algorithm(&op->conv, op->gate.dtype, is_quantized, plan);
    return true;
}

DEFINE_OPERATOR(conv_nhwc, struct conv_nhwc, conv_nhwc_args, plan_conv_nhwc,
                "conv, with packed filters and a channels-last result.");
