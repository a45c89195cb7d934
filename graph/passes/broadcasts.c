/* Shrinks a constant operand along the axes on which it repeats, and lets it broadcast instead.
 *
 * A model may expand a constant to the shape of its input. For one sample that
 * is still a bias, which the epilogue pass merges with others. It must be one in a batch too, or a
 * sample's bits would depend on the size of its batch. */
#include "graph/node.h"
#include "graph/passes/pass.h"

#include <string.h>

static bool repeats_along(struct value *x, int axis) {
    const td_tensor *tensor = &x->tensor;
    size_t slice =
        (size_t)td_axes_count(tensor, axis + 1, tensor->rank) * td_dtype_size(tensor->dtype);
    size_t block = slice * (size_t)tensor->shape[axis];
    const char *bytes = read_constant(x);
    for (size_t at = 0, end = td_tensor_bytes(tensor); at < end; at += block) {
        if (memcmp(bytes + at, bytes + at + slice, block - slice) != 0)
            return false;
    }
    return true;
}

static struct value *without_repeats(struct graph *graph, struct value *x) {
    /* An expansion that was too large to fold is still a node. */
    const struct node *expand = producer(x, OP_expand);
    if (expand && expand->inputs[0]->constant)
        x = expand->inputs[0];
    for (int axis = 0; x && x->constant && axis < x->tensor.rank; axis++) {
        if (x->tensor.shape[axis] > 1 && repeats_along(x, axis))
            x = emit_slice(graph, x, axis, 0, 1, 1);
    }
    return x;
}

void broadcasts_pass(struct graph *graph, struct node *node) {
    if (!node_has_trait(node, ELEMENTWISE) || node->input_count != 2 ||
        !node->origin.batch_invariant)
        return;
    for (int side = 0; side < 2; side++) {
        if (!td_same_shape(&node->inputs[!side]->tensor, &node->results[0]->tensor))
            continue;
        struct value *operand = without_repeats(graph, node->inputs[side]);
        if (operand && operand != node->inputs[side]) {
            replace_value(
                graph, node->results[0],
                amend_node(graph, node,
                           ARGS(WITH_VALUE(input_spec(node->op, (size_t)side)->name, operand))));
            return;
        }
    }
}
