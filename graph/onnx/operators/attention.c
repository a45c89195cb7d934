/* Attention, and the rotation that goes before it. */
#include "graph/onnx/operators/attention.h"
#include "graph/onnx/operators/table.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_LENGTHS };
enum { PRESENT_KEY = 1, PRESENT_VALUE, SCORES };

struct value *emit_split_heads(struct onnx_call *call, struct value *x, const char *name) {
    if (!x || x->tensor.rank == 4)
        return x;
    const int64_t *shape = x->tensor.shape;
    int64_t heads = call_integer(call, name, 0);
    if (x->tensor.rank != 3 || heads < 1 || shape[2] % heads != 0)
        return call_invalid(call, "%s: %s does not make %" PRId64 " heads", name,
                            td_shape_phrase(&x->tensor).string, heads);
    x = emit_reshape(call->graph, x, LIST_OF(shape[0], shape[1], heads, shape[2] / heads));
    return emit_move_axis(call->graph, x, 2, 1);
}

struct value *emit_merged_heads(struct graph *graph, struct value *x) {
    if (!x)
        return NULL;
    const int64_t *shape = x->tensor.shape;
    return emit_reshape(graph, emit_move_axis(graph, x, 1, 2),
                        LIST_OF(shape[0], shape[2], shape[1] * shape[3]));
}

static struct value *emit_heads(struct onnx_call *call, size_t index, const char *name) {
    return call_expects_rank(call, index, 3, 4) ? emit_split_heads(call, call->inputs[index], name)
                                                : NULL;
}

/* The result has as many axes as the first input. */
static struct value *emit_result(struct onnx_call *call, struct value *y) {
    return call->inputs[0]->tensor.rank == 4 ? y : emit_merged_heads(call->graph, y);
}

static struct value *emit_cached(struct onnx_call *call, size_t index, size_t past) {
    struct value *parts[] = {call->inputs[past], emit_heads(call, index, "kv_num_heads")};
    return parts[0] && parts[1] ? emit_concat(call->graph, parts, 2, 2) : parts[1];
}

/* Joins two conditions, of which the first may be absent. */
static struct value *emit_both(struct graph *graph, struct value *a, struct value *b) {
    return a ? emit_binary(graph, OP_logical_and, a, b) : b;
}

/* Which keys each query may see, by their positions. NULL if it sees all. */
static struct value *emit_visible(struct onnx_call *call, int64_t queries, int64_t keys) {
    struct graph *graph = call->graph;
    int64_t left = call_integer(call, "left_window_size", -1);
    int64_t right =
        call_integer(call, "is_causal", 0) ? 0 : call_integer(call, "right_window_size", -1);
    if (left < 0 && right < 0 && !call->inputs[KEY_LENGTHS])
        return NULL;
    struct value *key = emit_iota(graph, keys), *query = emit_positions(graph, queries, 0, 2);
    struct value *visible = NULL;
    if (call->inputs[KEY_LENGTHS]) {
        struct value *lengths = emit_cast(graph, call->inputs[KEY_LENGTHS], TD_INT64);
        lengths = emit_reshape(graph, lengths, LIST_OF(-1, 1, 1, 1));
        visible = emit_binary(graph, OP_less, key, lengths);
        query = emit_binary(graph, OP_add, query,
                            emit_with_number(graph, OP_sub, lengths, (double)queries));
    } else if (call->inputs[PAST_KEY]) {
        query =
            emit_with_number(graph, OP_add, query, (double)call->inputs[PAST_KEY]->tensor.shape[2]);
    }
    for (int side = 0; side < 2; side++) {
        double reach = (double)smaller(side ? right : left, TD_MAX_COUNT);
        if (reach < 0)
            continue;
        struct value *edge = emit_with_number(graph, side ? OP_add : OP_sub, query, reach);
        visible = emit_both(graph, visible,
                            emit_binary(graph, side ? OP_less_equal : OP_greater_equal, key, edge));
    }
    return visible;
}

/* What is added to the scores, or NULL. A mask that is too short hides the other keys. */
static struct value *emit_bias(struct onnx_call *call, int64_t queries, int64_t keys) {
    struct graph *graph = call->graph;
    td_dtype dtype = call->node->dtype;
    struct value *mask = call->inputs[MASK], *visible = emit_visible(call, queries, keys);
    if (mask && !call_expects_rank(call, MASK, 0, 4))
        return NULL;
    bool is_bool = mask && mask->tensor.dtype == TD_BOOL8;
    int last = mask ? mask->tensor.rank - 1 : -1;
    mask = is_bool ? mask : emit_cast(graph, mask, dtype);
    if (mask && last >= 0 && mask->tensor.shape[last] < keys)
        mask = emit_padded_slice(graph, mask, last, (range){0, keys}, is_bool ? 0 : -INFINITY);
    if (is_bool)
        visible = emit_both(graph, visible, mask);
    if (!visible)
        return mask;
    return emit_where(graph, visible, mask && !is_bool ? mask : emit_scalar(graph, dtype, 0),
                      emit_scalar(graph, dtype, -INFINITY));
}

