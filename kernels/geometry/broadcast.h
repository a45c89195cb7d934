/* How tensors of different shapes line up. */
#pragma once

#include "kernels/geometry/iterator.h"
#include "kernels/plan.h"

/* Gives the result the shape that the arguments `a` and `b` broadcast to, as in NumPy. */
bool plan_broadcast(plan *job, const td_tensor *a, const td_tensor *b, td_error *error);

/* The shape in which `bias` broadcasts to `x`, by the rules of bias_add. `name` is the argument
 * that a refusal blames. */
bool align_bias(const char *name, const td_tensor *bias, const td_tensor *x, td_tensor *aligned,
                td_error *error);

/* A walk over `result`, with two operands that broadcast to it. */
walk broadcast_walk(const td_tensor *result, const td_tensor *a, const td_tensor *b);
