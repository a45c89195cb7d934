#include "kernels/elementwise/binary.h"
#include "kernels/elementwise/traversal.h"
#include "kernels/geometry/broadcast.h"
#include "kernels/operator.h"

typedef struct {
    struct elementwise elementwise;
    td_tensor x, bias;
} bias_add;

static const arg_spec bias_add_args[] = {
    TENSOR_ARG(bias_add, x, "the values to add to", .strided = true),
    TENSOR_ARG(bias_add, bias,
               "broadcasts to x, or has as many elements as x or as one x[i]; per channel, it is "
               "[C, 1, 1]",
               .strided = true, .broadcasts = true),
};

static bool plan_bias_add(void *state, op_plan *plan, td_error *error) {
    bias_add *op = state;
    td_tensor aligned;
    if (!align_bias("bias", &op->bias, &op->x, &aligned, error))
        return false;
    elementwise_spec spec = {binary_loop(BINARY_add), LANES, {&op->x, &op->bias}};
    if (!td_same_shape(&aligned, &op->bias)) {
        plan->inputs[1] = view_row_major(&op->bias);
        spec.last_shape = &aligned;
    }
    op->elementwise.alpha = 1;
    plan_same_shape(plan, &op->x);
    plan_elementwise(plan, &op->elementwise, spec);
    return true;
}

DEFINE_OPERATOR(bias_add, bias_add, bias_add_args, plan_bias_add, "x + bias, in the shape of x.");
