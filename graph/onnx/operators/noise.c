/* Random tensors. Each run takes a new key from the node's generator. */
#include "graph/onnx/operators/table.h"

static struct value *lower_noise(struct onnx_call *call) {
    struct graph *graph = call->graph;
    const struct onnx_node *node = call->node;
    bool is_like = node->op->inputs[0] == SHAPE_ONLY, is_normal = node->op->kernel == OP_randn;
    const td_tensor *like = &call->inputs[0]->tensor;
    integer_list shape =
        is_like ? (integer_list){(size_t)like->rank, like->shape} : call_list(call, "shape");
    td_dtype dtype = (td_dtype)call_integer(call, "dtype", is_like ? node->dtype : TD_FLOAT32);
    if (!call_allows_rank(call, shape.count))
        return NULL;
    struct value *key =
        emit_op(graph, OP_next_key, ARGS(WITH_VALUE("generator", call->inputs[is_like])));
    struct value *y = emit_op(
        graph, node->op->kernel,
        ARGS(with_integers(graph, "shape", shape.items, shape.count), WITH_INTEGER("seed", 0),
             WITH_TEXT("dtype", td_dtype_name(dtype == TD_FLOAT64 ? dtype : TD_FLOAT32)),
             WITH_VALUE("key", key),
             is_normal ? WITH_NUMBER("mean", call_number(call, "mean", 0))
                       : WITH_NUMBER("low", call_number(call, "low", 0)),
             is_normal ? WITH_NUMBER("std", call_number(call, "scale", 1))
                       : WITH_NUMBER("high", call_number(call, "high", 1))));
    return emit_cast(graph, y, dtype);
}

/* clang-format off */
#define NORMAL_ATTRIBUTES {"seed", ONNX_FLOAT}, {"mean", ONNX_FLOAT}, {"scale", ONNX_FLOAT}
#define UNIFORM_ATTRIBUTES {"seed", ONNX_FLOAT}, {"low", ONNX_FLOAT}, {"high", ONNX_FLOAT}
#define SHAPE_ATTRIBUTES \
    {"shape", ONNX_INTS, .required = true}, {"dtype", ONNX_DTYPE, .value = TD_FLOAT32}
/* clang-format on */

const struct onnx_operator onnx_noise_operators[] = {
    {"RandomNormal", IN(GENERATOR), OUT(TYPED_BY_ATTRIBUTE), ANY_DTYPE, lower_noise, OP_randn,
     ATTRIBUTES(NORMAL_ATTRIBUTES, SHAPE_ATTRIBUTES)},
    {"RandomUniform", IN(GENERATOR), OUT(TYPED_BY_ATTRIBUTE), ANY_DTYPE, lower_noise, OP_rand,
     ATTRIBUTES(UNIFORM_ATTRIBUTES, SHAPE_ATTRIBUTES)},
    {"RandomNormalLike", IN(SHAPE_ONLY, GENERATOR), OUT(TYPED_BY_ATTRIBUTE), ANY_DTYPE, lower_noise,
     OP_randn, ATTRIBUTES(NORMAL_ATTRIBUTES, {"dtype", ONNX_DTYPE})},
    {"RandomUniformLike", IN(SHAPE_ONLY, GENERATOR), OUT(TYPED_BY_ATTRIBUTE), ANY_DTYPE,
     lower_noise, OP_rand, ATTRIBUTES(UNIFORM_ATTRIBUTES, {"dtype", ONNX_DTYPE})},
    {NULL},
};
