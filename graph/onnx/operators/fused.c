/* The activations and norms that ONNX Runtime's optimiser makes of a transformer's layers. */
#include "graph/onnx/operators/norm.h"
#include "graph/onnx/operators/table.h"

/* The addend may be absent. */
static struct value *emit_plus(struct graph *graph, struct value *x, struct value *addend) {
    return addend ? emit_binary(graph, OP_add, x, addend) : x;
}

static struct value *lower_gelu(struct onnx_call *call) {
    struct value *bias = call->node->input_count > 1 ? call->inputs[1] : NULL;
    return emit_unary(call->graph, call->node->op->kernel,
                      emit_plus(call->graph, call->inputs[0], bias));
}

static struct value *lower_quick_gelu(struct onnx_call *call) {
    return emit_op(call->graph, OP_swish,
                   ARGS(WITH_VALUE("x", call->inputs[0]),
                        WITH_NUMBER("alpha", call_number(call, "alpha", 1.702F))));
}

static double epsilon_of(const struct onnx_call *call) {
    return call_number(call, "epsilon", 1e-12F);
}

/* The weight is input number `first`, and the bias is the next. */
static struct value *emit_norm(struct onnx_call *call, struct value *x, size_t first) {
    return emit_op(call->graph, OP_layer_norm,
                   ARGS(WITH_VALUE("x", x), WITH_INTEGER("axis", -1),
                        WITH_NUMBER("eps", epsilon_of(call)),
                        WITH_VALUE("weight", call->inputs[first]),
                        WITH_VALUE("bias", call->inputs[first + 1])));
}

static struct value *lower_skip_norm(struct onnx_call *call) {
    enum { X, SKIP, GAMMA, BETA, BIAS };
    struct value *x = emit_plus(call->graph, call->inputs[X], call->inputs[BIAS]);
    struct value *sum = call->outputs[3] = emit_plus(call->graph, x, call->inputs[SKIP]);
    struct value *y = emit_norm(call, sum, GAMMA);
    if (y)
        emit_statistics(call, sum, sum->tensor.rank - 1, epsilon_of(call));
    return y;
}

static struct value *lower_embed_norm(struct onnx_call *call) {
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
    struct graph *graph = call->graph;
    struct value *const *inputs = call->inputs;
    integers shape = lengths_of(&inputs[IDS]->tensor);
    if (!call_expects_rank(call, IDS, 2, 2))
        return NULL;
    struct value *indices[] = {[WORDS] = inputs[IDS],
                               [POSITIONS] = inputs[POSITION_IDS]
                                                 ? inputs[POSITION_IDS]
                                                 : emit_iota(graph, shape.items[1]),
                               [SEGMENTS] = inputs[SEGMENT_IDS]};
    struct value *sum = NULL;
    for (size_t i = WORDS; i <= SEGMENTS && inputs[i] && (i < SEGMENTS || indices[i]); i++) {
        struct value *rows =
            emit_cast(graph, emit_gather(graph, inputs[i], indices[i], 0), call->node->dtype);
        sum = sum ? emit_plus(graph, sum, rows) : rows;
    }
    if (inputs[MASK]) {
        struct value *ones = emit_with_number(graph, OP_equal, inputs[MASK], 1);
        call->outputs[1] =
            emit_reduce(graph, OP_sum, emit_cast(graph, ones, TD_INT32), LIST_OF(1), false);
    } else {
        call->outputs[1] = emit_filled(graph, TD_INT32, 0, LIST_OF(shape.items[0]));
    }
    call->outputs[2] = sum;
    return emit_norm(call, sum, GAMMA);
}

static td_dtype mask_index_dtype(const struct onnx_node *node, size_t output) {
    (void)node, (void)output;
    return TD_INT32;
}

const struct onnx_operator onnx_fused_operators[] = {
    {MICROSOFT "Gelu", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_gelu, OP_gelu},
    {MICROSOFT "BiasGelu", IN(DATA, DATA), OUT(DATA), FLOAT_DTYPES, lower_gelu, OP_gelu},
    {MICROSOFT "FastGelu", IN(DATA, DATA | MAYBE), OUT(DATA), FLOAT_DTYPES, lower_gelu,
     OP_gelu_tanh},
    {MICROSOFT "QuickGelu", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_quick_gelu,
     .attributes = ATTRIBUTES({"alpha", ONNX_FLOAT})},
    {MICROSOFT "SkipLayerNormalization", IN(DATA, DATA, DATA, DATA | MAYBE, DATA | MAYBE),
     OUT(DATA, STATISTIC, STATISTIC, DATA), FLOAT_DTYPES, lower_skip_norm,
     .attributes = ATTRIBUTES({"epsilon", ONNX_FLOAT})},
    {MICROSOFT "EmbedLayerNormalization",
     IN(INDICES, INDICES | MAYBE, TABLE, TABLE, TABLE | MAYBE, DATA, DATA, INDICES | MAYBE,
        INDICES | MAYBE),
     OUT(DATA, TYPED_BY_OPERATOR, DATA), FLOAT_DTYPES, lower_embed_norm,
     .attributes = ATTRIBUTES({"epsilon", ONNX_FLOAT}, {"mask_index_type", ONNX_INT}),
     .output_dtype = mask_index_dtype},
    {NULL},
};
