/* The operators that take integers with their scales and zero points. The load expands each into
 * DequantizeLinear, an operator on floats and QuantizeLinear, which the passes join again. */
#include "graph/onnx/operators/quantize.h"
#include "graph/onnx/operators/table.h"
#include "graph/onnx/operators/window.h"

/* Of the integers that are input number `first`, which their scale and zero point follow. */
static struct symbol *add_operand(struct rewriter *rewriter, size_t first, int64_t axis) {
    struct symbol *const *inputs = rewriter->shown->inputs + first;
    return add_dequantize(rewriter, inputs[0], inputs[1], inputs[2], axis);
}

/* Makes y the node's result. The scale and the zero point are inputs `first` and the next. */
static void finish_quantized(struct rewriter *rewriter, struct symbol *y, size_t first) {
    const struct onnx_node *node = rewriter->shown;
    node->outputs[0]->alias = rewrite_call(
        rewriter, "QuantizeLinear", SYMBOLS(y, node->inputs[first], node->inputs[first + 1]),
        WITH_ATTRIBUTES({"axis", ONNX_INT, -2},
                        {"output_dtype", ONNX_DTYPE, node->outputs[0]->tensor.dtype}));
}

static int64_t integer_of(const struct onnx_node *node, const char *name, int64_t fallback) {
    return call_integer(&(struct onnx_call){.node = node}, name, fallback);
}

/* An int32 bias has the scale of the sums. Both operands come first, with three inputs each. */
static struct symbol *add_bias(struct rewriter *rewriter, struct symbol *bias) {
    struct symbol *const *inputs = rewriter->shown->inputs;
    if (!bias)
        return NULL;
    struct symbol *scale =
        rewrite_call(rewriter, "Mul", SYMBOLS(inputs[1], inputs[4]), NO_ATTRIBUTES);
    bias = rewrite_cast(rewriter, bias, TD_FLOAT32);
    return rewrite_call(rewriter, "Mul", SYMBOLS(bias, scale), NO_ATTRIBUTES);
}

static void expand_conv(struct rewriter *rewriter, const struct onnx_node *node) {
    struct symbol *x = add_operand(rewriter, 0, 1), *w = add_operand(rewriter, 3, 0);
    struct symbol *bias = add_bias(rewriter, node->inputs[8]);
    finish_quantized(rewriter,
                     rewrite_call(rewriter, "Conv", SYMBOLS(x, w, bias), attributes_of(node)), 6);
}

static void expand_gemm(struct rewriter *rewriter, const struct onnx_node *node) {
    int64_t trans_a = integer_of(node, "transA", 0), trans_b = integer_of(node, "transB", 0);
    float alpha = (float)call_number(&(struct onnx_call){.node = node}, "alpha", 1);
    struct symbol *a = add_operand(rewriter, 0, 0), *b = add_operand(rewriter, 3, !trans_b);
    struct symbol *c = add_bias(rewriter, node->inputs[6]);
    struct symbol *y =
        rewrite_call(rewriter, "Gemm", SYMBOLS(a, b, c),
                     WITH_ATTRIBUTES({"alpha", ONNX_FLOAT, .number = alpha},
                                     {"beta", ONNX_FLOAT, .number = alpha},
                                     {"transA", ONNX_INT, trans_a}, {"transB", ONNX_INT, trans_b}));
    if (node->inputs[7])
        finish_quantized(rewriter, y, 7);
    else
        node->outputs[0]->alias = y;
}

/* "Add" for "com.microsoft.QLinearAdd". */
static const char *float_name(const struct onnx_node *node) {
    return strstr(node->op->name, "QLinear") + strlen("QLinear");
}

static void expand_binary(struct rewriter *rewriter, const struct onnx_node *node) {
    struct symbol *a = add_operand(rewriter, 0, -2), *b = add_operand(rewriter, 3, -1);
    finish_quantized(rewriter,
                     rewrite_call(rewriter, float_name(node), SYMBOLS(a, b), NO_ATTRIBUTES), 6);
}

