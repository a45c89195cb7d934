/* The state of a model's noise is a constant of the model, so all its plans share it. This is the
 * one operator that writes to an input. */
#include "kernels/operator.h"

#include <stdatomic.h>

typedef struct {
    td_tensor generator;
} next_key;

static const arg_spec next_key_args[] = {
    TENSOR_ARG(next_key, generator, "one aligned element, which each run advances"),
};

static void advance_generator(const void *state, const struct work *work) {
    (void)state;
    _Atomic uint64_t *generator = (_Atomic uint64_t *)work->inputs[0];
    uint64_t key = atomic_fetch_add_explicit(generator, 1, memory_order_relaxed);
    memcpy(work->output, &key, sizeof key);
}

static bool plan_next_key(void *state, op_plan *plan, td_error *error) {
    plan_phase(plan, advance_generator, 1, 10);
    return require_shape("generator", &((next_key *)state)->generator, &plan->results[0], error);
}

DEFINE_OPERATOR(next_key, next_key, next_key_args, plan_next_key,
                "A key for rand or randn that is new in each run.");
