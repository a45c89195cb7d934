#include "kernels/elementwise/loop.h"
#include "kernels/elementwise/traversal.h"
#include "kernels/operator.h"

typedef struct {
    struct elementwise elementwise;
    td_tensor x, grad;
} relu_backward;

static const arg_spec relu_backward_args[] = {
    TENSOR_ARG(relu_backward, x, "relu's input, or its result", .strided = true),
    TENSOR_ARG(relu_backward, grad, "the gradient of relu's result", .strided = true),
};

DEFINE_LOOP(relu_backward, x, 2, 2, false, vec_keep(~(mask)(x <= 0), b))

static bool plan_relu_backward(void *state, op_plan *plan, td_error *error) {
    relu_backward *op = state;
    if (!require_shape("grad", &op->grad, &op->x, error))
        return false;
    plan_same_shape(plan, &op->x);
    plan_elementwise(plan, FIRST_MEMBER(op, elementwise),
                     (elementwise_spec){{relu_backward_block, 2}, LANES, {&op->x, &op->grad}});
    return true;
}

DEFINE_OPERATOR(relu_backward, relu_backward, relu_backward_args, plan_relu_backward,
                "The gradient of relu: 0 where x is 0 or less, and grad elsewhere.");
