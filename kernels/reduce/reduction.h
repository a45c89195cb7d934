/* Reduces input 0 over any set of its axes, reading it in long runs whichever those are.
 *
 * The input is taken as [outer][K][columns][row], though `outer` and K may each be several axes,
 * and interleaved. K and `row` are reduced, and either may be 1. K is reduced with vectors
 * across the rest, and pairwise in blocks, so that the error of a sum does not grow with it. */
#pragma once

#include "kernels/partition/split_k.h"
#include "kernels/reduce/accumulate.h"
#include "kernels/reduce/layout.h"

/* Consecutive elements of the result, from number `offset` on. `output` may be `totals`. */
struct reduced_run {
    element *output;
    const element *totals;
    int64_t offset, count;
    const void *const *inputs;
};

/* Turns totals into results. It touches nothing past the end of either. */
typedef void finish_function(const void *state, const struct reduced_run *run);

/* The totals are the results, but for the bits of NaN and true. */
void copy_totals(const void *state, const struct reduced_run *run) PER_VARIANT(copy_totals);

/* Means of sums, and square roots of sums of squares. Their totals need not fit in an element. */
void divide_totals(const void *state, const struct reduced_run *run) PER_VARIANT(divide_totals);
void root_totals(const void *state, const struct reduced_run *run) PER_VARIANT(root_totals);

/* The FIRST_MEMBER of an operator's state. */
struct reduction {
    struct split_k split_k;
    reducer kind;
    finish_function *finish;
    struct iterator outer, k;
    int64_t columns, column_stride, row;
    bool rows_first; /* each step of K has its rows reduced, rather than their totals at the end */
    /* Where a step of K is narrower than a few vectors, 2^widening steps are read as one. */
    int widening;
    int64_t set_size; /* the elements behind each output */
};

/* Comes after the result's shape. The result is written in the order of input_axis_order. */
void plan_reduction(struct reduction *reduction, op_plan *plan, axis_set reduced, reducer kind,
                    finish_function *finish) PER_VARIANT(plan_reduction);
