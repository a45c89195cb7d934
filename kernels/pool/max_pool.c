#include "kernels/operator.h"
#include "kernels/pool/pooling.h"

struct max_pool {
    struct separable filter;
    td_tensor x;
    window_args shape;
    bool ceil_mode;
};

static const arg_spec max_pool_args[] = {
    PLANES_ARG(struct max_pool, x, "the planes to pool"),
    POOLING_ARGS(struct max_pool),
};

static bool plan_max_pool(void *state, op_plan *plan, td_error *error) {
    struct max_pool *op = state;
    window fitted;
    if (!pooling_fit(&op->shape, plane_size(&op->x), op->ceil_mode, &fitted, error) ||
        !plan_planes(plan, &op->x, window_counts(&fitted), error))
        return false;
    op->filter = (struct separable){.how = FILTER_MAX, .source = &op->x};
    plan_pooling(&op->filter, fitted, false, plan);
    return true;
}

DEFINE_OPERATOR(max_pool, struct max_pool, max_pool_args, plan_max_pool,
                "Each window's maximum, or NaN if it holds one. Padding never wins.");
