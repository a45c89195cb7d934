/* Computes once what a model's nodes compute several times, such as an attention mask that each
 * layer prepares anew. A node's twin is looked for among the earlier readers of its first input
 * that is no constant. */
#include "graph/node.h"
#include "graph/passes/pass.h"

#include <string.h>

/* Both keep the pass linear in the size of the graph. */
enum { READERS_COMPARED = 16, LARGEST_COMPARED_BYTES = 256 };

static bool same_value(const struct value *a, const struct value *b) {
    if (a == b || !a || !b || !a->constant || !b->constant)
        return a == b;
    size_t bytes = td_tensor_bytes(&a->tensor);
    return a->tensor.dtype == b->tensor.dtype && td_same_shape(&a->tensor, &b->tensor) &&
           (a->tensor.data == b->tensor.data ||
            (bytes <= LARGEST_COMPARED_BYTES &&
             memcmp(a->tensor.data, b->tensor.data, bytes) == 0));
}

/* A twin may have been removed since, and is then not used. */
static bool is_twin(const struct node *earlier, const struct node *node) {
    if (earlier->op != node->op || earlier->input_count != node->input_count ||
        earlier->origin.step != node->origin.step || !node_is_used(earlier))
        return false;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!same_value(earlier->inputs[i], node->inputs[i]))
            return false;
    }
    return same_attributes(node->op, earlier->attributes, node->attributes);
}

/* A template keeps the equal constants of a model equal. One that a lowering has made stays as it
 * is, and so must its twin. */
static void note_equal(struct value *a, struct value *b) {
    if (a != b && !(a->has_symbol && b->has_symbol)) {
        read_constant(a);
        read_constant(b);
    }
}

static struct value *first_variable(const struct node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !node->inputs[i]->constant)
            return node->inputs[i];
    }
    return NULL;
}

void common_subexpressions_pass(struct graph *graph, struct node *node) {
    struct value *input = first_variable(node);
    if (!input || !node->origin.relaxed_order || node->result_count > 1)
        return;
    const struct node *earlier = input->last_reader;
    for (int i = 0; earlier && i < READERS_COMPARED; i++, earlier = earlier->earlier_reader) {
        if (is_twin(earlier, node)) {
            for (size_t k = 0; k < node->input_count; k++)
                note_equal(earlier->inputs[k], node->inputs[k]);
            replace_value(graph, node->results[0], earlier->results[0]);
            return;
        }
    }
    node->earlier_reader = input->last_reader;
    input->last_reader = node;
}
