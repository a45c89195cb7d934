/* Runs an elementwise loop over strided, broadcast tensors.
 *
 * The result takes the layout of its inputs, and is written in memory order. Axes that act as one
 * are merged, so dense tensors are one long row whatever their layout. The loop is given blocks
 * (block.h). An input that a block cannot describe is first copied into the thread's scratch. */
#pragma once

#include "kernels/elementwise/block.h"
#include "kernels/geometry/iterator.h"
#include "kernels/op_plan.h"

/* The merged axes. The iterator's operand 0 is the result, and the inputs follow. */
struct traversal {
    struct iterator iterator;
    bool dense[ITERATOR_OPERANDS]; /* the operand's elements are consecutive in this order */
    /* If all other operands stay in place along some outer axis: the elements inside that axis, and
     * the elements including it. Otherwise 0. */
    int64_t period, periodic_elements;
};

/* The FIRST_MEMBER of an operator's state. */
struct elementwise {
    double alpha, beta; /* for the loop; the operator sets them, and plan_elementwise the rest */
    block_function *loop;
    int lanes, operands, rank;
    bool expands_repeats;
    int64_t element_bytes[ITERATOR_OPERANDS];
    int64_t count, grain;
    /* The result's axes before merging, from the innermost on, and the number of each. */
    iterator_axis axes[TD_MAX_RANK];
    int axis_numbers[TD_MAX_RANK];
    struct traversal traversal; /* for a dense result */
};

typedef struct {
    compiled_loop loop;
    int lanes; /* of the loop's vectors */
    /* The tensor arguments in the state, which lets row-major ones be fused plane by plane. */
    const td_tensor *tensors[MAX_TILE_SOURCES];
    bool expands_repeats; /* the loop does not take an input that `repeats` */
    /* If set, the last input is read as if it had this shape, and is row-major. */
    const td_tensor *last_shape;
} elementwise_spec;

/* Comes after the result's shape and dtype. Every input of the plan broadcasts to that shape. */
void plan_elementwise(op_plan *plan, struct elementwise *elementwise, elementwise_spec spec);
