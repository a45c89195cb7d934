/* A squeeze-and-excitation block multiplies each channel of an image by a gate. This moves that
 * into the 1x1 convolution that follows, which saves a pass over memory and changes no bit. */
#include "graph/passes/pass.h"

void gates_pass(struct graph *graph, struct node *node) {
    const struct node *product =
        node_is(node, OP_conv_nhwc) ? sole_producer(node->inputs[0], OP_mul) : NULL;
    if (!product)
        return;
    /* The convolution refuses a gate of another shape, and a window that does not suit one. */
    struct value *fresh = NULL;
    for (int side = 0; side < 2 && !fresh; side++) {
        struct value *x = product->inputs[side], *gate = product->inputs[!side];
        if (td_same_shape(&x->tensor, &product->results[0]->tensor))
            fresh = amend_node(graph, node, ARGS(WITH_VALUE("x", x), WITH_VALUE("gate", gate)));
    }
    replace_value(graph, node->results[0], fresh);
}
