/* MatMulNBits. The load expands it into a product, and a node that decodes its [N, K] weight. */
#include "graph/onnx/operators/quantize.h"
#include "graph/onnx/operators/table.h"

enum { INTEGERS, SCALES, ZERO_POINTS };

/* Gives [rows, count] floats, from bytes that hold each row's integers from their low bits on. */
static struct value *emit_unpacked(struct onnx_call *call, size_t index, int64_t rows,
                                   int64_t row_bytes, int64_t count) {
    struct graph *graph = call->graph;
    const td_tensor *given = &call->inputs[index]->tensor;
    int bits = (int)call_integer(call, "bits", 4), each = 8 / bits;
    if (given->dtype != TD_UINT8 || td_tensor_count(given) != capped_product(rows, row_bytes))
        return call_invalid(call, "expected %" PRId64 " rows of %" PRId64 " uint8, got %s %s", rows,
                            row_bytes, td_dtype_name(given->dtype), td_shape_phrase(given).string);
    float table[256 * 4];
    for (int i = 0; i < 256 * each; i++)
        table[i] = (float)(i / each >> i % each * bits & ((1 << bits) - 1));
    struct value *bytes = emit_reshape(graph, call->inputs[index], LIST_OF(rows, row_bytes));
    struct value *fields =
        emit_gather(graph, graph_literal(graph, &(td_tensor){TD_FLOAT32, 2, {256, each}, table}),
                    emit_cast(graph, bytes, TD_INT32), 0);
    return emit_slice(graph, emit_reshape(graph, fields, LIST_OF(rows, row_bytes * each)), 1, 0,
                      count, 1);
}

static void decode_nbits(struct onnx_call *call, struct encoded_weight *weight) {
    struct graph *graph = call->graph;
    int64_t k = call_integer(call, "K", 0), n = call_integer(call, "N", 0);
    int64_t block = call_integer(call, "block_size", 0), bits = call_integer(call, "bits", 4);
    int64_t blocks = divide_up(k, block);
    struct value *whole = emit_unpacked(call, INTEGERS, n, blocks * block * bits / 8, k);
    struct value *zeros = call->inputs[ZERO_POINTS];
    if (zeros && zeros->tensor.dtype == TD_UINT8)
        zeros = emit_unpacked(call, ZERO_POINTS, n, divide_up(blocks * bits, 8), blocks);
    zeros = zeros
                ? emit_repeated(graph, emit_reshape(graph, zeros, LIST_OF(n, blocks)), 1, block, k)
                : emit_scalar(graph, TD_FLOAT32, 1 << (bits - 1));
    *weight = (struct encoded_weight){emit_binary(graph, OP_sub, whole, zeros),
                                      emit_reshape(graph, call->inputs[SCALES], LIST_OF(n, blocks)),
                                      .axis = 1,
                                      block,
                                      bits == 8 ? 8 : 4,
                                      .allows_int16 = call_integer(call, "accuracy_level", 0) == 4};
}

static struct value *lower_nbits(struct onnx_call *call) {
    struct encoded_weight weight;
    decode_nbits(call, &weight);
    struct value *scales =
        emit_repeated(call->graph, weight.scales, 1, weight.block, call_integer(call, "K", 0));
    return emit_binary(call->graph, OP_mul, weight.integers, scales);
}

static bool check_sizes(const struct onnx_node *node, td_error *error) {
    const struct onnx_call call = {.node = node};
    int64_t bits = call_integer(&call, "bits", 4), block = call_integer(&call, "block_size", 0);
    int64_t k = call_integer(&call, "K", 0), n = call_integer(&call, "N", 0);
    if (bits != 2 && bits != 4 && bits != 8)
        return td_fail(error, TD_UNSUPPORTED, "%" PRId64 " bits are not supported, only 2, 4 or 8",
                       bits);
    if (block < 16 || block > TD_MAX_COUNT || block % 8 != 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "block_size: expected a multiple of 8 from 16 on");
    return (k > 0 && n > 0 && capped_product(k, n) <= TD_MAX_COUNT) ||
           td_fail(error, TD_INVALID_ARGUMENT, "K and N: expected a matrix of 1 to 2^40 elements");
}

static void expand_nbits(struct rewriter *rewriter, const struct onnx_node *node) {
    static const struct onnx_operator decoder = {MICROSOFT "MatMulNBits",
                                                 IN(ANY_DATA, DATA, ANY_DATA | MAYBE),
                                                 OUT(DATA),
                                                 DTYPE_BIT(TD_FLOAT32),
                                                 lower_nbits,
                                                 .decode = decode_nbits};
    struct symbol *const *inputs = node->inputs;
    if (!check_sizes(node, rewriter->loader->error)) {
        onnx_blame_node(node, rewriter->loader->error);
        return;
    }
    struct symbol *w = rewrite_add(rewriter, &decoder, SYMBOLS(inputs[1], inputs[2], inputs[3]),
                                   attributes_of(node));
    struct symbol *y = rewrite_call(rewriter, MICROSOFT "FusedMatMul", SYMBOLS(inputs[0], w),
                                    WITH_ATTRIBUTES({"transB", ONNX_INT, 1}));
    node->outputs[0]->alias =
        inputs[5] ? rewrite_call(rewriter, "Add", SYMBOLS(y, inputs[5]), NO_ATTRIBUTES) : y;
}

const struct onnx_operator onnx_nbits_operators[] = {
    {MICROSOFT "MatMulNBits", IN(DATA, ANY_DATA, DATA, ANY_DATA | MAYBE, REFUSED, DATA | MAYBE),
     OUT(DATA), DTYPE_BIT(TD_FLOAT32),
     .attributes = ATTRIBUTES({"K", ONNX_INT, .required = true}, {"N", ONNX_INT, .required = true},
                              {"block_size", ONNX_INT, .required = true}, {"bits", ONNX_INT},
                              {"accuracy_level", ONNX_INT},
                              {"weight_prepacked", ONNX_INT, .fixed = true, .value = 0}),
     .expand = expand_nbits},
    {NULL},
};