static void expand_where(struct rewriter *rewriter, const struct onnx_node *node) {
    struct symbol *a = add_operand(rewriter, 1, 1), *b = add_operand(rewriter, 4, 1);
    finish_quantized(rewriter,
                     rewrite_call(rewriter, "Where", SYMBOLS(node->inputs[0], a, b), NO_ATTRIBUTES),
                     7);
}

static struct value *lower_move_channels(struct onnx_call *call) {
    int last = call->inputs[0]->tensor.rank - 1;
    if (!call_expects_rank(call, 0, 3, TD_MAX_RANK))
        return NULL;
    bool to_end = call_integer(call, "to_end", 0);
    return emit_move_axis(call->graph, call->inputs[0], to_end ? 1 : last, to_end ? last : 1);
}

static struct symbol *add_moved_channels(struct rewriter *rewriter, struct symbol *x, bool to_end) {
    static const struct onnx_operator move = {"Transpose", IN(DATA), OUT(DATA), ANY_DTYPE,
                                              lower_move_channels};
    return integer_of(rewriter->shown, "channels_last", 0)
               ? rewrite_add(rewriter, &move, SYMBOLS(x),
                             WITH_ATTRIBUTES({"to_end", ONNX_INT, to_end}))
               : x;
}

static void expand_unary(struct rewriter *rewriter, const struct onnx_node *node) {
    struct symbol *x = add_moved_channels(rewriter, add_operand(rewriter, 0, 1), false);
    x = rewrite_call(rewriter, float_name(node), SYMBOLS(x), attributes_of(node));
    finish_quantized(rewriter, add_moved_channels(rewriter, x, true), 3);
}

static void expand_softmax(struct rewriter *rewriter, const struct onnx_node *node) {
    struct symbol *y =
        rewrite_call(rewriter, "Softmax", SYMBOLS(add_operand(rewriter, 0, 1)),
                     WITH_ATTRIBUTES({"axis", ONNX_INT, integer_of(node, "axis", -1)}));
    if (y)
        y->producer->opset = (int)clamp(integer_of(node, "opset", 0), FIRST_OPSET, LAST_OPSET);
    finish_quantized(rewriter, y, 3);
}

static void expand_concat(struct rewriter *rewriter, const struct onnx_node *node) {
    size_t count = node->input_count / 3;
    if (node->input_count % 3 != 2) {
        td_error_set(rewriter->loader->error, TD_INVALID_ARGUMENT,
                     "expected a scale and a zero point with each tensor");
        onnx_blame_node(node, rewriter->loader->error);
        return;
    }
    struct symbol **parts = loader_scratch(rewriter->loader, count, sizeof(struct symbol *));
    for (size_t i = 0; parts && i < count; i++)
        parts[i] = add_operand(rewriter, 2 + 3 * i, 1);
    finish_quantized(
        rewriter,
        rewrite_call(rewriter, "Concat", (symbol_list){parts, count}, attributes_of(node)), 0);
}

/* The bias may be absent. */
static void finish_matmul(struct rewriter *rewriter, struct symbol *a, struct symbol *b,
                          struct symbol *bias) {
    struct symbol *y = rewrite_call(rewriter, "MatMul", SYMBOLS(a, b), NO_ATTRIBUTES);
    rewriter->shown->outputs[0]->alias =
        bias ? rewrite_call(rewriter, "Add", SYMBOLS(y, bias), NO_ATTRIBUTES) : y;
}

static void expand_dynamic_matmul(struct rewriter *rewriter, const struct onnx_node *node) {
    struct symbol *a =
        rewrite_add(rewriter, onnx_dynamic_quantize, SYMBOLS(node->inputs[0]), NO_ATTRIBUTES);
    if (a)
        a = add_dequantize(rewriter, a, a->producer->outputs[1], a->producer->outputs[2], 0);
    finish_matmul(rewriter, a, add_operand(rewriter, 1, -1), node->inputs[4]);
}

/* ONNX Runtime's optimiser may write the two scales in either order. */
static void expand_matmul_to_float(struct rewriter *rewriter, const struct onnx_node *node) {
    struct symbol *const *inputs = node->inputs;
    bool swapped = inputs[3] == scale_of_bytes(inputs[0]);
    struct symbol *a = add_dequantize(rewriter, inputs[0], inputs[2 + swapped], inputs[4], -2);
    struct symbol *b = add_dequantize(rewriter, inputs[1], inputs[3 - swapped], inputs[5], -1);
    finish_matmul(rewriter, a, b, inputs[6]);
}

