/* Normalisations. */
#include "graph/onnx/operators/norm.h"
#include "graph/onnx/operators/table.h"

static double epsilon_of(const struct onnx_call *call) {
    return call_number(call, "epsilon", 1e-5F);
}

static struct value *emit_deviation(struct onnx_call *call, struct value *variance,
                                    double epsilon) {
    struct graph *graph = call->graph;
    struct value *addend = emit_scalar(graph, call->node->dtype, epsilon);
    return emit_unary(graph, OP_sqrt, emit_binary(graph, OP_add, variance, addend));
}

/* Divides a batch norm's scale by the deviation, which leaves the variance absent. The mean is not
 * merged into the shift: beside a large one, the difference from it would lose its digits. */
static bool merge_statistics(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value **inputs = call->inputs;
    if (!inputs[1] || !inputs[2] || !inputs[3] || !inputs[4])
        return false;
    for (size_t i = 2; i <= 4; i++) {
        if (!td_same_shape(&inputs[i]->tensor, &inputs[1]->tensor))
            return call_invalid(call, "input %zu: expected the shape of the scale, %s; got %s", i,
                                td_shape_phrase(&inputs[1]->tensor).string,
                                td_shape_phrase(&inputs[i]->tensor).string);
    }
    for (size_t i = 1; i <= 4; i++)
        inputs[i] = emit_cast(graph, inputs[i], call->node->dtype);
    inputs[1] =
        emit_binary(graph, OP_div, inputs[1], emit_deviation(call, inputs[4], epsilon_of(call)));
    inputs[4] = NULL;
    return true;
}

/* The parameters are [C], or with opset 7's `spatial` = 0 have the shape of a whole sample. */
static struct value *lower_batch_norm(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0];
    const td_tensor *scale = &call->inputs[1]->tensor;
    integers shape = {(int)larger(x->tensor.rank - 1, 1)};
    bool fits = scale->rank >= 1 && scale->rank <= shape.count;
    for (int i = 0; fits && i < shape.count; i++) {
        shape.items[i] = i < scale->rank ? scale->shape[i] : 1;
        fits =
            i >= scale->rank || shape.items[i] == (x->tensor.rank > 1 ? x->tensor.shape[i + 1] : 1);
    }
    if (!fits)
        return call_invalid(call, "a scale of shape %s does not fit the channels of %s",
                            td_shape_phrase(scale).string, td_shape_phrase(&x->tensor).string);
    merge_statistics(call);
    struct value *y = emit_binary(graph, OP_sub, x, emit_reshape(graph, call->inputs[3], shape));
    y = emit_binary(graph, OP_mul, y, emit_reshape(graph, call->inputs[1], shape));
    return emit_binary(graph, OP_add, y, emit_reshape(graph, call->inputs[2], shape));
}

/* Opset 18 has one parameter for each group, where later ones have one for each channel. */
static struct value *for_channels(struct onnx_call *call, struct value *parameter, int64_t groups,
                                  int64_t channels) {
    struct graph *graph = call->graph;
    if (call->node->opset >= 21 || td_tensor_count(&parameter->tensor) == channels)
        return parameter;
    parameter = emit_reshape(graph, parameter, LIST_OF(groups, 1));
    parameter = emit_expand(graph, parameter, LIST_OF(groups, channels / groups));
    return emit_reshape(graph, parameter, LIST_OF(channels));
}

/* An instance norm has a group for each channel. */
static struct value *lower_group_norm(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    if (x->tensor.rank < 2)
        return call_invalid(call, "expected [N, C, ...], got %s",
                            td_shape_phrase(&x->tensor).string);
    int64_t channels = x->tensor.shape[1];
    int64_t groups = call_integer(call, "num_groups", larger(channels, 1));
    if (groups < 1 || channels % groups != 0)
        return call_invalid(call, "%" PRId64 " channels do not make %" PRId64 " groups", channels,
                            groups);
    struct value *weight = for_channels(call, call->inputs[1], groups, channels);
    struct value *bias = for_channels(call, call->inputs[2], groups, channels);
    return emit_op(call->graph, OP_group_norm,
                   ARGS(WITH_VALUE("x", x), WITH_INTEGER("groups", groups),
                        WITH_VALUE("weight", weight), WITH_VALUE("bias", bias),
                        WITH_NUMBER("eps", epsilon_of(call))));
}

/* Whether a parameter is absent, or has just the shape of the axes of `x` from `axis` on. */
static bool has_normalized_shape(const struct value *parameter, const td_tensor *x, int axis) {
    return !parameter || (parameter->tensor.rank == x->rank - axis &&
                          memcmp(parameter->tensor.shape, x->shape + axis,
                                 (size_t)parameter->tensor.rank * sizeof *x->shape) == 0);
}

void emit_statistics(struct onnx_call *call, struct value *x, int axis, double epsilon) {
    struct graph *graph = call->graph;
    const struct onnx_node *node = call->node;
    if (node->output_count < 3 || !(node->outputs[1] || node->outputs[2]))
        return;
    integers axes = axes_between(axis, x->tensor.rank);
    struct value *mean = emit_reduce(graph, OP_mean, x, axes, true);
    struct value *centred = emit_binary(graph, OP_sub, x, mean);
    struct value *squares = emit_binary(graph, OP_mul, centred, centred);
    struct value *deviation =
        emit_deviation(call, emit_reduce(graph, OP_mean, squares, axes, true), epsilon);
    call->outputs[1] = emit_cast(graph, mean, TD_FLOAT32);
    call->outputs[2] = emit_cast(graph, emit_unary(graph, OP_reciprocal, deviation), TD_FLOAT32);
}

