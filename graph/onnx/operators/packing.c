#include "graph/onnx/operators/packing.h"

#include "graph/onnx/operators/precision.h"
#include "graph/onnx/operators/quantize.h"

void call_decode_weight(struct onnx_call *call) {
    const struct onnx_node *node = call->node->inputs[1]->producer;
    struct onnx_call decoder;
    if (!node || !node->is_deferred || !call_start(&decoder, call->graph, node))
        return;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !(decoder.inputs[i] = emit_constant(call->graph, node->inputs[i])))
            return;
    }
    if (!call_lower(&decoder) || !decoder.outputs[0]->constant)
        return;
    call->inputs[1] = decoder.outputs[0];
    node->op->decode(&decoder, &call->encoded);
    if (call->encoded.integers && !call->encoded.integers->constant)
        call->encoded = (struct encoded_weight){0};
}

static bool fits_signed_bytes(const td_tensor *whole) {
    const float *numbers = whole->data;
    int outside = 0;
    for (int64_t i = 0, count = td_tensor_count(whole); i < count; i++)
        outside |= (numbers[i] < INT8_MIN) | (numbers[i] > INT8_MAX);
    return !outside;
}

/* The kernels take blocks along the K of a matrix, whose length is a power of two. */
static bool take_blocks(struct graph *graph, const struct encoded_weight *weight, int column_axis,
                        weight_form *form) {
    const td_tensor *matrix = &weight->integers->tensor;
    if (matrix->rank != 2 || weight->axis == column_axis)
        return false;
    int64_t k = matrix->shape[weight->axis];
    int64_t block = weight->block < k ? weight->block : round_up(k, LARGEST_GROUP);
    int64_t group = form->packing.group = smaller(block & -block, LARGEST_GROUP);
    form->scales = emit_repeated(graph, emit_move_axis(graph, weight->scales, weight->axis, 0), 0,
                                 block / group, divide_up(k, group));
    return group >= LEAST_GROUP;
}

weight_form choose_weight_form(struct onnx_call *call, int64_t columns, int column_axis) {
    const struct encoded_weight *encoded = &call->encoded;
    struct value *floats = call->inputs[1];
    int64_t k = td_tensor_count(&floats->tensor) / larger(columns, 1);
    gemm_operands lowered = operands_for_precision(call->precision, floats, k, columns);
    weight_form plain = {floats, .packing = {(int)lowered, LARGEST_GROUP}};
    if (encoded->is_float16 && lowered == OPERANDS_float32 && columns > 0)
        plain.packing.operands = OPERANDS_float16;
    weight_form form = {encoded->integers, encoded->scales, plain.packing};
    if (!encoded->integers ||
        (encoded->block ? !take_blocks(call->graph, encoded, column_axis, &form)
                        : encoded->axis >= 0 && encoded->axis != column_axis))
        return plain;
    if (!encoded->block)
        form.scales = emit_reshape(call->graph, form.scales, LIST_OF(-1));
    if (has_quantization(call->node) && encoded->bits == 8 && !encoded->block) {
        form.packing.operands =
            fits_signed_bytes(&encoded->integers->tensor) ? OPERANDS_int8 : OPERANDS_uint8;
        return form;
    }
    if (encoded->allows_int16 || lowered != OPERANDS_float32)
        form.packing.operands =
            encoded->bits == 4 ? OPERANDS_blocks4_int16 : OPERANDS_blocks8_int16;
    else
        form.packing.operands = encoded->bits == 4 ? OPERANDS_blocks4 : OPERANDS_blocks8;
    return columns > 0 ? form : plain;
}

struct value *emit_column_scales(struct graph *graph, const weight_form *form, int64_t columns) {
    if (!form->scales || form->scales->tensor.rank == 2)
        return form->scales;
    int64_t count = form->scales->tensor.shape[0];
    return emit_reshape(graph, emit_expand(graph, form->scales, LIST_OF(columns / count, count)),
                        LIST_OF(columns));
}

struct value *call_quantization(const struct onnx_call *call) {
    return call->node->has_given_bytes ? call->inputs[call->node->input_count - 1] : NULL;
}
