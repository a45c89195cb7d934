/* How a reduction reads its first input where it lies, and lays out its result to match.
 *
 * Within a model, the axes are taken in the order of their strides. Elsewhere they are taken in
 * row-major order, so that no bit of a result depends on the strides. */
#pragma once

#include "kernels/geometry/iterator.h"
#include "kernels/op_plan.h"

/* Bit i stands for axis i. */
typedef unsigned axis_set;

/* Lists the input's axes from the outermost to the innermost. */
void input_axis_order(const op_plan *plan, int order[TD_MAX_RANK]);

/* Gives the result the input's shape without the reduced axes, or with those at a length of 1. */
void plan_reduced_shape(op_plan *plan, axis_set reduced, bool keepdims);

/* Makes that result dense, with its axes in the input's order. */
void plan_reduced_layout(op_plan *plan, axis_set reduced, bool keepdims);

/* The input as [outer][length][inner]. A line runs along the middle axis, and `inner` is
 * contiguous. If `inner` is 1, the lines are contiguous rows; otherwise they are columns. */
struct lines {
    struct iterator outer; /* operand 0 is the input */
    int64_t outer_count, length, inner;
    int64_t stride; /* along a line */
};

/* The lines along the axes from `first` up to `last`, taken as one. The input is not empty. False
 * if its strides do not allow that. */
bool find_lines(const op_plan *plan, int first, int last, struct lines *lines);

/* The same, but it asks for a row-major copy where they do not. */
struct lines plan_lines(op_plan *plan, int first, int last);

/* Where the next `count` rows start. It moves `at` past them. */
static inline void next_row_offsets(const struct lines *lines, iterator_position *at, int64_t count,
                                    int64_t *offsets) {
    const iterator_axis *axis = &lines->outer.axes[0];
    for (int64_t done = 0, run; done < count; done += run) {
        run = smaller(count - done, axis->length - at->index[0]);
        for (int64_t i = 0; i < run; i++)
            offsets[done + i] = at->offsets[0] + i * axis->strides[0];
        iterator_advance(&lines->outer, at, 0, run);
    }
}