/* The query's heads that share a key's head get an axis of their own, along which keys broadcast.
 */
static struct value *emit_grouped(struct graph *graph, struct value *x, int64_t groups) {
    if (!x)
        return NULL;
    int64_t shape[4] = {1, 1, 1, 1};
    memcpy(shape + 4 - x->tensor.rank, x->tensor.shape, (size_t)x->tensor.rank * sizeof *shape);
    groups = shape[1] == 1 ? 1 : groups;
    return emit_reshape(graph, x, LIST_OF(shape[0], groups, shape[1] / groups, shape[2], shape[3]));
}

struct attention {
    struct value *query, *key, *value, *bias;
    double scale;
};

/* A query that may see no key gives zeros. Being causal alone never does that. */
static struct value *emit_unless_blind(struct onnx_call *call, struct value *bias,
                                       struct value *y) {
    struct graph *graph = call->graph;
    if (!bias || !(call->inputs[MASK] || call->inputs[KEY_LENGTHS] ||
                   call_integer(call, "left_window_size", -1) >= 0))
        return y;
    struct value *top = emit_reduce(graph, OP_amax, bias, LIST_OF(-1), true);
    return emit_where(graph, emit_with_number(graph, OP_equal, top, -INFINITY),
                      emit_scalar(graph, call->node->dtype, 0), y);
}

/* Writes the scores out. `stages` gets them as each qk_matmul_output_mode has them. */
static struct value *emit_in_stages(struct onnx_call *call, const struct attention *given,
                                    struct value *stages[4]) {
    struct graph *graph = call->graph;
    double cap = call_number(call, "softcap", 0);
    struct value *scores =
        emit_op(graph, OP_matmul,
                ARGS(WITH_VALUE("a", emit_with_number(graph, OP_mul, given->query, given->scale)),
                     WITH_VALUE("b", given->key), WITH_BOOL("transpose_b", true)));
    stages[0] = scores;
    if (cap > 0) {
        scores = emit_unary(graph, OP_tanh, emit_with_number(graph, OP_div, scores, cap));
        scores = emit_with_number(graph, OP_mul, scores, cap);
    }
    stages[1] = scores;
    stages[2] = given->bias ? emit_binary(graph, OP_add, scores, given->bias) : scores;
    stages[3] = emit_unless_blind(call, given->bias, emit_unary(graph, OP_softmax, stages[2]));
    return emit_binary(graph, OP_matmul, stages[3], given->value);
}

static struct value *emit_ungrouped(struct graph *graph, struct value *x) {
    const int64_t *shape = x ? x->tensor.shape : NULL;
    return x ? emit_reshape(graph, x, LIST_OF(shape[0], shape[1] * shape[2], shape[3], shape[4]))
             : NULL;
}

static struct value *lower_attention(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *query = emit_heads(call, QUERY, "q_num_heads"), *y, *stages[4];
    struct value *key = call->outputs[PRESENT_KEY] = emit_cached(call, KEY, PAST_KEY);
    struct value *value = call->outputs[PRESENT_VALUE] = emit_cached(call, VALUE, PAST_VALUE);
    int64_t mode = call_integer(call, "qk_matmul_output_mode", 0);
    if (!query || !key || !value)
        return NULL;
    const int64_t *shape = query->tensor.shape, groups = key->tensor.shape[1];
    if (groups == 0 || shape[1] % groups != 0 || value->tensor.shape[1] != groups)
        return call_invalid(
            call, "the heads of Q, %s, are no multiple of those of K, %s, and V, %s",
            td_shape_phrase(&query->tensor).string, td_shape_phrase(&key->tensor).string,
            td_shape_phrase(&value->tensor).string);
    if (mode < 0 || mode > 3)
        return call_invalid(call, "qk_matmul_output_mode: expected 0 to 3, got %" PRId64, mode);
    struct value *bias = emit_bias(call, shape[2], key->tensor.shape[2]);
    struct attention given = {emit_grouped(graph, query, groups), emit_grouped(graph, key, groups),
                              emit_grouped(graph, value, groups), emit_grouped(graph, bias, groups),
                              call_number(call, "scale", 1 / sqrt((double)shape[3]))};
    if (call->node->outputs[SCORES] || call_number(call, "softcap", 0) > 0) {
        y = emit_in_stages(call, &given, stages);
        call->outputs[SCORES] = emit_ungrouped(graph, stages[mode]);
    } else {
        y = emit_op(graph, OP_attention,
                    ARGS(WITH_VALUE("query", given.query), WITH_VALUE("key", given.key),
                         WITH_VALUE("value", given.value), WITH_VALUE("mask", given.bias),
                         WITH_NUMBER("scale", given.scale)));
        y = emit_unless_blind(call, given.bias, y);
    }
    return emit_result(call, emit_ungrouped(graph, y));
}

