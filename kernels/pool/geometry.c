#include "kernels/pool/geometry.h"

#include "kernels/op_plan.h"

#include <inttypes.h>

/* The sum of (start + i * step) / divisor, rounded down, for i from 0 to count - 1. It counts the
 * lattice points under a line, and swaps the axes as Euclid's algorithm does. */
static __int128 sum_of_quotients(int64_t start, int64_t tap_stride, int64_t count,
                                 int64_t divisor) {
    if (count == 0)
        return 0;
    __int128 whole = (__int128)count * (count - 1) / 2 * (tap_stride / divisor) +
                     (__int128)count * (start / divisor);
    int64_t top = tap_stride % divisor * count + start % divisor;
    return whole + sum_of_quotients(top % divisor, divisor, top / divisor, tap_stride % divisor);
}

/* A window that starts before the input next has a tap at its start modulo the dilation. That is
 * past the input just where adding dilation - size to the start would change its quotient. */
static bool some_window_steps_over(const window_axis *axis) {
    int64_t dilation = axis->dilation, gap = dilation - axis->size;
    if (gap <= 0)
        return false;
    int64_t early = smaller(divide_up(axis->before, axis->stride), axis->count);
    int64_t start = round_up(axis->before, dilation) - axis->before;
    return sum_of_quotients(start + gap, axis->stride, early, dilation) !=
           sum_of_quotients(start, axis->stride, early, dilation);
}

static bool always_has_input(const window_axis *axis) {
    return axis->size > 0 && window_index(axis, 0, axis->kernel - 1) >= 0 &&
           window_index(axis, axis->count - 1, 0) < axis->size && !some_window_steps_over(axis);
}

static bool require_input(const window_axis *axis, const char *name, td_error *error) {
    return always_has_input(axis) ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "pads: a window would hold no input element, with kernel %" PRId64
                   " and dilation %" PRId64 " on a %s of %" PRId64 " with pads %" PRId64
                   " and %" PRId64,
                   axis->kernel, axis->dilation, name, axis->size, axis->before, axis->after);
}

bool has_empty_window(const window *fitted) {
    return !always_has_input(&fitted->down) || !always_has_input(&fitted->across);
}

bool require_no_empty_window(const window *fitted, td_error *error) {
    return require_input(&fitted->down, "height", error) &&
           require_input(&fitted->across, "width", error);
}

bool pooling_fit(const window_args *args, pair size, bool ceil_mode, window *fitted,
                 td_error *error) {
    window_args full = *args;
    if (full.kernel.height == 0)
        full.kernel = (pair){larger(size.height, 1), larger(size.width, 1)};
    if (full.stride.height == 0)
        full.stride = full.kernel;
    return window_fit(&full, size, ceil_mode, fitted, error);
}

bool require_pooled(const td_tensor *grad, const td_tensor *like, const window *fitted,
                    td_error *error) {
    td_tensor pooled = *like;
    pooled.shape[pooled.rank - 2] = fitted->down.count;
    pooled.shape[pooled.rank - 1] = fitted->across.count;
    return require_shape("grad", grad, &pooled, error);
}

static bool is_global(const window_axis *axis) {
    return axis->kernel == axis->size && axis->dilation == 1 && axis->before + axis->after == 0;
}

bool is_global_window(const window *fitted) {
    return is_global(&fitted->down) && is_global(&fitted->across);
}

void flatten_window(window *fitted) {
    const window_axis single = {1, 1, 1, 1, .count = 1};
    int64_t area = fitted->down.size * fitted->across.size;
    if (is_global_window(fitted))
        *fitted = (window){single, {area, area, area, 1, .count = 1}};
    else if (is_global(&fitted->across) && fitted->across.size == 1)
        *fitted = (window){single, fitted->down};
}
