/* In grouped-query attention, several heads of queries share one of keys and values. Exporters
 * repeat those, which copies a decoder's whole cache in every step. Here they broadcast instead. */
#include "graph/passes/expressions.h"

/* For [..., H * G, L, D] that is made by expanding [..., H, 1, L, D]: the node that expands. */
static const struct node *repeated_heads(const struct value *value) {
    const struct node *merge = producer(value, OP_reshape);
    const struct node *expand = merge ? producer(merge->inputs[0], OP_expand) : NULL;
    if (!expand || !keeps_last_axes(merge) || value->tensor.rank < 3)
        return NULL;
    td_tensor shared = expand->results[0]->tensor;
    int group = value->tensor.rank - 2;
    if (shared.rank != value->tensor.rank + 1)
        return NULL;
    for (int axis = 0; axis < group - 1; axis++) {
        if (shared.shape[axis] != value->tensor.shape[axis])
            return NULL;
    }
    shared.shape[group] = 1;
    return td_same_shape(&shared, &expand->inputs[0]->tensor) ? expand : NULL;
}

/* Splits the axis of the heads as `like` has it, or into two of length 1 if it broadcasts. */
static struct value *with_groups(struct graph *graph, struct value *x, const td_tensor *like) {
    if (!x || x->tensor.rank < 3)
        return x;
    integers shape = lengths_of(&x->tensor);
    int64_t *heads = &shape.items[shape.count++ - 3];
    heads[3] = heads[2];
    heads[2] = heads[1];
    heads[1] = heads[0] == 1 ? 1 : like->shape[like->rank - 3];
    heads[0] = heads[0] == 1 ? 1 : like->shape[like->rank - 4];
    return emit_reshape(graph, x, shape);
}

void shared_heads_pass(struct graph *graph, struct node *node) {
    if (!node_is(node, OP_attention) || !node->origin.relaxed_order)
        return;
    const struct node *key = repeated_heads(node_input(node, "key"));
    const struct node *value = repeated_heads(node_input(node, "value"));
    const td_tensor *result = &node->results[0]->tensor;
    if (!key || !value || key->results[0]->tensor.rank != result->rank + 1)
        return;
    const td_tensor *like = &key->results[0]->tensor, *other = &value->results[0]->tensor;
    int group = like->rank - 3;
    if (other->rank != like->rank || other->shape[group] != like->shape[group] ||
        other->shape[group - 1] != like->shape[group - 1] || like->shape[group] == 1)
        return;
    struct value *grouped =
        amend_node(graph, node,
                   ARGS(WITH_VALUE("key", key->inputs[0]), WITH_VALUE("value", value->inputs[0]),
                        WITH_VALUE("query", with_groups(graph, node_input(node, "query"), like)),
                        WITH_VALUE("mask", with_groups(graph, node_input(node, "mask"), like)),
                        WITH_VALUE("fill", with_groups(graph, node_input(node, "fill"), like))));
    if (grouped && td_tensor_count(&grouped->tensor) == td_tensor_count(result))
        replace_value(graph, node->results[0], emit_reshape(graph, grouped, lengths_of(result)));
}
