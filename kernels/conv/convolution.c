#include "kernels/conv/convolution.h"

static bool is_identity(const window_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->before == 0 && axis->after == 0;
}

/* Where each cell stays in its place, a plane is as good as one long row. */
static void flatten(window *fitted) {
    if (!is_identity(&fitted->down) || !is_identity(&fitted->across))
        return;
    fitted->across.size = fitted->across.count = window_cell_count(fitted);
    fitted->down.size = fitted->down.count = 1;
}

/* The contract lets only float32 spread a NaN over a tile. */
static bool try_winograd(convolution *work, op_plan *plan) {
#ifdef ELEMENT_IS_FLOAT32
    return work->pass == PASS_WEIGHT_GRADIENT ? plan_winograd_weight(work, plan)
                                              : plan_winograd(work, plan);
#else
    (void)work;
    (void)plan;
    return false;
#endif
}

static bool try_stencil(convolution *work, op_plan *plan) {
    return work->pass == PASS_WEIGHT_GRADIENT ? plan_stencil_weight(work, plan)
                                              : plan_stencil(work, plan);
}

void plan_convolution(convolution *work, op_plan *plan) {
    if (td_tensor_count(&plan->results[0]) == 0)
        return;
    flatten(&work->shape.window);
    if (try_winograd(work, plan) || try_stencil(work, plan))
        return;
    if (work->pass == PASS_INPUT_GRADIENT)
        plan_transposed_weight(work, plan);
    if (work->pass == PASS_WEIGHT_GRADIENT)
        plan_direct_weight(work, plan);
    else if (work->pass == PASS_FORWARD || prefers_gathering(&work->shape.window))
        plan_direct(work, plan);
    else
        plan_direct_input(work, plan);
}
