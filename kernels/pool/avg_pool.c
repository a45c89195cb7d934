#include "kernels/pool/pooling.h"

static const arg_spec avg_pool_args[] = {
    POOLING_INPUT_ARG,
    POOLING_ARGS(struct pooling),
    COUNT_PADS_ARG(struct pooling),
    EMPTY_WINDOWS_ARG,
};

static bool plan_avg_pool(void *state, op_plan *plan, td_error *error) {
    return plan_pooling(state, FILTER_MEAN, plan, error);
}

DEFINE_OPERATOR(avg_pool, struct pooling, avg_pool_args, plan_avg_pool,
                "Each window's mean. What ceil_mode lets hang over the padding never counts.");
