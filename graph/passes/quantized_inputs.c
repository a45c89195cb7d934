/* A product with a `quantization` rounds its input to bytes by itself. So it needs no `dequantize`
 * before it, and reads the bytes, or else the floats that they were made of. */
#include "graph/passes/quantization.h"

enum { FIRST_LAYER_CHANNELS = 4 };

static bool reads_each_pixel_once(const struct node *conv) {
    attribute kernel = node_attribute(conv, "kernel");
    return kernel.kind == ATTRIBUTE_LIST && kernel.list.items[0] * kernel.list.items[1] == 1;
}

/* Whether a step that quantises would be all that the bytes bring. */
static bool prefers_floats(const struct node *conv, const struct node *quantize) {
    const struct node *before = producer(quantize->inputs[0], OP_conv_nhwc);
    if (conv->inputs[0]->tensor.shape[1] <= FIRST_LAYER_CHANNELS)
        return true;
    return reads_each_pixel_once(conv) && quantize->results[0]->uses == 1 &&
           conv->inputs[0]->uses == 1 && !(before && node_has(before, "quantization"));
}

void quantized_inputs_pass(struct graph *graph, struct node *node) {
    bool is_conv = node_is(node, OP_conv_nhwc);
    const struct node *dequantize =
        is_conv || node_is(node, OP_linear) ? producer(node->inputs[0], OP_dequantize) : NULL;
    struct value *given = dequantize ? node_input(node, "quantization") : NULL;
    const float *numbers = read_constant(given);
    if (!numbers || !has_scale_and_zero(dequantize, numbers[0], numbers[1]))
        return;
    struct value *x = dequantize->inputs[0];
    const struct node *quantize = producer(x, OP_quantize);
    if (quantize && has_scale_and_zero(quantize, numbers[0], numbers[1]) &&
        (!is_conv || prefers_floats(node, quantize)))
        x = quantize->inputs[0];
    /* An operator that takes no bytes refuses them. */
    replace_value(graph, node->results[0], amend_node(graph, node, ARGS(WITH_VALUE("x", x))));
}
