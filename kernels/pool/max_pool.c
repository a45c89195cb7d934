#include "kernels/pool/pooling.h"

static const arg_spec max_pool_args[] = {
    POOLING_INPUT_ARG,
    POOLING_ARGS(struct pooling),
    EMPTY_WINDOWS_ARG,
};

static bool plan_max_pool(void *state, op_plan *plan, td_error *error) {
    return plan_pooling(state, FILTER_MAX, plan, error);
}

DEFINE_OPERATOR(max_pool, struct pooling, max_pool_args, plan_max_pool,
                "Each window's maximum, or NaN if it holds one. Padding never wins.");
