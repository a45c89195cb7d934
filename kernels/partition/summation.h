/* Plans and runs a result whose cells are sums. An algorithm only computes a portion, which is some
 * terms of a box of cells. The cutting, the streaming and the adding up of parts are here. */
#pragma once

#include "kernels/operator.h"
#include "kernels/partition/boxes.h"

typedef struct {
    box cells;
    range terms;
    element *output; /* the box's first cell */
    extents steps;   /* from a cell of the output to the next, along each axis */
    bool rectify;
    const void *const *inputs;
    const element *packed;
    element *scratch;
} portion;

/* Writes every cell, with bits that do not depend on the box. A bias belongs to term 0. */
typedef void portion_function(const void *state, const portion *part);

/* The first member of the operator's state. */
typedef struct {
    portion_function *run;
    cutting cut;
    int64_t depth;
    bool rectify;
} summation;

/* Comes after the shape, which is not empty, and after the phase that makes a form. */
void plan_summation(summation *sums, op_plan *plan, portion_function *run,
                    const cutting_rules *rules) PER_VARIANT(plan_summation);

/* The last step of every sum. */
ALWAYS_INLINE vec vec_finish(vec sum, bool rectify) {
    return rectify ? vec_relu(vec_plain_nan(sum)) : vec_plain_nan(sum);
}

ALWAYS_INLINE element element_finish(element sum, bool rectify) {
    return vec_finish(vec_splat(sum), rectify)[0];
}
