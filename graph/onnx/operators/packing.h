/* How a product's constant weight is packed: as small as it is in the file, or as `precision` lets
 * it be. */
#pragma once

#include "graph/onnx/operators/operator.h"

enum { LEAST_GROUP = 16, LARGEST_GROUP = 512 };

static inline bool has_quantization(const struct onnx_node *node) {
    return takes_quantization(node->op) && node->inputs[node->input_count - 1];
}

/* For `prepare`. If a deferred node gives input 1, this computes its floats and sets
 * call->encoded. */
void call_decode_weight(struct onnx_call *call);

/* See call_pack for the last two arguments. */
weight_form choose_weight_form(struct onnx_call *call, int64_t columns, int column_axis);

/* The form's scales for a weight whose columns come over again until there are `columns`. */
struct value *emit_column_scales(struct graph *graph, const weight_form *form, int64_t columns);

#define WITH_PACKING(packing)                                  \
    WITH_TEXT("operands", operands_names[(packing).operands]), \
        WITH_INTEGER("group", (packing).group)

/* The node's QUANTIZATION, if its packed weight takes one. */
struct value *call_quantization(const struct onnx_call *call);
