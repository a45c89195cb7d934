/* A window sliding over a plane: the geometry under pooling, im2col and convolution. */
#pragma once

#include "kernels/counts.h"
#include "kernels/schema.h"

typedef struct {
    pair kernel, stride, dilation;
    sides pads;
} window_args;

/* Rows of a schema, for a state with a window_args called `shape`. Pooling has other defaults for
 * the first two. */
#define KERNEL_ARG(state) \
    ARG_IN(state, shape, kernel, ARG_PAIR, "the window's size", REQUIRED, .least = 1)
#define STRIDE_ARG(state)                                                                 \
    ARG_IN(state, shape, stride, ARG_PAIR, "the distance between windows", .fallback = 1, \
           .least = 1)
#define PADS_ARG(state) ARG_IN(state, shape, pads, ARG_PADS, "the padding around each plane")
#define DILATION_ARG(state) \
    ARG_IN(state, shape, dilation, ARG_PAIR, "the distance between taps", .fallback = 1, .least = 1)

/* Along one axis of `size` elements, the window takes `count` positions. A tap is one of its
 * `kernel` places. `before` and `after` are the padding. */
typedef struct {
    int64_t size, kernel, stride, dilation, before, after, count;
} window_axis;

/* The vertical axis and the horizontal one. */
typedef struct {
    window_axis down, across;
} window;

/* Fails if not even one window fits. Afterwards no window_index overflows, though the product of
 * the two counts, or of the two kernels, still may. */
bool window_fit(const window_args *args, pair size, bool ceil_mode, window *fitted,
                td_error *error);

static inline pair window_counts(const window *fitted) {
    return (pair){fitted->down.count, fitted->across.count};
}

/* The index of the input element under a tap. Outside 0 to size - 1, it is padding. */
static inline int64_t window_index(const window_axis *axis, int64_t position, int64_t tap) {
    return position * axis->stride + tap * axis->dilation - axis->before;
}

/* The i from 0 to count - 1 for which start + i * stride is from 0 to size - 1. */
static inline range indices_inside(int64_t start, int64_t stride, int64_t count, int64_t size) {
    int64_t first = -start, last = size - start;
    if (stride != 1) {
        first = divide_up(first, stride);
        last = divide_up(last, stride);
    }
    return (range){clamp(first, 0, count), clamp(last, 0, count)};
}

/* The taps of one position that are inside the input. */
static inline range window_taps(const window_axis *axis, int64_t position) {
    return indices_inside(window_index(axis, position, 0), axis->dilation, axis->kernel,
                          axis->size);
}

/* The positions at which one tap is inside the input. */
static inline range window_positions(const window_axis *axis, int64_t tap) {
    return indices_inside(window_index(axis, 0, tap), axis->stride, axis->count, axis->size);
}

/* The positions at which every tap is inside the input. */
static inline range window_interior(const window_axis *axis) {
    int64_t first = window_positions(axis, 0).first;
    return (range){first, larger(first, window_positions(axis, axis->kernel - 1).last)};
}

/* The elements from a window's first tap to its last: the dilated kernel's size. */
static inline int64_t window_reach(const window_axis *axis) {
    return (axis->kernel - 1) * axis->dilation + 1;
}

/* The most taps of one position that can be inside the input. */
static inline int64_t window_most_taps(const window_axis *axis) {
    return smaller(axis->kernel, divide_up(axis->size, axis->dilation));
}

/* The positions with one of `indices` between their first tap and their last. */
static inline range windows_spanning(const window_axis *axis, range indices) {
    return indices_inside(window_index(axis, 0, axis->kernel - 1) - indices.first, axis->stride,
                          axis->count, length_of(indices) + window_reach(axis) - 1);
}

/* The most positions that span one of `count` neighbouring elements. */
static inline int64_t window_most_spanning(const window_axis *axis, int64_t count) {
    return smaller(divide_up(count - 1 + window_reach(axis), axis->stride), axis->count);
}

/* The most positions that span one element. */
static inline int64_t window_overlap(const window_axis *axis) {
    return window_most_spanning(axis, 1);
}
