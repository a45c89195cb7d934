/* One axis of a separable filter: which source elements each target element is made of, and with
 * what weights. Pooling, resizing and their gradients differ in nothing else. Any target is found
 * in constant time, so that a tile can make the table for its own elements. */
#pragma once

#include "kernels/geometry/window.h"

/* The source elements first, first + tap_stride, and so on. There may be none. */
typedef struct {
    int64_t first, count;
} taps;

/* A cubic polynomial. */
typedef struct {
    double constant, linear, square, cube;
} cubic;

/* The centre of output i is at (i * rise + lead) / run - lag, counted in input elements. */
typedef struct {
    int64_t inputs, outputs;
    double rise, lead, run, lag;

    /* Nearest: the input is the centre plus `bias`, rounded down, or rounded up if `rounds_up`. */
    double bias;
    bool rounds_up;

    /* Otherwise: the filter is one cubic for distances up to 1, and maybe a second up to 2. */
    cubic pieces[2];
    int piece_count;
    double radius;      /* in input elements */
    double narrowing;   /* turns a distance in input elements into the filter's argument */
    bool drops_outside; /* taps beyond an edge; if not, they fall on the edge element */
} resize_axis;

typedef struct {
    window_axis window;
    bool count_pads;
    int64_t common, inverse; /* gcd(stride, dilation); 1 / (stride / common) modulo tap_stride */
} pooling_axis;

/* This axis's factor of what a window's sum is divided by. Taps beyond the padding never count, and
 * an empty window's sum of 0 stays as it is. */
static inline int64_t pooling_divisor(const pooling_axis *pooling, int64_t position) {
    const window_axis *axis = &pooling->window;
    range counted = pooling->count_pads
                        ? indices_inside(position * axis->stride, axis->dilation, axis->kernel,
                                         axis->before + axis->size + axis->after)
                        : window_taps(axis, position);
    return larger(length_of(counted), 1);
}

typedef struct axis_map axis_map;
struct axis_map {
    /* Writes the taps of each of the targets. */
    void (*find)(const axis_map *map, range targets, taps *found);
    /* Writes the weights of each target's taps, or of any run among them, `max_taps` apart. */
    void (*weigh)(const axis_map *map, range targets, const taps *found, double *weights);

    int64_t sources, targets, tap_stride, max_taps;
    /* The taps of n neighbouring targets lie within (n - 1) * advance + reach source elements. */
    double advance;
    int64_t reach;
    double weight_ns; /* an estimate of the time that `weigh` takes for a tap */
    int halvings;     /* of the weights in a tap table; see rescaling.h */
    union {
        resize_axis resize;
        pooling_axis pooling;
    };
};
