/* QuantizeLinear and DequantizeLinear. Bytes with one constant scale have kernels of their own,
 * which take uint8: an int8 is the uint8 that is 128 greater. All else is plain arithmetic. */
#include "graph/onnx/operators/quantize.h"

#include "graph/onnx/operators/table.h"

enum { X, SCALE, ZERO_POINT };

struct symbol *add_dequantize(struct rewriter *rewriter, struct symbol *x, struct symbol *scale,
                              struct symbol *zero_point, int64_t axis) {
    return rewrite_call(rewriter, "DequantizeLinear", SYMBOLS(x, scale, zero_point),
                        WITH_ATTRIBUTES({"axis", ONNX_INT, axis}));
}

struct symbol *scale_of_bytes(const struct symbol *bytes) {
    const struct onnx_node *node = bytes->producer;
    if (node && node->op == onnx_dynamic_quantize)
        return node->outputs[SCALE];
    bool is_static =
        node && node->op->kernel == OP_quantize && node->inputs[SCALE]->tensor.rank < 2;
    return is_static && symbol_number(node->inputs[SCALE], &(float){0}) ? node->inputs[SCALE]
                                                                        : NULL;
}

struct value *emit_repeated(struct graph *graph, struct value *x, int axis, int64_t times,
                            int64_t length) {
    struct value *indices =
        emit_with_number(graph, OP_div, emit_iota(graph, length), (double)times);
    return emit_gather(graph, x, indices, axis);
}

static int64_t block_size(const struct onnx_call *call) {
    return clamp(call_integer(call, "block_size", 0), 0, TD_MAX_COUNT);
}

static bool is_single(const struct value *parameter) {
    return !parameter || td_tensor_count(&parameter->tensor) == 1;
}

/* Scales or zero points, in a shape that broadcasts to x. */
static struct value *emit_spread(struct onnx_call *call, struct value *parameter,
                                 const td_tensor *x, int64_t given_axis) {
    struct graph *graph = call->graph;
    if (is_single(parameter))
        return emit_reshape(graph, parameter, (integers){0});
    int axis = call_axis(call, given_axis, x->rank);
    int64_t block = block_size(call);
    td_tensor wanted = block ? *x : (td_tensor){.rank = 1, .shape = {x->shape[axis]}};
    if (block)
        wanted.shape[axis] = divide_up(x->shape[axis], block);
    else if (parameter->tensor.rank > 1)
        return emit_expand(graph, parameter, lengths_of(x));
    if (!td_same_shape(&parameter->tensor, &wanted))
        return call_invalid(call, "expected scales and zero points of the shape %s for %s, got %s",
                            td_shape_phrase(&wanted).string, td_shape_phrase(x).string,
                            td_shape_phrase(&parameter->tensor).string);
    if (block)
        return emit_repeated(graph, parameter, axis, block, x->shape[axis]);
    integers shape = {x->rank - axis, {x->shape[axis], 1, 1, 1, 1, 1, 1, 1}};
    return emit_reshape(graph, parameter, shape);
}

struct value *emit_centered(struct onnx_call *call, struct value *x, struct value *zero_point,
                            int64_t axis, td_dtype dtype) {
    struct graph *graph = call->graph;
    zero_point = emit_spread(call, emit_cast(graph, zero_point, dtype), &x->tensor, axis);
    x = emit_cast(graph, x, dtype);
    return zero_point ? emit_binary(graph, OP_sub, x, zero_point) : x;
}

static struct value *emit_parameter(struct onnx_call *call, size_t index) {
    return emit_spread(call, emit_cast(call->graph, call->inputs[index], TD_FLOAT32),
                       &call->inputs[X]->tensor, call_integer(call, "axis", 1));
}

/* Whether the kernels for bytes apply. It then gives their scale and zero point. */
static bool read_parameters(struct onnx_call *call, td_dtype dtype, double *scale, double *zero) {
    struct value *zero_point = call->inputs[ZERO_POINT];
    *zero = 0;
    if ((dtype != TD_UINT8 && dtype != TD_INT8) || !constant_number(call->inputs[SCALE], scale) ||
        !is_usual_scale(*scale) || (zero_point && !(zero_point->constant && is_single(zero_point))))
        return false;
    if (zero_point)
        *zero = *(const uint8_t *)zero_point->tensor.data;
    if (dtype == TD_INT8)
        *zero = (int)*zero ^ 0x80;
    return true;
}