static void expand_attention(struct rewriter *rewriter, const struct onnx_node *node) {
    struct symbol *const *inputs = node->inputs;
    struct symbol *x = add_dequantize(rewriter, inputs[0], inputs[3], inputs[6], -1);
    struct symbol *w = add_dequantize(rewriter, inputs[1], inputs[4], inputs[7], -1);
    node->outputs[0]->alias = rewrite_call(
        rewriter, MICROSOFT "Attention", SYMBOLS(x, w, inputs[2], inputs[5]), attributes_of(node));
}

/* From [directions, K, N] with parameters for each direction, and perhaps each column. */
static struct value *lower_recurrent_weight(struct onnx_call *call) {
    struct graph *graph = call->graph;
    if (!call_expects_rank(call, 0, 3, 3))
        return NULL;
    struct value *w = emit_permute(graph, call->inputs[0], LIST_OF(0, 2, 1));
    integers shape = LIST_OF(call->inputs[0]->tensor.shape[0], -1, 1);
    w = emit_binary(graph, OP_sub, emit_cast(graph, w, TD_FLOAT32),
                    emit_reshape(graph, emit_cast(graph, call->inputs[2], TD_FLOAT32), shape));
    return emit_binary(graph, OP_mul, w, emit_reshape(graph, call->inputs[1], shape));
}

/* The states are not quantised, so it is an LSTM on floats. */
static void expand_lstm(struct rewriter *rewriter, const struct onnx_node *node) {
    enum { LSTM_INPUTS = 8 };
    static const struct onnx_operator weight = {"DequantizeLinear", IN(ANY_DATA, DATA, ANY_DATA),
                                                OUT(DATA), FLOAT_DTYPES, lower_recurrent_weight};
    struct symbol *inputs[LSTM_INPUTS];
    memcpy(inputs, node->inputs, sizeof inputs);
    for (size_t i = 0; i < 2; i++) {
        struct symbol *const *parameters = node->inputs + LSTM_INPUTS + 2 * i;
        inputs[1 + i] = rewrite_add(
            rewriter, &weight, SYMBOLS(inputs[1 + i], parameters[0], parameters[1]), NO_ATTRIBUTES);
    }
    struct symbol *y =
        rewrite_call(rewriter, "LSTM", (symbol_list){inputs, LSTM_INPUTS}, attributes_of(node));
    for (size_t i = 0; y && i < y->producer->output_count; i++) {
        if (node->outputs[i])
            node->outputs[i]->alias = y->producer->outputs[i];
    }
}

/* That of input 7, the result's zero point. */
static td_dtype product_dtype(const struct onnx_node *node, size_t output) {
    (void)output;
    return node->inputs[7]->tensor.dtype;
}

static td_dtype gemm_dtype(const struct onnx_node *node, size_t output) {
    (void)output;
    return !node->inputs[7]  ? TD_FLOAT32
           : node->inputs[8] ? node->inputs[8]->tensor.dtype
                             : node->dtype;
}

#define OPERAND DATA, ANY_DATA, DATA | MAYBE
#define OTHER_OPERAND ANY_DATA, ANY_DATA, ANY_DATA | MAYBE
#define RESULT ANY_DATA, DATA | MAYBE

