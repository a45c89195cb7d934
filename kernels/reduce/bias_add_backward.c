#include "kernels/geometry/broadcast.h"
#include "kernels/reduce/reduction.h"

struct bias_add_backward {
    struct reduction reduction;
    td_tensor grad;
    integers shape;
    double scale;
    td_tensor accumulate;
};

static const arg_spec bias_add_backward_args[] = {
    TENSOR_ARG(struct bias_add_backward, grad, "the gradient of bias_add's result"),
    ARG(struct bias_add_backward, shape, ARG_LIST, "the shape of the bias", REQUIRED),
    ARG(struct bias_add_backward, scale, ARG_FLOAT, "multiplies the bias's gradient",
        .fallback = 1),
    ARG(struct bias_add_backward, accumulate, ARG_TENSOR,
        "is added to the result, and has its shape", OPTIONAL),
};

static void scale_and_accumulate(const void *state, const struct reduced_run *run) {
    const struct bias_add_backward *op = state;
    const element *accumulate = op->accumulate.dtype ? run->inputs[1] : NULL;
    for (int64_t i = 0; i < run->count; i += LANES) {
        int64_t left = run->count - i;
        vec totals = vec_load_up_to(run->totals + i, left);
        vec y = accumulate ? vec_load_up_to(accumulate + run->offset + i, left) : vec_splat(0);
        for (int lane = 0; lane < LANES; lane++)
            y[lane] = (element)(y[lane] + op->scale * totals[lane]);
        vec_store_up_to(run->output + i, vec_plain_nan(y), left);
    }
}

static bool plan_bias_add_backward(void *state, op_plan *plan, td_error *error) {
    struct bias_add_backward *op = state;
    td_tensor aligned;
    if (!plan_shape(plan, &op->grad, 0, op->shape, error) ||
        !align_bias("shape", &plan->results[0], &op->grad, &aligned, error) ||
        (op->accumulate.dtype &&
         !require_shape("accumulate", &op->accumulate, &plan->results[0], error)))
        return false;
    axis_set reduced = 0;
    for (int axis = 0, missing = op->grad.rank - aligned.rank; axis < op->grad.rank; axis++) {
        if (axis < missing || aligned.shape[axis - missing] == 1)
            reduced |= 1U << axis;
    }
    bool is_plain = op->scale == 1 && !op->accumulate.dtype;
    plan_reduction(FIRST_MEMBER(op, reduction), plan, reduced, REDUCE_SUM,
                   is_plain ? copy_totals : scale_and_accumulate);
    return true;
}

DEFINE_OPERATOR(
    bias_add_backward, struct bias_add_backward, bias_add_backward_args, plan_bias_add_backward,
    "accumulate + scale * the gradient of bias_add's bias. That of its x is grad itself.");
