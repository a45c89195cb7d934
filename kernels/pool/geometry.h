/* What the pooling operators ask of a window, beyond what window.h does. */
#pragma once

#include "kernels/separable/axis_map.h"

/* Rows of a schema, for a state with a window_args called `shape` and a flag called `ceil_mode`. */
#define POOLING_ARGS(state)                                                                       \
    ARG_IN(state, shape, kernel, ARG_PAIR, "the window's size; the whole plane if absent",        \
           OPTIONAL, .least = 1),                                                                 \
        ARG_IN(state, shape, stride, ARG_PAIR, "between windows; the kernel if absent", OPTIONAL, \
               .least = 1),                                                                       \
        PADS_ARG(state), DILATION_ARG(state),                                                     \
        ARG(state, ceil_mode, ARG_BOOL, "whether a last window may hang over the padding")
#define COUNT_PADS_ARG(state)                                                                  \
    ARG(state, count_include_pad, ARG_BOOL, "whether padding counts towards a mean, as zeros", \
        .fallback = true)

/* As window_fit, with pooling's defaults. */
bool pooling_fit(const window_args *args, pair size, bool ceil_mode, window *fitted,
                 td_error *error);

/* A window is empty if it holds nothing but padding. */
bool has_empty_window(const window *fitted);
bool require_no_empty_window(const window *fitted, td_error *error);

/* Fails unless `grad` has the leading axes of `like`, and then an element for each window. */
bool require_pooled(const td_tensor *grad, const td_tensor *like, const window *fitted,
                    td_error *error);

/* Sees a plane as a single row, which fills vectors better, if it is one window or one column. */
void flatten_window(window *fitted);

/* Whether the window is the whole plane, with no padding. */
bool is_global_window(const window *fitted);

/* From elements to the sums of their windows, and the gradient of the means. */
axis_map pooling_map(const window_axis *axis, bool count_pads);
axis_map pooling_gradient_map(const window_axis *axis, bool count_pads);

static inline bool is_square_window(const window *fitted, int64_t kernel, int64_t stride) {
    const window_axis *down = &fitted->down, *across = &fitted->across;
    return down->kernel == kernel && across->kernel == kernel && down->stride == stride &&
           across->stride == stride && down->dilation == 1 && across->dilation == 1;
}