/* The cosines or the sines of each position, in a shape that broadcasts to the pairs. */
static struct value *emit_rotation(struct onnx_call *call, size_t index, integers pairs, int axis) {
    struct value *table = call->inputs[index], *positions = call->inputs[3];
    if (positions)
        table = emit_gather(call->graph, table, positions, 0);
    if (!table)
        return NULL;
    const td_tensor *given = &table->tensor;
    int64_t batch = given->rank == 3 && given->shape[0] != 1 ? pairs.items[0] : 1;
    int64_t length = pairs.items[2], angles = pairs.items[axis == 3 ? 4 : 3];
    if (given->rank < 2 || given->shape[given->rank - 1] != angles ||
        given->shape[given->rank - 2] != length ||
        td_tensor_count(given) != batch * length * angles)
        return call_invalid(
            call, "input %zu: expected [%" PRId64 ", %" PRId64 ", %" PRId64 "] angles, got %s",
            index, pairs.items[0], length, angles, td_shape_phrase(given).string);
    pairs.items[0] = batch;
    pairs.items[1] = pairs.items[axis] = 1;
    return emit_reshape(call->graph, table, pairs);
}

/* With an axis for the two of each pair, the result is x cos + swapped(x) (-sin, sin). */
static struct value *lower_rotary_embedding(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = emit_heads(call, 0, "num_heads");
    if (!x || td_tensor_count(&x->tensor) == 0)
        return call->inputs[0];
    const int64_t *shape = x->tensor.shape;
    int64_t rotated = call_integer(call, "rotary_embedding_dim", 0);
    rotated = rotated ? rotated : shape[3];
    if (rotated < 0 || rotated > shape[3] || rotated % 2 != 0)
        return call_invalid(call, "cannot rotate %" PRId64 " of the %" PRId64 " features of a head",
                            rotated, shape[3]);
    int axis = call_integer(call, "interleaved", 0) ? 4 : 3;
    integers pairs = LIST_OF(shape[0], shape[1], shape[2], rotated / 2, rotated / 2);
    pairs.items[axis] = 2;
    struct value *cosine = emit_rotation(call, 1, pairs, axis);
    struct value *sine = emit_rotation(call, 2, pairs, axis);
    struct value *sines[] = {emit_unary(graph, OP_neg, sine), sine};
    struct value *turned = emit_reshape(graph, emit_slice(graph, x, 3, 0, rotated, 1), pairs);
    if (graph_failed(graph))
        return NULL;
    struct value *swapped = emit_slice(graph, turned, axis, 1, 2, -1);
    turned = emit_binary(graph, OP_add, emit_binary(graph, OP_mul, turned, cosine),
                         emit_binary(graph, OP_mul, swapped, emit_concat(graph, sines, 2, axis)));
    struct value *parts[] = {
        emit_reshape(graph, turned, LIST_OF(shape[0], shape[1], shape[2], rotated)),
        emit_slice(graph, x, 3, rotated, shape[3] - rotated, 1)};
    return emit_result(call, emit_concat(graph, parts, rotated < shape[3] ? 2 : 1, 3));
}

const struct onnx_operator onnx_attention_operators[] = {
    {"Attention",
     IN(DATA, DATA, DATA, ANY_DATA | MAYBE, DATA | MAYBE, DATA | MAYBE, INDICES | MAYBE),
     OUT(DATA, DATA, DATA, DATA), FLOAT_DTYPES, lower_attention,
     .attributes =
         ATTRIBUTES({"q_num_heads", ONNX_INT}, {"kv_num_heads", ONNX_INT}, {"scale", ONNX_FLOAT},
                    {"softcap", ONNX_FLOAT}, {"is_causal", ONNX_INT},
                    {"left_window_size", ONNX_INT}, {"right_window_size", ONNX_INT},
                    {"qk_matmul_output_mode", ONNX_INT}, {"softmax_precision", ONNX_INT})},
    {"RotaryEmbedding", IN(DATA, DATA, DATA, INDICES | MAYBE), OUT(DATA), FLOAT_DTYPES,
     lower_rotary_embedding,
     .attributes = ATTRIBUTES({"num_heads", ONNX_INT}, {"rotary_embedding_dim", ONNX_INT},
                              {"interleaved", ONNX_INT})},
    {NULL},
};
