#include "kernels/operator.h"

typedef struct {
    td_tensor x, grad;
} relu_backward;

static const arg_spec relu_backward_args[] = {
    TENSOR_ARG(relu_backward, x, "relu's input, or its result"),
    TENSOR_ARG(relu_backward, grad, "the gradient of relu's result"),
};

ALWAYS_INLINE vec gate(vec x, vec grad) {
    return (vec)((mask)grad & ~(mask)(x <= 0));
}

static void relu_backward_tile(const void *state, const tile *part) {
    (void)state;
    const element *x = (const element *)part->sources[0] + part->within;
    const element *grad = (const element *)part->sources[1] + part->within;
    element *y = part->output;
    int64_t count = part->count, i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(y + i, gate(vec_load(x + i), vec_load(grad + i)));
    int64_t left = count - i;
    vec_store_first(y + i, gate(vec_load_first(x + i, left), vec_load_first(grad + i, left)), left);
}

static bool plan_relu_backward(void *state, plan *job, td_error *error) {
    const relu_backward *op = state;
    if (!require_shape("grad", &op->grad, &op->x, error))
        return false;
    plan_same_shape(job, &op->x);
    plan_tiles(job, (tiling){relu_backward_tile, .cell_ns = 0.07 * ELEMENT_BYTES,
                             .sources = {&op->x, &op->grad}});
    return true;
}

DEFINE_OPERATOR(relu_backward, relu_backward, relu_backward_args, plan_relu_backward,
                "The gradient of relu: 0 where x is 0 or less, and grad elsewhere.");
