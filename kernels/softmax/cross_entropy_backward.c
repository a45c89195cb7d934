#include "kernels/operator.h"
#include "kernels/softmax/logits.h"

static const arg_spec cross_entropy_backward_args[] = {
    TENSOR_ARG(logits, x, "the logits, [N, K]"),
    TENSOR_ARG(logits, labels, "each row's class, [N], from 0 to K - 1", .dtype = TD_INT64),
};

static bool plan_cross_entropy_backward(void *state, op_plan *plan, td_error *error) {
    if (!check_labelled(state, error))
        return false;
    plan_normalizing(plan, state);
    return true;
}

DEFINE_OPERATOR(cross_entropy_backward, logits, cross_entropy_backward_args,
                plan_cross_entropy_backward,
                "The gradient of cross_entropy: softmax(x), less 1 at each label, divided by N.");