/* For an RMS norm too. Parameters that broadcast in another way are applied afterwards. */
static struct value *lower_layer_norm(struct onnx_call *call) {
    struct graph *graph = call->graph;
    const struct onnx_node *node = call->node;
    const td_tensor *tensor = &call->inputs[0]->tensor;
    struct value *weight = call->inputs[1], *bias = node->input_count > 2 ? call->inputs[2] : NULL;
    int axis = call_axis(call, call_integer(call, "axis", -1), tensor->rank);
    emit_statistics(call, call->inputs[0], axis, epsilon_of(call));
    bool fused =
        has_normalized_shape(weight, tensor, axis) && has_normalized_shape(bias, tensor, axis);
    node_arg args[] = {WITH_VALUE("x", emit_cast(graph, call->inputs[0], node->dtype)),
                       WITH_INTEGER("axis", axis), WITH_NUMBER("eps", epsilon_of(call)),
                       WITH_VALUE("weight", weight), WITH_VALUE("bias", bias)};
    struct value *y = emit_op(graph, node->op->kernel, args, !fused ? 3 : bias ? 5 : 4);
    if (fused)
        return y;
    y = emit_binary(graph, OP_mul, y, emit_expand(graph, weight, lengths_of(tensor)));
    return bias ? emit_binary(graph, OP_add, y, emit_expand(graph, bias, lengths_of(tensor))) : y;
}

/* A vector of zeros stays as it is. */
static struct value *lower_lp_norm(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0];
    int64_t p = call_integer(call, "p", 2);
    if (p != 1 && p != 2)
        return call_invalid(call, "p: expected 1 or 2, got %" PRId64, p);
    int axis = call_axis(call, call_integer(call, "axis", -1), x->tensor.rank);
    struct value *norm =
        emit_reduce(graph, p == 1 ? OP_l1_norm : OP_l2_norm, x, LIST_OF(axis), true);
    struct value *is_zero =
        emit_binary(graph, OP_equal, norm, emit_scalar(graph, x->tensor.dtype, 0));
    norm = emit_binary(graph, OP_add, norm, emit_cast(graph, is_zero, x->tensor.dtype));
    return emit_binary(graph, OP_div, x, norm);
}

/* The mean of the squares is a pool along the channels, which a convolution leaves innermost. */
static struct value *lower_lrn(struct onnx_call *call) {
    struct graph *graph = call->graph;
    int64_t size = call_integer(call, "size", 0);
    int rank = call->inputs[0]->tensor.rank;
    if (size < 1)
        return call_invalid(call, "size: expected at least 1, got %" PRId64, size);
    if (!call_expects_rank(call, 0, 2, TD_MAX_RANK))
        return NULL;
    if (td_tensor_count(&call->inputs[0]->tensor) == 0)
        return call->inputs[0];
    struct value *x = emit_move_axis(graph, call->inputs[0], 1, rank - 1);
    int64_t before = (size - 1) / 2;
    struct value *mean =
        emit_op(graph, OP_avg_pool,
                ARGS(WITH_VALUE("x", emit_binary(graph, OP_mul, x, x)),
                     WITH_LIST("kernel", 1, (double)size), WITH_INTEGER("stride", 1),
                     WITH_LIST("pads", 0, 0, (double)before, (double)(size - 1 - before))));
    struct value *base = emit_with_number(graph, OP_mul, mean, call_number(call, "alpha", 1e-4F));
    base = emit_with_number(graph, OP_add, base, call_number(call, "bias", 1));
    struct value *factor = emit_with_number(graph, OP_pow, base, -call_number(call, "beta", 0.75));
    return emit_move_axis(graph, emit_binary(graph, OP_mul, x, factor), rank - 1, 1);
}

static const onnx_attribute_spec layer_norm_attributes[] = {
    {"axis", ONNX_INT},
    {"epsilon", ONNX_FLOAT},
    {"stash_type", ONNX_INT, .fixed = true, .value = 1},
    {NULL}};

const struct onnx_operator onnx_norm_operators[] = {
    {"BatchNormalization", IN(DATA, ANY_DATA, ANY_DATA, ANY_DATA, ANY_DATA), OUT(DATA),
     FLOAT_DTYPES, lower_batch_norm,
     .attributes =
         ATTRIBUTES({"epsilon", ONNX_FLOAT}, {"momentum", ONNX_FLOAT}, {"spatial", ONNX_INT},
                    {"training_mode", ONNX_INT, .fixed = true, .value = 0}),
     merge_statistics},
    {"InstanceNormalization", IN(DATA, DATA, DATA), OUT(DATA), FLOAT_DTYPES, lower_group_norm,
     .attributes = ATTRIBUTES({"epsilon", ONNX_FLOAT})},
    {"GroupNormalization", IN(DATA, DATA, DATA), OUT(DATA), FLOAT_DTYPES, lower_group_norm,
     .attributes = ATTRIBUTES({"epsilon", ONNX_FLOAT}, {"num_groups", ONNX_INT, .required = true},
                              {"stash_type", ONNX_INT})},
    {"LayerNormalization", IN(DATA, DATA, DATA | MAYBE), OUT(DATA, STATISTIC, STATISTIC),
     FLOAT_DTYPES, lower_layer_norm, OP_layer_norm, layer_norm_attributes},
    {"RMSNormalization", IN(ANY_DATA, DATA), OUT(DATA), FLOAT_DTYPES, lower_layer_norm, OP_rms_norm,
     layer_norm_attributes},
    {"LRN", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_lrn,
     .attributes = ATTRIBUTES({"size", ONNX_INT, .required = true}, {"alpha", ONNX_FLOAT},
                              {"beta", ONNX_FLOAT}, {"bias", ONNX_FLOAT})},
    {"LpNormalization", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_lp_norm,
     .attributes = ATTRIBUTES({"axis", ONNX_INT}, {"p", ONNX_INT})},
    {NULL},
};