/* Between int8 and uint8, in the same order. */
static struct value *emit_bytes_as(struct graph *graph, struct value *x, td_dtype dtype) {
    if (!x || x->tensor.dtype == dtype)
        return x;
    double table[256];
    for (int byte = 0; byte < 256; byte++)
        table[byte] = byte ^ 0x80;
    return emit_op(graph, OP_lookup,
                   ARGS(WITH_VALUE("x", x), WITH_NUMBERS("table", table, 256),
                        WITH_TEXT("dtype", td_dtype_name(dtype))));
}

static struct value *emit_with_parameters(struct graph *graph, operator_id kernel, struct value *x,
                                          double scale, double zero_point) {
    return emit_op(graph, kernel,
                   ARGS(WITH_VALUE("x", x), WITH_NUMBER("scale", scale),
                        WITH_NUMBER("zero_point", zero_point)));
}

/* The integers, as floats that may still be out of range. */
static struct value *emit_steps(struct graph *graph, struct value *x, struct value *scale,
                                struct value *zero_point) {
    x = emit_unary(graph, OP_round, emit_binary(graph, OP_div, x, scale));
    return zero_point ? emit_binary(graph, OP_add, x, zero_point) : x;
}

static bool check_zero_point(struct onnx_call *call, td_dtype dtype) {
    const struct value *zero_point = call->inputs[ZERO_POINT];
    return !zero_point || zero_point->tensor.dtype == dtype ||
           call_invalid(call, "the zero point: expected %s, got %s", td_dtype_name(dtype),
                        td_dtype_name(zero_point->tensor.dtype));
}

static struct value *lower_quantize(struct onnx_call *call) {
    struct graph *graph = call->graph;
    const struct symbol *result = call->node->outputs[0];
    td_dtype dtype = result->tensor.dtype;
    struct value *x = emit_cast(graph, call->inputs[X], TD_FLOAT32);
    double scale, zero;
    if (!check_zero_point(call, dtype))
        return NULL;
    if (!result->has_4_bits && read_parameters(call, dtype, &scale, &zero))
        return emit_bytes_as(graph, emit_with_parameters(graph, OP_quantize, x, scale, zero),
                             dtype);
    x = emit_steps(graph, x, emit_parameter(call, SCALE), emit_parameter(call, ZERO_POINT));
    if (result->has_4_bits)
        x = emit_clip(graph, x, dtype == TD_INT8 ? -8 : 0, dtype == TD_INT8 ? 7 : 15);
    return emit_saturated(graph, x, dtype);
}

static struct value *lower_dequantize(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[X];
    double scale, zero;
    if (read_parameters(call, x->tensor.dtype, &scale, &zero))
        x = emit_with_parameters(graph, OP_dequantize, emit_bytes_as(graph, x, TD_UINT8), scale,
                                 zero);
    else
        x = emit_binary(graph, OP_mul,
                        emit_centered(call, x, call->inputs[ZERO_POINT],
                                      call_integer(call, "axis", 1), TD_FLOAT32),
                        emit_parameter(call, SCALE));
    return emit_cast(graph, x, call->node->outputs[0]->tensor.dtype);
}

static void decode_dequantize(struct onnx_call *call, struct encoded_weight *weight) {
    struct value *x = call->inputs[X], *scale = call->inputs[SCALE];
    struct value *zero_point = call->inputs[ZERO_POINT];
    bool is_per_tensor = is_single(scale) && is_single(zero_point);
    int64_t axis = call_integer(call, "axis", 1), block = is_per_tensor ? 0 : block_size(call);
    bool has_vectors = scale->tensor.rank < 2 && (!zero_point || zero_point->tensor.rank < 2);
    if (td_dtype_size(x->tensor.dtype) > 1 ||
        !(is_per_tensor || (block ? !is_single(scale) : has_vectors)))
        return;
    *weight = (struct encoded_weight){emit_centered(call, x, zero_point, axis, TD_FLOAT32),
                                      emit_cast(call->graph, scale, TD_FLOAT32),
                                      is_per_tensor ? -1 : call_axis(call, axis, x->tensor.rank),
                                      block, call->node->inputs[X]->has_4_bits ? 4 : 8};
}

static struct value *emit_element(struct graph *graph, struct value *vector, int64_t index) {
    return emit_reshape(graph, emit_slice(graph, vector, 0, index, 1, 1), (integers){0});
}

