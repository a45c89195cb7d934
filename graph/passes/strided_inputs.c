/* A model's inputs are made row-major, so that its bits do not depend on the caller's strides. The
 * bits of an NHWC convolution never do, so it may read an input where it lies. */
#include "graph/passes/pass.h"

void strided_inputs_pass(struct graph *graph, struct node *node) {
    const struct node *copy =
        node_is(node, OP_conv_nhwc) ? producer(node->inputs[0], OP_contiguous) : NULL;
    if (copy)
        replace_value(graph, node->results[0],
                      amend_node(graph, node, ARGS(WITH_VALUE("x", copy->inputs[0]))));
}