const struct onnx_operator onnx_qlinear_operators[] = {
    {"QLinearConv", IN(OPERAND, OTHER_OPERAND, ANY_DATA, ANY_DATA, ANY_DATA | MAYBE),
     OUT(TYPED_BY_OPERATOR), BYTE_DTYPES, .attributes = ATTRIBUTES(CONV_ATTRIBUTES),
     .output_dtype = product_dtype, .expand = expand_conv},
    {"QLinearMatMul", IN(OPERAND, OTHER_OPERAND, ANY_DATA, ANY_DATA), OUT(TYPED_BY_OPERATOR),
     BYTE_DTYPES, .output_dtype = product_dtype, .expand = expand_binary},
    {MICROSOFT "QGemm",
     IN(OPERAND, OTHER_OPERAND, ANY_DATA | MAYBE, ANY_DATA | MAYBE, ANY_DATA | MAYBE),
     OUT(TYPED_BY_OPERATOR), BYTE_DTYPES,
     .attributes = ATTRIBUTES({"alpha", ONNX_FLOAT}, {"transA", ONNX_INT}, {"transB", ONNX_INT}),
     .output_dtype = gemm_dtype, .expand = expand_gemm},
    {MICROSOFT "QLinearAdd", IN(OPERAND, OPERAND, RESULT), OUT(DATA), BYTE_DTYPES,
     .expand = expand_binary},
    {MICROSOFT "QLinearMul", IN(OPERAND, OPERAND, RESULT), OUT(DATA), BYTE_DTYPES,
     .expand = expand_binary},
    {MICROSOFT "QLinearWhere", IN(BOOLS, OPERAND, OPERAND, RESULT), OUT(DATA), BYTE_DTYPES,
     .expand = expand_where},
    {MICROSOFT "QLinearSigmoid", IN(OPERAND, RESULT), OUT(DATA), BYTE_DTYPES,
     .expand = expand_unary},
    {MICROSOFT "QLinearLeakyRelu", IN(OPERAND, RESULT), OUT(DATA), BYTE_DTYPES,
     .attributes = ATTRIBUTES({"alpha", ONNX_FLOAT}), .expand = expand_unary},
    {MICROSOFT "QLinearAveragePool", IN(OPERAND, RESULT), OUT(DATA), BYTE_DTYPES,
     .attributes =
         ATTRIBUTES(POOL_ATTRIBUTES, {"count_include_pad", ONNX_INT}, {"channels_last", ONNX_INT}),
     .expand = expand_unary},
    {MICROSOFT "QLinearGlobalAveragePool", IN(OPERAND, RESULT), OUT(DATA), BYTE_DTYPES,
     .attributes = ATTRIBUTES({"channels_last", ONNX_INT}), .expand = expand_unary},
    {MICROSOFT "QLinearSoftmax", IN(OPERAND, RESULT), OUT(DATA), BYTE_DTYPES,
     .attributes = ATTRIBUTES({"axis", ONNX_INT}, {"opset", ONNX_INT, .required = true}),
     .expand = expand_softmax},
    {MICROSOFT "QLinearConcat", IN(ANY_DATA, DATA, ANY_DATA | REPEATED), OUT(DATA), BYTE_DTYPES,
     .attributes = ATTRIBUTES({"axis", ONNX_INT, .required = true}), .expand = expand_concat},
    {MICROSOFT "DynamicQuantizeMatMul", IN(DATA, ANY_DATA, DATA, ANY_DATA | MAYBE, DATA | MAYBE),
     OUT(DATA), FLOAT_DTYPES, .expand = expand_dynamic_matmul},
    {MICROSOFT "MatMulIntegerToFloat",
     IN(ANY_DATA, ANY_DATA, DATA, DATA, ANY_DATA | MAYBE, ANY_DATA | MAYBE, DATA | MAYBE),
     OUT(DATA), FLOAT_DTYPES, .expand = expand_matmul_to_float},
    {MICROSOFT "QAttention",
     IN(ANY_DATA, ANY_DATA, DATA, DATA, DATA, INDICES | MAYBE, ANY_DATA | MAYBE, ANY_DATA | MAYBE,
        REFUSED),
     OUT(DATA), FLOAT_DTYPES, .attributes = onnx_fused_attention_attributes,
     .expand = expand_attention},
    {MICROSOFT "DynamicQuantizeLSTM",
     IN(DATA, ANY_DATA, ANY_DATA, DATA | MAYBE, INDICES | MAYBE, DATA | MAYBE, DATA | MAYBE,
        DATA | MAYBE, DATA, ANY_DATA, DATA, ANY_DATA),
     OUT(DATA, DATA, DATA), FLOAT_DTYPES, .attributes = onnx_lstm_attributes,
     .expand = expand_lstm},
    {NULL},
};
