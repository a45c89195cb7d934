/* How tensors of different shapes line up. */
#pragma once

#include "kernels/geometry/iterator.h"
#include "kernels/op_plan.h"

/* Gives the result the shape that the arguments `a` and `b` broadcast to, as in NumPy. */
bool plan_broadcast(op_plan *plan, const td_tensor *a, const td_tensor *b, td_error *error);

/* Widens the result's shape, which starts with rank 0, so that the argument called `name`
 * broadcasts to it too. */
bool plan_broadcast_with(op_plan *plan, const char *name, const td_tensor *tensor, td_error *error);

bool broadcasts_to(const td_tensor *small, const td_tensor *large);

/* The shape in which `bias` broadcasts to `x`, by the rules of bias_add. `name` is the argument
 * that a refusal blames. */
bool align_bias(const char *name, const td_tensor *bias, const td_tensor *x, td_tensor *aligned,
                td_error *error);

/* `source` with the shape of `result`, to which it broadcasts. Axes that repeat get a stride of 0.
 */
view broadcast_view(const view *source, const td_tensor *result);
