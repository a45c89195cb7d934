/* The products of bytes. Where a model scales their sums, the load has replaced them (expand.c).
 * Otherwise they are computed in float64, in which every sum is exact. */
#include "graph/onnx/operators/quantize.h"
#include "graph/onnx/operators/table.h"
#include "graph/onnx/operators/window.h"

static struct value *lower_as(struct onnx_call *call, const char *name, int64_t weight_axis) {
    struct onnx_node node = *call->node;
    node.op = onnx_operator_find(name);
    node.dtype = TD_FLOAT64;
    node.input_count = role_count(node.op->inputs);
    struct value *inputs[MAX_ROLES] = {
        emit_centered(call, call->inputs[0], call->inputs[2], -2, TD_FLOAT64),
        emit_centered(call, call->inputs[1], call->inputs[3], weight_axis, TD_FLOAT64)};
    call_lower(&(struct onnx_call){call->graph, &node, inputs, call->outputs});
    return emit_cast(call->graph, call->outputs[0], TD_INT32);
}

static struct value *lower_matmul_integer(struct onnx_call *call) {
    return lower_as(call, "MatMul", -1);
}

static struct value *lower_conv_integer(struct onnx_call *call) {
    return lower_as(call, "Conv", 0);
}

static td_dtype sum_dtype(const struct onnx_node *node, size_t output) {
    (void)output;
    return DTYPE_BIT(node->inputs[1]->tensor.dtype) & BYTE_DTYPES ? TD_INT32 : 0;
}

const struct onnx_operator onnx_integer_operators[] = {
    {"MatMulInteger", IN(DATA, ANY_DATA, DATA | MAYBE, ANY_DATA | MAYBE), OUT(TYPED_BY_OPERATOR),
     BYTE_DTYPES, lower_matmul_integer, .output_dtype = sum_dtype},
    {"ConvInteger", IN(DATA, ANY_DATA, DATA | MAYBE, ANY_DATA | MAYBE), OUT(TYPED_BY_OPERATOR),
     BYTE_DTYPES, lower_conv_integer, .attributes = ATTRIBUTES(CONV_ATTRIBUTES),
     .output_dtype = sum_dtype},
    {NULL},
};

const struct onnx_operator *const onnx_matmul_integer = &onnx_integer_operators[0];
const struct onnx_operator *const onnx_conv_integer = &onnx_integer_operators[1];
