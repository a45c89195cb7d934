#include "kernels/operator.h"
#include "kernels/softmax/logits.h"

static const arg_spec softmax_args[] = {
    TENSOR_ARG(logits, x, "the logits; minus infinity gives exactly 0"),
    ARG(logits, axis, ARG_INTEGER, "the axis along which the result adds up to 1", .fallback = -1,
        .least = ANY_INTEGER),
};

static bool plan_softmax(void *state, op_plan *plan, td_error *error) {
    logits *op = state;
    if (!resolve_axis("axis", &op->x, &op->axis, error))
        return false;
    plan_normalizing(plan, op);
    return true;
}

DEFINE_OPERATOR(softmax, logits, softmax_args, plan_softmax,
                "exp(x), divided by its sum along an axis. Large values do not overflow.");
