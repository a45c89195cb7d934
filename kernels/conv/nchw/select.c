#include "kernels/conv/nchw/select.h"
#include "kernels/conv/nchw/algorithms.h"

/* Where each pixel stays in its place, a plane is as good as one long row. */
static void flatten(window *fitted) {
    if (!is_identity(&fitted->down) || !is_identity(&fitted->across))
        return;
    fitted->across.size = fitted->across.count = window_pixel_count(fitted);
    fitted->down.size = fitted->down.count = 1;
}

/* In float64, Winograd's rounding errors would be too large. */
static bool try_winograd(struct convolution *conv, op_plan *plan) {
#ifdef ELEMENT_IS_FLOAT32
    return conv->pass == PASS_WEIGHT_GRADIENT ? plan_winograd_weight(conv, plan)
                                              : plan_winograd(conv, plan);
#else
    (void)conv;
    (void)plan;
    return false;
#endif
}

static bool try_stencil(struct convolution *conv, op_plan *plan) {
    return conv->pass == PASS_WEIGHT_GRADIENT ? plan_stencil_weight(conv, plan)
                                              : plan_stencil(conv, plan);
}

void plan_convolution(struct convolution *conv, conv_algorithm algorithm, op_plan *plan) {
    if (td_tensor_count(&plan->results[0]) == 0)
        return;
    plan->flops = conv_flops(&conv->shape);
    flatten(&conv->shape.window);
    if ((algorithm == ALGORITHM_AUTO && try_winograd(conv, plan)) || try_stencil(conv, plan))
        return;
    if (conv->pass == PASS_INPUT_GRADIENT)
        plan_transposed_weight(conv, plan);
    if (conv->pass == PASS_WEIGHT_GRADIENT)
        plan_direct_weight(conv, plan);
    else if (conv->pass == PASS_FORWARD || prefers_gathering(&conv->shape.window))
        plan_direct_forward(conv, plan);
    else
        plan_direct_input(conv, plan);
}
