#include "kernels/pad/padding.h"

#include <inttypes.h>

const char *const pad_mode_names[] = {"constant", "replicate", "reflect", "circular", NULL};

static bool fit_axis(struct pad_axis *axis, int64_t before, int64_t after, const char *name,
                     td_error *error) {
    axis->start = larger(-before, 0);
    axis->kept = axis->size - axis->start - larger(-after, 0);
    axis->before = larger(before, 0);
    axis->length = axis->period = axis->size + before + after;
    if (axis->kept < 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "pads: %" PRId64 " and %" PRId64 " crop more than a %s of %" PRId64, before,
                       after, name, axis->size);
    if (axis->mode == PAD_CONSTANT)
        return true;
    if (axis->kept == 0 && axis->length > 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "pads: the mode %s cannot extend a %s of 0; only constant can",
                       pad_mode_names[axis->mode], name);
    if (axis->kept <= 1 || axis->kept == axis->length)
        axis->mode = PAD_REPLICATE;
    if (axis->mode != PAD_REPLICATE)
        axis->period = axis->mode == PAD_REFLECT ? 2 * axis->kept - 2 : axis->kept;
    return true;
}

bool padding_fit(pair size, sides pads, pad_mode mode, struct padding *fitted, td_error *error) {
    *fitted = (struct padding){{mode, size.height}, {mode, size.width}};
    return fit_axis(&fitted->down, pads.top, pads.bottom, "height", error) &&
           fit_axis(&fitted->across, pads.left, pads.right, "width", error);
}

/* `at` counts from the first kept element. */
static pad_run endless_run(const struct pad_axis *axis, int64_t at) {
    if (axis->mode == PAD_REFLECT || axis->mode == PAD_CIRCULAR) {
        if (at < 0 || at >= axis->period)
            at -= divide_down(at, axis->period) * axis->period;
        if (at >= axis->kept)
            return (pad_run){axis->period - at, axis->start + axis->period - at, -1};
    }
    if (at >= 0 && at < axis->kept)
        return (pad_run){axis->kept - at, axis->start + at, 1};
    int64_t edge = axis->start + (at < 0 ? 0 : axis->kept - 1);
    return (pad_run){at < 0 ? -at : INT64_MAX, axis->mode == PAD_CONSTANT ? PAD_NO_SOURCE : edge};
}

pad_run pad_run_at(const struct pad_axis *axis, int64_t index, int64_t end) {
    pad_run run = endless_run(axis, index - axis->before);
    run.count = smaller(run.count, end - index);
    return run;
}
