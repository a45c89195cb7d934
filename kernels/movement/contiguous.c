/* Asks for a row-major x, which the planner copies only if it has other strides. What follows then
 * has the same bits whatever strides x came with. */
#include "kernels/operator.h"

typedef struct {
    td_tensor x;
} contiguous;

static const arg_spec contiguous_args[] = {TENSOR_ARG(contiguous, x, "the values")};

static bool plan_contiguous(void *state, op_plan *plan, td_error *error) {
    (void)error;
    plan_same_shape(plan, &((const contiguous *)state)->x);
    memcpy(plan->strides, plan->inputs[0].strides, sizeof plan->strides);
    plan->is_view = true;
    return true;
}

DEFINE_OPERATOR(contiguous, contiguous, contiguous_args, plan_contiguous, "x, in row-major order.");
