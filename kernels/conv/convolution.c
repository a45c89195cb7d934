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
static bool try_winograd(convolution *work, plan *job) {
#ifdef ELEMENT_IS_FLOAT32
    return work->pass == PASS_WEIGHT_GRADIENT ? plan_winograd_weight(work, job)
                                              : plan_winograd(work, job);
#else
    (void)work;
    (void)job;
    return false;
#endif
}

static bool try_stencil(convolution *work, plan *job) {
    return work->pass == PASS_WEIGHT_GRADIENT ? plan_stencil_weight(work, job)
                                              : plan_stencil(work, job);
}

void plan_convolution(convolution *work, plan *job) {
    if (td_tensor_count(&job->output) == 0)
        return;
    flatten(&work->shape.window);
    if (try_winograd(work, job) || try_stencil(work, job))
        return;
    if (work->pass == PASS_INPUT_GRADIENT)
        plan_transposed_weight(work, job);
    if (work->pass == PASS_WEIGHT_GRADIENT)
        plan_direct_weight(work, job);
    else if (work->pass == PASS_FORWARD || prefers_gathering(&work->shape.window))
        plan_direct(work, job);
    else
        plan_direct_input(work, job);
}
