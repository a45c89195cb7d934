/* The two attentions of ONNX Runtime's optimiser, without their caches of keys. */
#include "graph/onnx/operators/attention.h"
#include "graph/onnx/operators/gemm.h"
#include "graph/onnx/operators/table.h"

#include <float.h>
#include <math.h>

enum { QUERY, KEY, VALUE, PARTS };

/* A vector has the end of each sample's keys, and perhaps then their starts. A mask of more axes is
 * positive for the keys that may be seen. */
static struct value *emit_visible(struct onnx_call *call, struct value *mask, int64_t batch,
                                  int64_t keys) {
    struct graph *graph = call->graph;
    const td_tensor *given = &mask->tensor;
    const int64_t *shape = given->shape;
    if (given->rank == 2 || given->rank == 3)
        return emit_reshape(
            graph, emit_with_number(graph, OP_greater, mask, 0),
            LIST_OF(shape[0], 1, given->rank == 3 ? shape[1] : 1, shape[given->rank - 1]));
    if (given->rank != 1 || (shape[0] != batch && shape[0] != 2 * batch))
        return graph_fail(graph, TD_UNSUPPORTED, "a mask of the shape %s is not supported",
                          td_shape_phrase(given).string);
    struct value *places = emit_iota(graph, keys);
    mask = emit_reshape(graph, emit_cast(graph, mask, TD_INT64), LIST_OF(shape[0], 1, 1, 1));
    struct value *visible =
        emit_binary(graph, OP_less, places, emit_slice(graph, mask, 0, 0, batch, 1));
    if (shape[0] == batch)
        return visible;
    struct value *starts = emit_slice(graph, mask, 0, batch, batch, 1);
    return emit_binary(graph, OP_logical_and, visible,
                       emit_binary(graph, OP_greater_equal, places, starts));
}

/* What is added to the scores, or NULL. */
static struct value *emit_bias(struct onnx_call *call, struct value *mask, struct value *bias,
                               const td_tensor *query, int64_t keys) {
    struct graph *graph = call->graph;
    td_dtype dtype = call->node->dtype;
    /* A mask that treats all keys alike changes nothing, but adding it would cost digits. */
    if (mask && !(mask->tensor.rank == 2 && mask->tensor.shape[1] == 1)) {
        mask = emit_where(
            graph, emit_visible(call, mask, query->shape[0], keys), emit_scalar(graph, dtype, 0),
            emit_scalar(graph, dtype, call_number(call, "mask_filter_value", -10000)));
        bias = bias ? emit_binary(graph, OP_add, bias, mask) : mask;
    }
    if (!call_integer(call, "unidirectional", 0))
        return bias;
    int64_t queries = query->shape[2];
    struct value *places = emit_positions(graph, queries, 0, 2);
    struct value *is_past = emit_binary(graph, OP_less_equal, emit_iota(graph, keys), places);
    /* As in ONNX Runtime, the last query sees every key. A decoder's step has only that one. */
    if (keys > queries)
        is_past = emit_binary(graph, OP_logical_or, is_past,
                              emit_with_number(graph, OP_equal, places, (double)(queries - 1)));
    return emit_where(graph, is_past, bias ? bias : emit_scalar(graph, dtype, 0),
                      emit_scalar(graph, dtype, -FLT_MAX));
}

static struct value *emit_attention(struct onnx_call *call, struct value *parts[PARTS],
                                    struct value *mask, struct value *bias) {
    struct graph *graph = call->graph;
    for (int i = 0; i < PARTS; i++) {
        if (!(parts[i] = emit_split_heads(call, parts[i], "num_heads")))
            return NULL;
    }
    const td_tensor *query = &parts[QUERY]->tensor;
    double scale = call_number(call, "scale", 0);
    bias = emit_bias(call, mask, bias, query, parts[KEY]->tensor.shape[2]);
    struct value *y =
        emit_op(graph, OP_attention,
                ARGS(WITH_VALUE("query", parts[QUERY]), WITH_VALUE("key", parts[KEY]),
                     WITH_VALUE("value", parts[VALUE]), WITH_VALUE("mask", bias),
                     WITH_NUMBER("scale", scale != 0 ? scale : 1 / sqrt((double)query->shape[3]))));
    return emit_merged_heads(graph, y);
}

