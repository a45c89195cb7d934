/* The softmax of lines of logits, on which cross_entropy and its gradient are built too.
 *
 * Lines are taken a block at a time. Those too long for a block are first summarized, each as its
 * maximum and the sum of exp(x - maximum): parts of a line, then parts of those, until one is
 * left. */
#pragma once

#include "kernels/geometry/axes.h"
#include "kernels/op_plan.h"
#include "kernels/simd/variant.h"

/* The whole state of such an operator, or its first field. */
typedef struct {
    td_tensor x;
    td_tensor labels; /* none, for a softmax */
    int64_t axis;
    axis_view shape;
    axis_view block;         /* of whole lines, or of parts of them if there are summaries */
    axis_view result_block;  /* what an item of the last phase writes */
    bool turned;             /* blocks are transposed, as their last axis would not fill a vector */
    int first_phase, levels; /* of summaries, which take a phase each */
} logits;

/* Checks the arguments of a loss, whose lines are the rows of x. */
bool check_labelled(logits *op, td_error *error) PER_VARIANT(check_labelled);

/* Plans the softmax along `axis`, or with labels the gradient of the mean loss. */
void plan_normalizing(op_plan *plan, logits *op) PER_VARIANT(plan_normalizing);

/* Plans what sum_losses needs. That takes the first job->workspace_bytes of the workspace. */
void plan_summaries(op_plan *plan, logits *op) PER_VARIANT(plan_summaries);

/* Sets the task's error on meeting a bad label. */
double sum_losses(const logits *op, const struct work *work, range rows) PER_VARIANT(sum_losses);
