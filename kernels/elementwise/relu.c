#include "kernels/operator.h"

typedef struct {
    td_tensor x;
} relu;

static const arg_spec relu_args[] = {
    TENSOR_ARG(relu, x, "the values to rectify"),
};

static void relu_tile(const void *state, const struct tile *tile) {
    (void)state;
    const element *x = (const element *)tile->sources[0] + tile->within;
    element *y = tile->output;
    int64_t count = tile->count, i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(y + i, vec_relu(vec_load(x + i)));
    vec_store_first(y + i, vec_relu(vec_load_first(x + i, count - i)), count - i);
}

static bool plan_relu(void *state, op_plan *plan, td_error *error) {
    const relu *op = state;
    (void)error;
    plan_same_shape(plan, &op->x);
    plan_tiles(plan, (tiling){relu_tile, .element_ns = 0.05 * ELEMENT_BYTES, .sources = {&op->x}});
    return true;
}

DEFINE_OPERATOR(relu, relu, relu_args, plan_relu, "Each value, or 0 where it is negative.");
