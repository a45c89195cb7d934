/* Has an integer convolution store the bytes that a `quantize` would make of its result. */
#include "graph/passes/pass.h"

void quantized_outputs_pass(struct graph *graph, struct node *node) {
    struct value *x = node_is(node, OP_quantize) ? node->inputs[0] : NULL;
    const struct node *conv = sole_producer(x, OP_conv_nhwc);
    conv = conv ? conv : sole_producer(x, OP_inverted_residual);
    if (conv) /* One that computes in floats refuses. */
        replace_value(
            graph, node->results[0],
            amend_node(graph, conv,
                       ARGS(WITH_NUMBER("output_scale", node_number(node, "scale")),
                            WITH_NUMBER("output_zero_point", node_number(node, "zero_point")))));
}
