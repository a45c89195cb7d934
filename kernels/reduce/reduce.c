/* The operators that reduce a tensor over some of its axes. */
#include "kernels/geometry/axes.h"
#include "kernels/reduce/reduction.h"

struct reduce {
    struct reduction reduction;
    td_tensor x;
    integers axes;
    bool keepdims;
};

static const arg_spec reduce_args[] = {
    TENSOR_ARG(struct reduce, x, "the values", .strided = true),
    ARG(struct reduce, axes, ARG_LIST, "the axes to reduce; all, if there are none", OPTIONAL,
        .least = ANY_INTEGER),
    ARG(struct reduce, keepdims, ARG_BOOL, "keeps the reduced axes, with a length of 1"),
};

static bool plan_reduce(struct reduce *op, op_plan *plan, reducer kind, finish_function *finish,
                        td_error *error) {
    axis_set reduced = op->axes.count ? 0 : (1U << op->x.rank) - 1;
    for (int i = 0; i < op->axes.count; i++) {
        int64_t axis = op->axes.items[i];
        if (!resolve_axis("axes", &op->x, &axis, error))
            return false;
        if (reduced >> axis & 1)
            return td_fail(error, TD_INVALID_ARGUMENT, "axes: %" PRId64 " is given twice", axis);
        reduced |= 1U << axis;
    }
    plan_reduced_shape(plan, reduced, op->keepdims);
    plan_reduction(FIRST_MEMBER(op, reduction), plan, reduced, kind, finish);
    plan_reduced_layout(plan, reduced, op->keepdims);
    return true;
}

#define DEFINE_REDUCTION(name, kind, finish, summary)                      \
    static bool plan_##name(void *state, op_plan *plan, td_error *error) { \
        return plan_reduce(state, plan, kind, finish, error);              \
    }                                                                      \
    DEFINE_OPERATOR(name, struct reduce, reduce_args, plan_##name, summary)

DEFINE_REDUCTION(amax, REDUCE_MAX, copy_totals, "The largest value over some axes, or any NaN.");
DEFINE_REDUCTION(amin, REDUCE_MIN, copy_totals, "The smallest value over some axes, or any NaN.");

#ifndef ELEMENT_IS_BOOL8

DEFINE_REDUCTION(sum, REDUCE_SUM, copy_totals, "The sum over some axes.");
DEFINE_REDUCTION(mean, REDUCE_SUM, divide_totals, "The mean over some axes.");
DEFINE_REDUCTION(prod, REDUCE_PRODUCT, copy_totals, "The product over some axes.");
DEFINE_REDUCTION(l1_norm, REDUCE_SUM_ABS, copy_totals, "The sum of |x| over some axes.");
DEFINE_REDUCTION(l2_norm, REDUCE_SUM_SQUARES, root_totals,
                 "The square root of the sum of squares over some axes.");
DEFINE_REDUCTION(sum_squares, REDUCE_SUM_SQUARES, copy_totals,
                 "The sum of squares over some axes.");

#endif
