#include "kernels/loops/convolution/convolution.h"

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

void plan_convolution(convolution *work, plan *job) {
    if (td_tensor_count(&job->output) == 0)
        return;
    flatten(&work->shape.window);
    if (work->pass == PASS_FORWARD)
        plan_direct(work, job);
    else if (work->pass == PASS_INPUT_GRADIENT)
        plan_direct_input(work, job);
    else
        plan_direct_weight(work, job);
}
