/* Deciding where each value lies: in a buffer of its own, in its place in a concat, or in a copy
 * for a kernel that needs another layout. */
#pragma once

#include "graph/planner/builder.h"

/* Gives every value of these nodes a placement. Those of inputs and constants are complete. */
bool start_placements(struct plan_builder *builder, struct node *first, struct node *end,
                      struct value *const *outputs, size_t output_count);

/* Places a result that is written with this dense layout. With `takes_row_stride`, its rows (along
 * the axis with a stride of 1) may lie further apart. */
void place_result(struct plan_builder *builder, struct value *value, const view *layout,
                  bool takes_row_stride);

/* Places a concat's result, and copies those inputs that were not written in place. */
void place_concat(struct plan_builder *builder, struct node *node);

/* The value with the strides of `wanted`: where it lies, or else a copy. */
const struct buffer_placement *with_layout(struct plan_builder *builder, struct value *value,
                                           const view *wanted, node_origin origin);
