#include "kernels/elementwise/combine.h"
#include "kernels/operator.h"

static const arg_spec mul_args[] = {
    TENSOR_ARG(combination, a, "the first factor"),
    TENSOR_ARG(combination, b, "the second factor"),
};

static bool plan_mul(void *state, op_plan *plan, td_error *error) {
    combination *op = state;
    if (!plan_broadcast(plan, &op->a, &op->b, error))
        return false;
    plan_combination(plan, op, COMBINE_PRODUCT, &op->b);
    return true;
}

DEFINE_OPERATOR(mul, combination, mul_args, plan_mul,
                "a * b, element by element, broadcast as in NumPy.");