static struct value *lower_attention(struct onnx_call *call) {
    enum { X, WEIGHT, BIAS, MASK, PAST, SCORE_BIAS };
    if (!call_expects_rank(call, X, 3, 3) || !call_expects_rank(call, WEIGHT, 2, 2))
        return NULL;
    struct value *all = emit_product(call, call->inputs[X], false, call->inputs[BIAS]);
    struct value *parts[PARTS];
    integer_list sizes = call_list(call, "qkv_hidden_sizes");
    int64_t width = call_weight(call)->shape[1], start = 0;
    for (int i = 0; i < PARTS; i++) {
        int64_t size = !sizes.count ? width / PARTS : sizes.count == PARTS ? sizes.items[i] : 0;
        if (size < 1 || size > width - start || (i == VALUE && size != width - start))
            return call_invalid(call, "the weight's %" PRId64 " columns do not make Q, K and V",
                                width);
        parts[i] = emit_slice(call->graph, all, 2, start, size, 1);
        start += size;
    }
    return emit_attention(call, parts, call->inputs[MASK], call->inputs[SCORE_BIAS]);
}

/* The last parts may be one tensor, [batch, length, heads, parts, size]. */
static void split_parts(struct onnx_call *call, struct value *parts[PARTS], int first) {
    struct value *packed = parts[first];
    const int64_t *shape = packed->tensor.shape;
    if (packed->tensor.rank != 5 || shape[3] != PARTS - first) {
        call_invalid(call, "it lacks input %d", first + 1);
        return;
    }
    for (int i = first; i < PARTS; i++)
        parts[i] = emit_reshape(call->graph, emit_slice(call->graph, packed, 3, i - first, 1, 1),
                                LIST_OF(shape[0], shape[1], shape[2] * shape[4]));
}

/* Keys and values that have their heads already have had their bias too. */
static struct value *lower_multi_head_attention(struct onnx_call *call) {
    enum { BIAS = PARTS, MASK, SCORE_BIAS };
    struct graph *graph = call->graph;
    struct value **parts = call->inputs, *bias = call->inputs[BIAS];
    if (!parts[KEY] || !parts[VALUE])
        split_parts(call, parts, parts[KEY] ? KEY : QUERY);
    if (bias && !call_expects_rank(call, BIAS, 1, 1))
        return NULL;
    for (int64_t i = 0, start = 0; bias && i < PARTS && !graph_failed(graph); i++) {
        if (!parts[i] || parts[i]->tensor.rank != 3)
            break;
        int64_t size = parts[i]->tensor.shape[2];
        if (start + size > bias->tensor.shape[0])
            return call_invalid(call, "the bias, %s, is too short",
                                td_shape_phrase(&bias->tensor).string);
        parts[i] = emit_binary(graph, OP_add, parts[i], emit_slice(graph, bias, 0, start, size, 1));
        start += size;
    }
    return emit_attention(call, parts, call->inputs[MASK], call->inputs[SCORE_BIAS]);
}

const onnx_attribute_spec onnx_fused_attention_attributes[] = {
    {"num_heads", ONNX_INT, .required = true},
    {"scale", ONNX_FLOAT},
    {"mask_filter_value", ONNX_FLOAT},
    {"unidirectional", ONNX_INT},
    {"qkv_hidden_sizes", ONNX_INTS},
    {"do_rotary", ONNX_INT, .fixed = true, .value = 0},
    {"rotary_embedding_dim", ONNX_INT},
    {"past_present_share_buffer", ONNX_INT, .fixed = true, .value = 0},
    {NULL}};

const struct onnx_operator onnx_fused_attention_operators[] = {
    {MICROSOFT "Attention",
     IN(DATA, DATA, DATA | MAYBE, INDICES | MAYBE, REFUSED, DATA | MAYBE, REFUSED, QUANTIZATION),
     OUT(DATA), FLOAT_DTYPES, lower_attention, .attributes = onnx_fused_attention_attributes,
     prepare_product},
    {MICROSOFT "MultiHeadAttention",
     IN(DATA, DATA | MAYBE, DATA | MAYBE, DATA | MAYBE, INDICES | MAYBE, DATA | MAYBE,
        REFUSED | REPEATED),
     OUT(DATA), FLOAT_DTYPES, lower_multi_head_attention,
     .attributes = onnx_fused_attention_attributes},
    {NULL},
};
