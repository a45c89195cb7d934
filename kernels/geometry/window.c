#include "kernels/geometry/window.h"

#include <inttypes.h>

static bool count_positions(window_axis *axis, const char *name, bool ceil_mode, td_error *error) {
    int64_t reach = capped_product(axis->dilation, larger(axis->kernel - 1, 0)) + 1;
    int64_t slack = axis->size + axis->before + axis->after - reach;
    axis->count =
        (ceil_mode ? divide_up(slack, axis->stride) : divide_down(slack, axis->stride)) + 1;
    if (ceil_mode && (axis->count - 1) * axis->stride >= axis->size + axis->before)
        axis->count--;
    if (axis->count >= 1 && axis->kernel >= 1)
        return true;
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "kernel: %" PRId64 " with dilation %" PRId64 " does not fit a %s of %" PRId64
                   " with pads %" PRId64 " and %" PRId64,
                   axis->kernel, axis->dilation, name, axis->size, axis->before, axis->after);
}

bool window_fit(const window_args *args, pair size, bool ceil_mode, window *fitted,
                td_error *error) {
    fitted->down = (window_axis){.size = size.height,
                                 .kernel = args->kernel.height,
                                 .stride = args->stride.height,
                                 .dilation = args->dilation.height,
                                 .before = args->pads.top,
                                 .after = args->pads.bottom};
    fitted->across = (window_axis){.size = size.width,
                                   .kernel = args->kernel.width,
                                   .stride = args->stride.width,
                                   .dilation = args->dilation.width,
                                   .before = args->pads.left,
                                   .after = args->pads.right};
    return count_positions(&fitted->down, "height", ceil_mode, error) &&
           count_positions(&fitted->across, "width", ceil_mode, error);
}
