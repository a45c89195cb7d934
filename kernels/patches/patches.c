#include "kernels/patches/patches.h"

const char *const patch_layout_names[] = {"rows", "columns", NULL};

/* Exchanges taps and positions for the `rows` layout. A stride or dilation that is never taken
 * becomes 1, which spares a division and cannot overflow. */
static void arrange_axis(window_axis *axis, patch_layout layout) {
    window_axis given = *axis;
    if (layout == LAYOUT_ROWS) {
        axis->kernel = given.count;
        axis->count = given.kernel;
        axis->stride = given.dilation;
        axis->dilation = given.stride;
    }
    if (axis->count == 1)
        axis->stride = 1;
    if (axis->kernel == 1)
        axis->dilation = 1;
}

bool patches_fit(const window_args *args, pair size, patch_layout layout, struct patches *fitted,
                 td_error *error) {
    window *grids = &fitted->grids;
    if (!window_fit(args, size, false, grids, error))
        return false;
    fitted->sliding = *grids;
    fitted->windows = capped_product(grids->down.count, grids->across.count);
    fitted->taps = capped_product(grids->down.kernel, grids->across.kernel);
    fitted->layout = fitted->windows == 1 ? LAYOUT_ROWS : layout;
    arrange_axis(&grids->down, fitted->layout);
    arrange_axis(&grids->across, fitted->layout);
    return true;
}
