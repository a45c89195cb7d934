/* An operand that varies along one axis at most, such as a bias, followed back through views. */
#pragma once

#include "graph/passes/pass.h"

/* Index i of `axis` meets element i / repeat % count of the source. A scalar has an axis of -1. */
struct channel_vector {
    struct value *source;
    int axis;
    int64_t count, repeat;
    bool fixes_lengths; /* it follows from products of lengths, so it holds for these lengths alone
                         */
};

/* For an operand that broadcasts to `result`. False if it varies along several axes. */
bool read_channel_vector(struct value *operand, const td_tensor *result,
                         struct channel_vector *vector);

/* Makes it refer to the input of a permute or a reshape, in place of its result. False if it varies
 * along several axes there. */
bool move_before_view(struct channel_vector *vector, const struct node *node);

/* A tensor with one element for each of `channels`, or NULL if that would take a copy at run time.
 */
struct value *channel_values(struct graph *graph, const struct channel_vector *vector,
                             int64_t channels);
