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

static void relu_backward_tile(const void *state, const struct tile *tile) {
    (void)state;
    const element *x = (const element *)tile->sources[0] + tile->within;
    const element *grad = (const element *)tile->sources[1] + tile->within;
    element *y = tile->output;
    int64_t count = tile->count, i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(y + i, gate(vec_load(x + i), vec_load(grad + i)));
    int64_t left = count - i;
    vec_store_first(y + i, gate(vec_load_first(x + i, left), vec_load_first(grad + i, left)), left);
}

static bool plan_relu_backward(void *state, op_plan *plan, td_error *error) {
    const relu_backward *op = state;
    if (!require_shape("grad", &op->grad, &op->x, error))
        return false;
    plan_same_shape(plan, &op->x);
    plan_tiles(plan, (tiling){relu_backward_tile, .element_ns = 0.07 * ELEMENT_BYTES,
                              .sources = {&op->x, &op->grad}});
    return true;
}

DEFINE_OPERATOR(relu_backward, relu_backward, relu_backward_args, plan_relu_backward,
                "The gradient of relu: 0 where x is 0 or less, and grad elsewhere.");
