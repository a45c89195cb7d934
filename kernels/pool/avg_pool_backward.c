#include "kernels/operator.h"
#include "kernels/pool/geometry.h"
#include "kernels/separable/separable.h"

/* The rows of a larger plane fill vectors as they are. */
enum { MAX_FLATTENED_ELEMENTS = 256 };

struct avg_pool_backward {
    struct separable filter;
    td_tensor grad;
    pair size;
    window_args shape;
    bool ceil_mode, count_include_pad;
};

static const arg_spec avg_pool_backward_args[] = {
    PLANES_ARG(struct avg_pool_backward, grad, "the gradient of avg_pool's result"),
    ARG(struct avg_pool_backward, size, ARG_PAIR, "the height and width of avg_pool's input",
        REQUIRED, .least = 1),
    POOLING_ARGS(struct avg_pool_backward),
    COUNT_PADS_ARG(struct avg_pool_backward),
};

static bool plan_avg_pool_backward(void *state, op_plan *plan, td_error *error) {
    struct avg_pool_backward *op = state;
    window fitted;
    if (!pooling_fit(&op->shape, op->size, op->ceil_mode, &fitted, error) ||
        !require_no_empty_window(&fitted, error) ||
        !require_pooled(&op->grad, &op->grad, &fitted, error) ||
        !plan_planes(plan, &op->grad, op->size, error))
        return false;
    if (op->size.height * op->size.width <= MAX_FLATTENED_ELEMENTS)
        flatten_window(&fitted);
    op->filter =
        (struct separable){.down = pooling_gradient_map(&fitted.down, op->count_include_pad),
                           pooling_gradient_map(&fitted.across, op->count_include_pad),
                           FILTER_WEIGHTED,
                           &op->grad};
    plan_separable(FIRST_MEMBER(op, filter), plan);
    return true;
}

DEFINE_OPERATOR(
    avg_pool_backward, struct avg_pool_backward, avg_pool_backward_args, plan_avg_pool_backward,
    "The gradient of avg_pool: each window's is shared among its elements. Overlaps add up.");
