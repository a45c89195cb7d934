/* Merges views that follow one another, and drops arithmetic that changes nothing. */
#include "graph/passes/expressions.h"

#include <math.h>
#include <string.h>

/* Exporters transpose a stack of matrices by flattening it, permuting, and restoring it. The first
 * reshape may cost a copy, and one permute of the stack does not. */
static struct value *transposed_stack(struct graph *graph, const struct node *node) {
    const struct node *permute = producer(node->inputs[0], OP_permute);
    const struct node *flatten = permute ? producer(permute->inputs[0], OP_reshape) : NULL;
    if (!flatten || !keeps_last_axes(flatten) || !keeps_last_axes(node))
        return NULL;
    integers order = permutation_of(permute), swapped = last_axes_swapped(order.count);
    if (memcmp(order.items, swapped.items, sizeof order.items) != 0)
        return NULL;
    struct value *stack = flatten->inputs[0];
    return emit_reshape(graph, emit_permute(graph, stack, last_axes_swapped(stack->tensor.rank)),
                        lengths_of(&node->results[0]->tensor));
}

static struct value *simplify_reshape(struct graph *graph, const struct node *node) {
    struct value *x = node->inputs[0];
    if (producer(x, OP_reshape))
        return emit_reshape(graph, x->node->inputs[0], lengths_of(&node->results[0]->tensor));
    return td_same_shape(&x->tensor, &node->results[0]->tensor) ? x : transposed_stack(graph, node);
}

static struct value *simplify_permute(struct graph *graph, const struct node *node) {
    const struct node *before = producer(node->inputs[0], OP_permute);
    if (!before)
        return NULL;
    integers first = permutation_of(before), both = permutation_of(node);
    for (int i = 0; i < both.count; i++)
        both.items[i] = first.items[both.items[i]];
    return emit_permute(graph, before->inputs[0], both);
}

static struct value *simplify_arithmetic(const struct node *node) {
    affine form;
    bool changes_nothing =
        read_exact_affine(node, &form) && form.scale == 1 && form.shift == 0 && signbit(form.shift);
    return changes_nothing ? form.x : NULL;
}

void simplify_pass(struct graph *graph, struct node *node) {
    replace_value(graph, node->results[0],
                  node_is(node, OP_reshape)   ? simplify_reshape(graph, node)
                  : node_is(node, OP_permute) ? simplify_permute(graph, node)
                                              : simplify_arithmetic(node));
}
