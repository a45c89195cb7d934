/* One axis of a separable filter: which source elements each target element is made of, and with
 * what weights. Pooling, resizing and their gradients differ in nothing else. Any target is found
 * in constant time, so that a tile can make the table for its own elements. */
#pragma once

#include "kernels/geometry/window.h"

/* The source elements first, first + tap_stride, and so on. There may be none. */
typedef struct {
    int64_t first, count;
} taps;

typedef enum { RESIZE_NEAREST, RESIZE_NEAREST_EXACT, RESIZE_BILINEAR, RESIZE_BICUBIC } resize_mode;

typedef struct {
    int mode;
    bool align_corners, antialias;
} resize_args;

/* The centre of output element i is at (i * rise + lead) / run - lag, counted in input elements. */
typedef struct {
    resize_args how;
    int64_t inputs, outputs;
    double rise, lead, run, lag;
    double radius;    /* in input elements */
    double narrowing; /* turns a distance in input elements into the filter's argument */
} resize_axis;

typedef struct {
    window_axis window;
    bool count_pads;
    int64_t common, inverse; /* gcd(stride, dilation); 1 / (stride / common) modulo tap_stride */
} pooling_axis;

/* This axis's factor of what a window's sum is divided by. Taps beyond the padding never count. */
static inline int64_t pooling_divisor(const pooling_axis *pooling, int64_t position) {
    const window_axis *axis = &pooling->window;
    range counted = pooling->count_pads
                        ? indices_inside(position * axis->stride, axis->dilation, axis->kernel,
                                         axis->before + axis->size + axis->after)
                        : window_taps(axis, position);
    return length_of(counted);
}

typedef struct axis_map axis_map;
struct axis_map {
    /* Writes the taps of each of the targets. */
    void (*find)(const axis_map *map, range targets, taps *found);
    /* Writes the weights of each target's taps, or of any run among them, `most_taps` apart. */
    void (*weigh)(const axis_map *map, range targets, const taps *found, double *weights);

    int64_t sources, targets, tap_stride, max_taps;
    /* The taps of n neighbouring targets lie within (n - 1) * advance + reach source elements. */
    double advance;
    int64_t reach;
    union {
        resize_axis resize;
        pooling_axis pooling;
    };
};

/* From elements to the means of their windows, and its transpose. */
axis_map pooling_map(const window_axis *axis, bool count_pads);
axis_map pooling_gradient_map(const window_axis *axis, bool count_pads);

/* From `inputs` elements to `outputs`, both at least 1, and its transpose. */
axis_map resize_map(const resize_args *how, int64_t inputs, int64_t outputs);
axis_map resize_gradient_map(const resize_args *how, int64_t inputs, int64_t outputs);
