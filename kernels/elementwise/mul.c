#include "kernels/elementwise/combine.h"
#include "kernels/operator.h"

static const arg_spec mul_args[] = {
    TENSOR_ARG(combination, a, "the first factor"),
    TENSOR_ARG(combination, b, "the second factor"),
};

static bool plan_mul(void *state, plan *job, td_error *error) {
    combination *op = state;
    if (!plan_broadcast(job, &op->a, &op->b, error))
        return false;
    plan_combination(job, op, COMBINE_PRODUCT, &op->b);
    return true;
}

DEFINE_OPERATOR(mul, combination, mul_args, plan_mul,
                "a * b, element by element, broadcast as in NumPy.");
