/* Rewrites concats so that more of their inputs can be written in place.
 *
 * A value lies in one concat at most, and a view lies in its source. So neighbouring slices of one
 * tensor become one input, and inputs that an earlier concat has joined become its result. */
#include "graph/passes/expressions.h"

#include <string.h>

/* It keeps the pass linear in the size of the graph. */
enum { MOST_INPUTS = 64 };

struct value_list {
    struct value *items[MOST_INPUTS];
    size_t count;
};

static bool list_inputs(const struct node *node, struct value_list *list) {
    list->count = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && list->count == MOST_INPUTS)
            return false;
        if (node->inputs[i])
            list->items[list->count++] = node->inputs[i];
    }
    return list->count > 0;
}

static void replace_run(struct value_list *list, size_t first, size_t count, struct value *value) {
    list->items[first] = value;
    memmove(&list->items[first + 1], &list->items[first + count],
            (list->count - first - count) * sizeof(struct value *));
    list->count -= count - 1;
}

/* NULL unless it is a slice of that axis, with a step of 1. */
static const struct node *slice_along(const struct value *value, int axis) {
    const struct node *slice = producer(value, OP_slice);
    return slice && node_axis(slice, "axis") == axis && node_number(slice, "step") == 1 ? slice
                                                                                        : NULL;
}

/* Replaces the slices from `first` on by their source, if they are all of it, in order. */
static void rejoin_slices(struct value_list *list, size_t first, int axis) {
    struct value *source = NULL;
    int64_t covered = 0;
    for (size_t i = first; i < list->count; i++) {
        const struct node *slice = slice_along(list->items[i], axis);
        if (!slice || (source && slice->inputs[0] != source) ||
            node_number(slice, "start") != (double)covered)
            return;
        source = slice->inputs[0];
        covered += list->items[i]->tensor.shape[axis];
        if (covered == source->tensor.shape[axis]) {
            replace_run(list, first, i + 1 - first, source);
            return;
        }
    }
}

/* Replaces the first inputs by the earlier concat that joins just those, if there is one. */
static bool reuse_prefix(struct value_list *list, const struct node *node) {
    const struct node *earlier = list->items[0]->first_concat;
    struct value_list prefix;
    if (!earlier || !node_is_used(earlier) || earlier->concat_axis != node->concat_axis ||
        earlier->origin.step != node->origin.step || !list_inputs(earlier, &prefix) ||
        prefix.count < 2 || prefix.count >= list->count ||
        memcmp(prefix.items, list->items, prefix.count * sizeof(struct value *)) != 0)
        return false;
    replace_run(list, 0, prefix.count, earlier->results[0]);
    return true;
}

void concats_pass(struct graph *graph, struct node *node) {
    struct value_list list = {0};
    if (node->concat_axis < 0 || !node->origin.relaxed_order || !list_inputs(node, &list))
        return;
    size_t given = list.count;
    for (size_t first = 0; first < list.count; first++)
        rejoin_slices(&list, first, node->concat_axis);
    while (reuse_prefix(&list, node))
        continue;
    struct value *result = node->results[0];
    if (list.count == 1) {
        replace_value(graph, result, list.items[0]);
        return;
    }
    if (list.count < given) {
        result = emit_concat(graph, list.items, list.count, node->concat_axis);
        replace_value(graph, node->results[0], result);
    }
    if (result && !list.items[0]->first_concat)
        list.items[0]->first_concat = result->node;
}
