/* Shows each convolution and matrix product the quantised operands behind its inputs.
 *
 * The node that decodes its weight is deferred: it is not folded into floats, so that `prepare` can
 * pack the integers or the halves. If its first input is dequantised bytes, the product gets their
 * scale and zero point as its QUANTIZATION. */
#include "graph/onnx/operators/quantize.h"
#include "graph/onnx/operators/table.h"
#include "graph/onnx/stages.h"

/* The DequantizeLinear that gives a symbol, if any. */
static const struct onnx_node *dequantizer_of(const struct symbol *symbol) {
    const struct onnx_node *node = symbol->producer;
    return node && node->op->kernel == OP_dequantize ? node : NULL;
}

/* Lets a Transpose or a Gather move the integers of a constant, so that those stay integers. */
static void move_integers(struct rewriter *rewriter, struct onnx_node *node) {
    const struct onnx_node *decoder = dequantizer_of(node->inputs[0]);
    if (!decoder || decoder->inputs[0]->from_elements || !decoder->inputs[1]->constant)
        return;
    const onnx_attribute *axis = onnx_attribute_find(decoder, "axis");
    const onnx_attribute *order = onnx_attribute_find(node, "perm");
    const td_tensor *scale = &decoder->inputs[1]->tensor;
    bool swaps = node->op->kernel == OP_permute && scale->rank == 1 &&
                 !onnx_attribute_find(decoder, "block_size") && order && order->count == 2 &&
                 *(const int64_t *)order->items == 1;
    const struct symbol *zero = decoder->inputs[2];
    bool is_per_tensor = td_tensor_count(scale) == 1 &&
                         (!zero || (zero->constant && td_tensor_count(&zero->tensor) == 1));
    if (!(is_per_tensor || swaps) || decoder->outputs[0]->tensor.dtype != TD_FLOAT32)
        return;
    struct symbol *inputs[] = {decoder->inputs[0], node->input_count > 1 ? node->inputs[1] : NULL};
    struct symbol *moved =
        rewrite_add(rewriter, node->op, (symbol_list){inputs, role_count(node->op->inputs)},
                    attributes_of(node));
    node->outputs[0]->alias = add_dequantize(rewriter, moved, decoder->inputs[1],
                                             decoder->inputs[2], (axis ? axis->integer : 1) ^ 1);
}

static struct symbol *static_quantization(struct rewriter *rewriter, const struct onnx_node *x) {
    td_dtype dtype = x->inputs[0]->tensor.dtype;
    float numbers[2] = {0, 0};
    if ((dtype != TD_UINT8 && dtype != TD_INT8) || !symbol_number(x->inputs[1], &numbers[0]) ||
        !is_usual_scale(numbers[0]) || (x->inputs[2] && !symbol_number(x->inputs[2], &numbers[1])))
        return NULL;
    numbers[1] += dtype == TD_INT8 ? -INT8_MIN : 0;
    return rewrite_constant(rewriter, numbers, 2);
}

static void show_operands(struct rewriter *rewriter, struct onnx_node *node) {
    struct onnx_node *decoder = node->inputs[1]->producer;
    if (!decoder || !decoder->op->decode || node->inputs[1]->from_elements)
        return;
    decoder->is_deferred = decoder->op->kernel != OP_cast || decoder->dtype == TD_FLOAT16;
    const struct onnx_node *x = dequantizer_of(node->inputs[0]);
    if (!x || decoder->op->kernel == OP_cast)
        return;
    struct symbol **quantization = &node->inputs[node->input_count - 1];
    const struct onnx_node *dynamic = symbol_producer(x->inputs[0], onnx_dynamic_quantize);
    if (dynamic && x->inputs[2] && x->inputs[1] == dynamic->outputs[1] &&
        x->inputs[2] == dynamic->outputs[2]) {
        node->inputs[0] = dynamic->inputs[0];
        node->rounds_input = true;
        *quantization =
            rewrite_add(rewriter, onnx_find_quantization, SYMBOLS(node->inputs[0]), NO_ATTRIBUTES);
    } else {
        *quantization = static_quantization(rewriter, x);
    }
}

bool onnx_find_products(struct loader *loader) {
    struct rewriter rewriter = {loader};
    for (struct onnx_node *node; (node = rewrite_next(&rewriter));) {
        if (node->op == onnx_dynamic_quantize)
            loader->model->description.ranges_span_batch = true;
        else if (node->op->moves &&
                 (node->op->kernel == OP_permute || node->op->kernel == OP_gather))
            move_integers(&rewriter, node);
        else if (takes_quantization(node->op))
            show_operands(&rewriter, node);
    }
    return rewrite_finish(&rewriter);
}
