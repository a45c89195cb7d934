#include "kernels/operator.h"

typedef struct {
    td_tensor x;
} relu;

static const arg_spec relu_args[] = {
    TENSOR_ARG(relu, x, "the values to rectify"),
};

static void relu_tile(const void *state, const tile *part) {
    (void)state;
    const element *x = (const element *)part->sources[0] + part->within;
    element *y = part->output;
    int64_t count = part->count, i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(y + i, vec_rectify(vec_load(x + i)));
    vec_store_first(y + i, vec_rectify(vec_load_first(x + i, count - i)), count - i);
}

static bool plan_relu(void *state, plan *job, td_error *error) {
    const relu *op = state;
    (void)error;
    plan_same_shape(job, &op->x);
    plan_tiles(job, (tiling){relu_tile, .cell_ns = 0.05 * ELEMENT_BYTES, .sources = {&op->x}});
    return true;
}

DEFINE_OPERATOR(relu, relu, relu_args, plan_relu, "Each value, or 0 where it is negative.");
