#include "graph/passes/channel_vector.h"

#include "graph/passes/expressions.h"

#include <string.h>

bool read_channel_vector(struct value *operand, const td_tensor *result,
                         struct channel_vector *vector) {
    *vector = (struct channel_vector){operand, -1, td_tensor_count(&operand->tensor), 1};
    for (int axis = 0; axis < operand->tensor.rank; axis++) {
        if (operand->tensor.shape[axis] == 1)
            continue;
        if (vector->axis >= 0)
            return false;
        vector->axis = axis + result->rank - operand->tensor.rank;
    }
    return true;
}

/* Whether the vector meets this axis of a reshape's input in the same way for other lengths too:
 * it is as long as its own axis, and both have the same axes behind them, or the same in front. */
static bool holds_for_any_lengths(const struct channel_vector *vector, const td_tensor *after,
                                  const td_tensor *before, int axis) {
    if (vector->count != after->shape[vector->axis])
        return false;
    int behind = after->rank - 1 - vector->axis;
    if (behind == before->rank - 1 - axis &&
        memcmp(after->shape + vector->axis + 1, before->shape + axis + 1,
               (size_t)behind * sizeof(int64_t)) == 0)
        return true;
    return axis == vector->axis &&
           memcmp(after->shape, before->shape, (size_t)axis * sizeof(int64_t)) == 0;
}

bool move_before_view(struct channel_vector *vector, const struct node *node) {
    if (vector->axis < 0)
        return true;
    if (node_is(node, OP_permute)) {
        vector->axis = (int)permutation_of(node).items[vector->axis];
        return true;
    }
    /* In row-major order, the source's element changes every `run` elements. */
    const td_tensor *after = &node->results[0]->tensor, *before = &node->inputs[0]->tensor;
    int64_t run = vector->repeat * td_axes_count(after, vector->axis + 1, after->rank);
    for (int axis = 0; axis < before->rank; axis++) {
        int64_t inner = td_axes_count(before, axis + 1, before->rank);
        if (run % inner == 0 && inner * before->shape[axis] % (run * vector->count) == 0) {
            vector->fixes_lengths |= !holds_for_any_lengths(vector, after, before, axis);
            vector->axis = axis;
            vector->repeat = run / inner;
            return true;
        }
    }
    return false;
}

struct value *channel_values(struct graph *graph, const struct channel_vector *vector,
                             int64_t channels) {
    enum { MOST_SPREAD = 1 << 18 };
    struct value *source = vector->source;
    td_tensor shape = {source->tensor.dtype, 1, {channels}};
    if (vector->fixes_lengths)
        graph->import = NULL; /* so the graph leaves no template */
    if (vector->count == channels)
        return emit_reshape(graph, source, LIST_OF(channels));
    struct value *spread =
        source->constant && channels <= MOST_SPREAD ? graph_literal(graph, &shape) : NULL;
    size_t size = td_dtype_size(shape.dtype);
    for (int64_t i = 0; spread && i < channels; i++)
        memcpy((char *)spread->tensor.data + (size_t)i * size,
               (const char *)read_constant(source) +
                   (size_t)(i / vector->repeat % vector->count) * size,
               size);
    return spread;
}
