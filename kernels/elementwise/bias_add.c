#include "kernels/elementwise/combine.h"
#include "kernels/operator.h"

static const arg_spec bias_add_args[] = {
    {"x", offsetof(combination, a), ARG_TENSOR, "the values to add to", REQUIRED},
    {"bias", offsetof(combination, b), ARG_TENSOR,
     "broadcasts to x, or has as many elements as x or as one x[i]; per channel, it is [C, 1, 1]",
     REQUIRED},
};

static bool plan_bias_add(void *state, op_plan *plan, td_error *error) {
    combination *op = state;
    td_tensor aligned;
    if (!align_bias("bias", &op->b, &op->a, &aligned, error))
        return false;
    plan_same_shape(plan, &op->a);
    plan_combination(plan, op, COMBINE_SUM, &aligned);
    return true;
}

DEFINE_OPERATOR(bias_add, combination, bias_add_args, plan_bias_add,
                "x + bias, in the shape of x.");