static struct value *lower_find_quantization(struct onnx_call *call) {
    return emit_unary(call->graph, OP_find_quantization, call->inputs[X]);
}

static struct value *lower_dynamic_quantize(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *both = lower_find_quantization(call), *zero_point = emit_element(graph, both, 1);
    struct value *scale = call->outputs[SCALE] = emit_element(graph, both, 0);
    call->outputs[ZERO_POINT] = emit_saturated(graph, zero_point, TD_UINT8);
    return emit_saturated(graph, emit_steps(graph, call->inputs[X], scale, zero_point), TD_UINT8);
}

struct value *emit_rounded(struct graph *graph, struct value *x, struct value *quantization) {
    struct value *scale = emit_element(graph, quantization, 0);
    struct value *zero_point = emit_element(graph, quantization, 1);
    x = emit_clip(graph, emit_steps(graph, x, scale, zero_point), 0, UINT8_MAX);
    return emit_binary(graph, OP_mul, emit_binary(graph, OP_sub, x, zero_point), scale);
}

static td_dtype dtype_within(const struct onnx_node *node, td_dtype fallback, unsigned allowed) {
    const onnx_attribute *given = onnx_attribute_find(node, "output_dtype");
    td_dtype dtype = given ? (td_dtype)given->integer : fallback;
    return DTYPE_BIT(dtype) & allowed ? dtype : 0;
}

static td_dtype quantized_dtype(const struct onnx_node *node, size_t output) {
    const struct symbol *zero_point = node->inputs[ZERO_POINT];
    node->outputs[output]->has_4_bits = zero_point && zero_point->has_4_bits;
    return dtype_within(node, zero_point ? zero_point->tensor.dtype : TD_UINT8, INTEGER_DTYPES);
}

static td_dtype dequantized_dtype(const struct onnx_node *node, size_t output) {
    (void)output;
    return dtype_within(node, node->inputs[SCALE]->tensor.dtype,
                        DTYPE_BIT(TD_FLOAT32) | DTYPE_BIT(TD_FLOAT16));
}

static td_dtype dynamic_dtype(const struct onnx_node *node, size_t output) {
    (void)node;
    return output == SCALE ? TD_FLOAT32 : TD_UINT8;
}

/* `saturate` concerns floats of 8 bits, and the division always has 32. */
static const onnx_attribute_spec attributes[] = {
    {"axis", ONNX_INT},     {"block_size", ONNX_INT}, {"output_dtype", ONNX_DTYPE},
    {"saturate", ONNX_INT}, {"precision", ONNX_INT},  {NULL}};

/* clang-format off */
#define QUANTIZE(name) \
    {name, IN(DATA, ANY_DATA, ANY_DATA | MAYBE), OUT(TYPED_BY_OPERATOR), \
     DTYPE_BIT(TD_FLOAT32) | DTYPE_BIT(TD_INT32), lower_quantize, OP_quantize, attributes, \
     .output_dtype = quantized_dtype}
#define DEQUANTIZE(name) \
    {name, IN(DATA, ANY_DATA, DATA | MAYBE), OUT(TYPED_BY_OPERATOR), INTEGER_DTYPES, \
     lower_dequantize, OP_dequantize, attributes, .output_dtype = dequantized_dtype, \
     .decode = decode_dequantize}
/* clang-format on */

const struct onnx_operator onnx_quantize_operators[] = {
    {"DynamicQuantizeLinear", IN(DATA),
     OUT(TYPED_BY_OPERATOR, TYPED_BY_OPERATOR, TYPED_BY_OPERATOR), DTYPE_BIT(TD_FLOAT32),
     lower_dynamic_quantize, .output_dtype = dynamic_dtype},
    QUANTIZE("QuantizeLinear"),
    DEQUANTIZE("DequantizeLinear"),
    QUANTIZE(MICROSOFT "QuantizeLinear"),
    DEQUANTIZE(MICROSOFT "DequantizeLinear"),
    {NULL},
};

const struct onnx_operator *const onnx_dynamic_quantize = &onnx_quantize_operators[0];
const struct onnx_operator *const onnx_find_quantization = &(const struct onnx_operator){
    "DynamicQuantizeLinear", IN(DATA), OUT(DATA), DTYPE_BIT(TD_FLOAT32), lower_find_quantization};
