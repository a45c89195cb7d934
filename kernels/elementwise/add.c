#include "kernels/elementwise/combine.h"
#include "kernels/operator.h"

static const arg_spec add_args[] = {
    TENSOR_ARG(combination, a, "the first term"),
    TENSOR_ARG(combination, b, "the second term"),
    ARG(combination, scale, ARG_FLOAT,
        "multiplies b; a negative one makes a step of gradient descent", .fallback = 1),
};

static bool plan_add(void *state, op_plan *plan, td_error *error) {
    combination *op = state;
    if (!plan_broadcast(plan, &op->a, &op->b, error))
        return false;
    plan_combination(plan, op, op->scale == 1 ? COMBINE_SUM : COMBINE_SCALED_SUM, &op->b);
    return true;
}

DEFINE_OPERATOR(add, combination, add_args, plan_add, "a + scale * b, broadcast as in NumPy.");
