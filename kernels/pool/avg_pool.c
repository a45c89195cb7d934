#include "kernels/operator.h"
#include "kernels/pool/pooling.h"

struct avg_pool {
    struct separable filter;
    td_tensor x;
    window_args shape;
    bool ceil_mode, count_include_pad;
};

static const arg_spec avg_pool_args[] = {
    PLANES_ARG(struct avg_pool, x, "the planes to pool"),
    POOLING_ARGS(struct avg_pool),
    COUNT_PADS_ARG(struct avg_pool),
};

static bool plan_avg_pool(void *state, op_plan *plan, td_error *error) {
    struct avg_pool *op = state;
    window fitted;
    if (!pooling_fit(&op->shape, plane_size(&op->x), op->ceil_mode, &fitted, error) ||
        !plan_planes(plan, &op->x, window_counts(&fitted), error))
        return false;
    op->filter = (struct separable){.how = FILTER_MEAN, .source = &op->x};
    plan_pooling(&op->filter, fitted, op->count_include_pad, plan);
    return true;
}

DEFINE_OPERATOR(avg_pool, struct avg_pool, avg_pool_args, plan_avg_pool,
                "Each window's mean. What ceil_mode lets hang over the padding never counts.");
