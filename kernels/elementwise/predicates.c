/* The unary operators that give bools. */
#include "kernels/elementwise/loop.h"
#include "kernels/elementwise/traversal.h"
#include "kernels/operator.h"

typedef struct {
    struct elementwise elementwise;
    td_tensor x;
    bool negative, positive;
} predicate;

#define X_ARG TENSOR_ARG(predicate, x, "the values", .strided = true)

static const arg_spec predicate_args[] = {X_ARG};

static bool plan_predicate(predicate *op, block_function *loop, op_plan *plan, td_error *error) {
    (void)error;
    plan->results[0].dtype = TD_BOOL8;
    plan_same_shape(plan, &op->x);
    plan_elementwise(plan, FIRST_MEMBER(op, elementwise),
                     (elementwise_spec){{loop, 3}, LANES, {&op->x}});
    return true;
}

#ifdef ELEMENT_IS_FLOAT

DEFINE_LOOP(isnan, x, 1, 3, true, ~mask_numbers(x))

static bool plan_isnan(void *state, op_plan *plan, td_error *error) {
    return plan_predicate(state, isnan_block, plan, error);
}

DEFINE_OPERATOR(isnan, predicate, predicate_args, plan_isnan, "Whether each value is NaN.");

static const arg_spec isinf_args[] = {
    X_ARG,
    ARG(predicate, negative, ARG_BOOL, "whether minus infinity counts", .fallback = true),
    ARG(predicate, positive, ARG_BOOL, "whether plus infinity counts", .fallback = true),
};

DEFINE_LOOP(isinf, x, 1, 3, true, (x == alpha) | (x == beta))

/* Nothing equals NaN. */
static bool plan_isinf(void *state, op_plan *plan, td_error *error) {
    predicate *op = state;
    op->elementwise.alpha = op->negative ? -__builtin_inf() : __builtin_nan("");
    op->elementwise.beta = op->positive ? __builtin_inf() : __builtin_nan("");
    return plan_predicate(op, isinf_block, plan, error);
}

DEFINE_OPERATOR(isinf, predicate, isinf_args, plan_isinf, "Whether each value is infinite.");

#elif defined ELEMENT_IS_BOOL8

DEFINE_LOOP(logical_not, x, 1, 3, true, x == 0)

static bool plan_logical_not(void *state, op_plan *plan, td_error *error) {
    return plan_predicate(state, logical_not_block, plan, error);
}

DEFINE_OPERATOR(logical_not, predicate, predicate_args, plan_logical_not,
                "Whether each value is false.");

#endif
