/* The operators whose results follow from attributes, shapes and settings. */
#include "graph/onnx/operators/table.h"

#include <math.h>

static struct value *literal(struct onnx_call *call, td_dtype dtype, int rank, size_t count,
                             const void *items) {
    return graph_literal(call->graph, &(td_tensor){dtype, rank, {(int64_t)count}, (void *)items});
}

static struct value *lower_constant(struct onnx_call *call) {
    if (call->node->attribute_count != 1)
        return call_invalid(call, "expected one attribute, got %zu", call->node->attribute_count);
    const onnx_attribute *given = call->node->attributes;
    switch (given->type) {
    case ONNX_FLOAT:
        return literal(call, TD_FLOAT32, 0, 0, &given->number);
    case ONNX_INT:
        return literal(call, TD_INT64, 0, 0, &given->integer);
    case ONNX_FLOATS:
        return literal(call, TD_FLOAT32, 1, given->count, given->items);
    case ONNX_INTS:
        return literal(call, TD_INT64, 1, given->count, given->items);
    default:
        return emit_constant(call->graph, given->tensor);
    }
}

static struct value *lower_constant_of_shape(struct onnx_call *call) {
    struct graph *graph = call->graph;
    const onnx_attribute *given = onnx_attribute_find(call->node, "value");
    struct value *fill =
        given ? emit_constant(graph, given->tensor) : emit_scalar(graph, TD_FLOAT32, 0);
    return emit_expand(graph, emit_reshape(graph, fill, (integers){0}), call_shape(call, 0, 0));
}

static int64_t clamp_axis(int64_t axis, int rank) {
    return clamp(axis < 0 ? axis + rank : axis, 0, rank);
}

static struct value *lower_shape(struct onnx_call *call) {
    const td_tensor *x = &call->inputs[0]->tensor;
    int64_t start = clamp_axis(call_integer(call, "start", 0), x->rank);
    int64_t end = clamp_axis(call_integer(call, "end", x->rank), x->rank);
    return literal(call, TD_INT64, 1, (size_t)larger(end - start, 0), x->shape + start);
}

static struct value *lower_size(struct onnx_call *call) {
    return literal(call, TD_INT64, 0, 0, &(int64_t){td_tensor_count(&call->inputs[0]->tensor)});
}

/* These two give the length of a Range, or -1 if it has none. */
static double integer_range_length(struct onnx_call *call) {
    __int128 start = call_scalar(call, 0, NULL, 0), limit = call_scalar(call, 1, NULL, 0);
    __int128 delta = call_scalar(call, 2, NULL, 0),
             span = delta < 0 ? start - limit : limit - start;
    if (delta == 0)
        return -1;
    __int128 length = span <= 0 ? 0 : (span - 1) / (delta < 0 ? -delta : delta) + 1;
    return (double)length;
}

static double float_range_length(struct onnx_call *call) {
    double numbers[3];
    for (size_t i = 0; i < 3; i++) {
        number_list list = call_numbers(call, i, NULL);
        numbers[i] = list.count == 1 ? list.items[0] : NAN;
    }
    double length = ceil((numbers[1] - numbers[0]) / numbers[2]);
    return numbers[2] == 0 || isnan(length) ? -1 : fmax(length, 0);
}

static struct value *lower_range(struct onnx_call *call) {
    struct graph *graph = call->graph;
    td_dtype dtype = call->node->dtype;
    double length =
        DTYPE_BIT(dtype) & FLOAT_DTYPES ? float_range_length(call) : integer_range_length(call);
    if (length < 0)
        return call_invalid(call, "expected three numbers, and a delta other than 0");
    if (length > (double)TD_MAX_COUNT)
        return graph_fail(graph, TD_TOO_LARGE, "it is over the limit of 2^40 elements");
    struct value *start = emit_reshape(graph, call->inputs[0], (integers){0});
    struct value *delta = emit_reshape(graph, call->inputs[2], (integers){0});
    struct value *steps = emit_cast(graph, emit_iota(graph, (int64_t)length), dtype);
    return emit_binary(graph, OP_add, emit_binary(graph, OP_mul, steps, delta), start);
}

static struct value *lower_eye_like(struct onnx_call *call) {
    struct graph *graph = call->graph;
    if (!call_expects_rank(call, 0, 2, 2))
        return NULL;
    td_dtype dtype = (td_dtype)call_integer(call, "dtype", call->node->dtype);
    int64_t diagonal = clamp(call_integer(call, "k", 0), -TD_MAX_COUNT, TD_MAX_COUNT);
    struct value *y = emit_filled(graph, dtype, 1, lengths_of(&call->inputs[0]->tensor));
    y = emit_op(graph, OP_triu, ARGS(WITH_VALUE("x", y), WITH_INTEGER("diagonal", diagonal)));
    return emit_op(graph, OP_tril, ARGS(WITH_VALUE("x", y), WITH_INTEGER("diagonal", diagonal)));
}

const struct onnx_operator onnx_constant_operators[] = {
    {"Constant", IN(0), OUT(TYPED_BY_ATTRIBUTE), ANY_DTYPE, lower_constant,
     .attributes = ATTRIBUTES({"value", ONNX_TENSOR}, {"value_float", ONNX_FLOAT},
                              {"value_floats", ONNX_FLOATS}, {"value_int", ONNX_INT},
                              {"value_ints", ONNX_INTS})},
    {"ConstantOfShape", IN(SETTING), OUT(TYPED_BY_ATTRIBUTE), ANY_DTYPE, lower_constant_of_shape,
     .attributes = ATTRIBUTES({"value", ONNX_TENSOR})},
    {"EyeLike", IN(SHAPE_ONLY), OUT(TYPED_BY_ATTRIBUTE), ANY_DTYPE, lower_eye_like,
     .attributes = ATTRIBUTES({"dtype", ONNX_DTYPE}, {"k", ONNX_INT})},
    {"Shape", IN(SHAPE_ONLY), OUT(INDICES), ANY_DTYPE, lower_shape,
     .attributes = ATTRIBUTES({"start", ONNX_INT}, {"end", ONNX_INT})},
    {"Size", IN(SHAPE_ONLY), OUT(INDICES), ANY_DTYPE, lower_size},
    {"Range", IN(SETTING, SETTING, SETTING), OUT(DATA), NUMBER_DTYPES, lower_range,
     .attributes = ATTRIBUTES({"stash_type", ONNX_INT})},
    {NULL},
};
