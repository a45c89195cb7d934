/* Bytes that are made only to become floats again are an activation, which an epilogue or a chain
 * can apply. */
#include "graph/passes/quantization.h"

void fake_quantize_pass(struct graph *graph, struct node *node) {
    const struct node *quantize =
        node_is(node, OP_dequantize) ? sole_producer(node->inputs[0], OP_quantize) : NULL;
    if (quantize &&
        has_scale_and_zero(quantize, node_number(node, "scale"), node_number(node, "zero_point")))
        replace_value(
            graph, node->results[0],
            emit_op(graph, OP_fake_quantize,
                    ARGS(WITH_VALUE("x", quantize->inputs[0]), node_argument(node, "scale"),
                         node_argument(node, "zero_point"))));
}
