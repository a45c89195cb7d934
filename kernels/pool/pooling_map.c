/* Pooling along one axis, as an axis map. */
#include "kernels/pool/geometry.h"
#include "kernels/separable/tap_table.h"

static void find_inputs(const axis_map *map, range targets, taps *found) {
    const window_axis *axis = &map->pooling.window;
    for (int64_t position = targets.first; position < targets.last; position++) {
        range inside = window_taps(axis, position);
        *found++ = (taps){window_index(axis, position, inside.first), length_of(inside)};
    }
}

axis_map pooling_map(const window_axis *axis, bool count_pads) {
    return (axis_map){
        find_inputs,
        weigh_alike,
        .sources = axis->size,
        .targets = axis->count,
        .tap_stride = axis->dilation,
        .max_taps = window_most_taps(axis),
        .advance = (double)axis->stride,
        .reach = smaller(window_reach(axis), axis->size),
        .weight_ns = 1.5,
        .pooling = {*axis, count_pads},
    };
}

/* Of the windows that span an element, those with a tap on it start at a multiple of the dilation
 * from it. That congruence holds for every tap_stride-th position, or for none. */
static taps on_the_dilation(const axis_map *map, int64_t index, range spanning) {
    const pooling_axis *pooling = &map->pooling;
    int64_t distance = index - window_index(&pooling->window, spanning.first, 0);
    if (spanning.first >= spanning.last || distance % pooling->common != 0)
        return (taps){0};
    int64_t skip =
        (int64_t)((__int128)(distance / pooling->common) * pooling->inverse % map->tap_stride);
    return (taps){spanning.first + skip, divide_up(length_of(spanning) - skip, map->tap_stride)};
}

static void find_windows(const axis_map *map, range targets, taps *found) {
    const window_axis *axis = &map->pooling.window;
    for (int64_t index = targets.first; index < targets.last; index++) {
        range spanning = windows_spanning(axis, (range){index, index + 1});
        *found++ = axis->dilation == 1 ? (taps){spanning.first, length_of(spanning)}
                                       : on_the_dilation(map, index, spanning);
    }
}

static void weigh_windows(const axis_map *map, range targets, const taps *found, double *weights) {
    range interior = window_interior(&map->pooling.window);
    double usual = 1 / (double)map->pooling.window.kernel;
    for (int64_t index = targets.first; index < targets.last; index++, found++) {
        for (int64_t tap = 0; tap < found->count; tap++) {
            int64_t position = found->first + tap * map->tap_stride;
            bool whole = position >= interior.first && position < interior.last;
            weights[tap] = whole ? usual : 1 / (double)pooling_divisor(&map->pooling, position);
        }
        weights += map->max_taps;
    }
}

/* Euclid's algorithm, which keeps each remainder as a multiple of the stride. */
static void relate_stride_and_dilation(pooling_axis *pooling) {
    int64_t rest = pooling->window.stride, next_rest = pooling->window.dilation;
    int64_t factor = 1, next_factor = 0;
    while (next_rest != 0) {
        int64_t quotient = rest / next_rest;
        int64_t new_rest = rest % next_rest, new_factor = factor - quotient * next_factor;
        rest = next_rest;
        factor = next_factor;
        next_rest = new_rest;
        next_factor = new_factor;
    }
    pooling->common = rest;
    pooling->inverse = factor < 0 ? factor + pooling->window.dilation / rest : factor;
}

axis_map pooling_gradient_map(const window_axis *axis, bool count_pads) {
    pooling_axis pooling = {*axis, count_pads};
    relate_stride_and_dilation(&pooling);
    int64_t tap_stride = axis->dilation / pooling.common;
    return (axis_map){
        find_windows,
        weigh_windows,
        .sources = axis->count,
        .targets = axis->size,
        .tap_stride = tap_stride,
        .max_taps = divide_up(window_overlap(axis), tap_stride),
        .advance = 1 / (double)axis->stride,
        .reach = window_overlap(axis) + 1,
        .weight_ns = 3,
        .pooling = pooling,
    };
}
