#include "kernels/resize/resizing.h"

#include <inttypes.h>

const char *const resize_mode_names[] = {"nearest", "nearest_exact", "bilinear", "bicubic", NULL};

bool resize_check(const resize_args *how, const char *name, pair size, td_error *error) {
    if (how->align_corners && how->antialias)
        return td_fail(error, TD_INVALID_ARGUMENT, "antialias: does not go with align_corners");
    if ((how->align_corners || how->antialias) && how->mode < RESIZE_BILINEAR)
        return td_fail(
            error, TD_INVALID_ARGUMENT, "%s: goes with the modes bilinear and bicubic, not %s",
            how->antialias ? "antialias" : "align_corners", resize_mode_names[how->mode]);
    if (size.height == 0 || size.width == 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s: planes of %" PRId64 " by %" PRId64 " have no element to resize", name,
                       size.height, size.width);
    return true;
}
