#include "kernels/separable/axis_map.h"

#include <math.h>

/* Nearest elements are found in integers. Doubles would miss some of those on an exact boundary. */

static void find_nearest_input(const axis_map *map, range targets, taps *found) {
    const resize_axis *axis = &map->resize;
    int64_t halves = 2 * targets.first + (axis->how.mode == RESIZE_NEAREST_EXACT);
    int64_t divisor = 2 * axis->outputs;
    int64_t input = (int64_t)((__int128)halves * axis->inputs / divisor);
    int64_t rest = (int64_t)((__int128)halves * axis->inputs % divisor);
    int64_t whole = axis->inputs / axis->outputs, part = 2 * (axis->inputs % axis->outputs);
    for (int64_t output = targets.first; output < targets.last; output++) {
        *found++ = (taps){input, 1};
        bool carries = rest + part >= divisor;
        input += whole + carries;
        rest += part - carries * divisor;
    }
}

/* The first output that picks this element or a later one. */
static int64_t first_to_pick(const resize_axis *axis, int64_t input) {
    int64_t lead = axis->how.mode == RESIZE_NEAREST_EXACT ? axis->inputs : 0;
    int64_t divisor = 2 * axis->inputs;
    return (int64_t)(((__int128)input * 2 * axis->outputs - lead + divisor - 1) / divisor);
}

static void find_nearest_outputs(const axis_map *map, range targets, taps *found) {
    int64_t first = first_to_pick(&map->resize, targets.first);
    for (int64_t input = targets.first; input < targets.last; input++) {
        int64_t last = first_to_pick(&map->resize, input + 1);
        *found++ = (taps){first, last - first};
        first = last;
    }
}

static void weigh_alike(const axis_map *map, range targets, const taps *found, double *weights) {
    for (int64_t i = 0; i < length_of(targets); i++) {
        for (int64_t tap = 0; tap < found[i].count; tap++)
            weights[i * map->max_taps + tap] = 1;
    }
}

/* A filter is a cubic in the distance, for distances up to 1, and another up to 2. */
typedef struct {
    double constant, linear, square, cube;
} cubic;

static const cubic *filter_of(const resize_args *how) {
    static const cubic tent[2] = {{1, -1, 0, 0}};
    static const cubic sharp[2] = {{1, 0, -2.25, 1.25}, {3, -6, 3.75, -0.75}};
    static const cubic smooth[2] = {{1, 0, -2.5, 1.5}, {2, -4, 2.5, -0.5}};
    return how->mode == RESIZE_BILINEAR ? tent : how->antialias ? smooth : sharp;
}

static inline double cubic_at(const cubic *piece, double t) {
    return ((piece->cube * t + piece->square) * t + piece->linear) * t + piece->constant;
}

static inline double filter_at(const cubic *filter, double t) {
    return t < 2 ? cubic_at(&filter[t >= 1], t) : 0;
}

/* Without a call to libm, for numbers that an integer holds. */
static inline int64_t floor_of(double x) {
    int64_t whole = (int64_t)x;
    return whole - ((double)whole > x);
}

/* The whole numbers from 0 to count - 1 that are above `low` and below `high`. */
static inline taps strictly_between(double low, double high, int64_t count) {
    int64_t first = clamp(floor_of(low) + 1, 0, count);
    return (taps){first, clamp(-floor_of(-high), first, count) - first};
}

static inline double centre_of(const resize_axis *axis, int64_t output) {
    return ((double)output * axis->rise + axis->lead) / axis->run - axis->lag;
}

/* The sum of the filter over all input elements, in constant time. Over evenly spaced points, a
 * cubic averages its value in their middle, plus half of its second derivative times their
 * variance. */
static double total_weight(const resize_axis *axis, double centre) {
    const cubic *filter = filter_of(&axis->how);
    int pieces = axis->how.mode == RESIZE_BILINEAR ? 1 : 2;
    double width = axis->radius / pieces, spacing = axis->narrowing, total = 0;
    int64_t first = clamp(floor_of(centre - axis->radius) + 1, 0, axis->inputs);
    for (int end = 1 - pieces; end <= pieces; end++) {
        const cubic *piece = &filter[end > 0 ? end - 1 : -end];
        int64_t last = clamp(floor_of(centre + end * width) + 1, 0, axis->inputs);
        double count = (double)(last - first);
        double t = fabs((double)(first + last - 1) / 2 - centre) * spacing;
        double variance = (count * count - 1) * spacing * spacing * (1.0 / 12);
        total += count * (cubic_at(piece, t) + (3 * piece->cube * t + piece->square) * variance);
        first = last;
    }
    return total;
}

/* What all the weights of one output element share. */
typedef struct {
    int64_t output;
    double centre, gain;
} footprint;

static inline footprint footprint_of(const resize_axis *axis, int64_t output) {
    double centre = centre_of(axis, output);
    return (footprint){output, centre, axis->how.antialias ? 1 / total_weight(axis, centre) : 1};
}

/* Antialiasing drops the taps beyond an edge. Without it, they fall on the edge element. */
static inline double weight_of(const resize_axis *axis, const cubic *filter, footprint output,
                               int64_t input) {
    double offset = (double)input - output.centre;
    double weight = filter_at(filter, fabs(offset) * axis->narrowing);
    if (axis->how.antialias)
        return weight * output.gain;
    if (input == 0)
        weight += filter_at(filter, fabs(offset - 1)) + filter_at(filter, fabs(offset - 2));
    if (input == axis->inputs - 1)
        weight += filter_at(filter, fabs(offset + 1)) + filter_at(filter, fabs(offset + 2));
    return weight;
}

static void find_inputs(const axis_map *map, range targets, taps *found) {
    const resize_axis *axis = &map->resize;
    for (int64_t output = targets.first; output < targets.last; output++) {
        double centre = centre_of(axis, output);
        *found++ = strictly_between(centre - axis->radius, centre + axis->radius, axis->inputs);
    }
}

static void weigh_inputs(const axis_map *map, range targets, const taps *found,
                         double *restrict weights) {
    const resize_axis *axis = &map->resize;
    const cubic *filter = filter_of(&axis->how);
    for (int64_t output = targets.first; output < targets.last; output++, found++) {
        footprint own = footprint_of(axis, output);
        for (int64_t tap = 0; tap < found->count; tap++)
            weights[tap] = weight_of(axis, filter, own, found->first + tap);
        weights += map->max_taps;
    }
}

/* The inverse of centre_of. */
static inline double output_at(const resize_axis *axis, double centre) {
    return ((centre + axis->lag) * axis->run - axis->lead) / axis->rise;
}

static void find_outputs(const axis_map *map, range targets, taps *found) {
    const resize_axis *axis = &map->resize;
    for (int64_t input = targets.first; input < targets.last; input++) {
        *found++ = strictly_between(output_at(axis, (double)input - axis->radius),
                                    output_at(axis, (double)input + axis->radius), axis->outputs);
    }
}

/* When shrinking, many elements in a row have the same few outputs. */
static void weigh_outputs(const axis_map *map, range targets, const taps *found,
                          double *restrict weights) {
    enum { REMEMBERED = 8 };
    const resize_axis *axis = &map->resize;
    const cubic *filter = filter_of(&axis->how);
    footprint recent[REMEMBERED];
    for (int i = 0; i < REMEMBERED; i++)
        recent[i].output = -1;
    for (int64_t input = targets.first; input < targets.last; input++, found++) {
        for (int64_t tap = 0; tap < found->count; tap++) {
            int64_t output = found->first + tap;
            footprint *known = &recent[(size_t)output % REMEMBERED];
            if (known->output != output)
                *known = footprint_of(axis, output);
            weights[tap] = weight_of(axis, filter, *known, input);
        }
        weights += map->max_taps;
    }
}

static resize_axis resize_axis_of(const resize_args *how, int64_t inputs, int64_t outputs) {
    double from = (double)inputs, to = (double)outputs;
    double stretch = how->antialias && inputs > outputs ? from / to : 1;
    resize_axis axis = {*how, inputs, outputs, from, from / 2, to, 0.5};
    axis.radius = stretch * (how->mode == RESIZE_BICUBIC ? 2 : 1);
    axis.narrowing = 1 / stretch;
    /* A single input element is all there is to read, wherever the centres lie. */
    if (how->align_corners && inputs > 1) {
        axis.rise = from - 1;
        axis.run = (double)larger(outputs - 1, 1);
        axis.lead = axis.lag = 0;
    }
    return axis;
}

/* `width` is that of the open interval that holds a target's taps, give or take some rounding. */
static axis_map with_taps_within(axis_map map, double width) {
    map.tap_stride = 1;
    map.max_taps = smaller((int64_t)(width + 0.01) + 1, map.sources);
    map.reach = map.max_taps + 2;
    return map;
}

axis_map resize_map(const resize_args *how, int64_t inputs, int64_t outputs) {
    resize_axis axis = resize_axis_of(how, inputs, outputs);
    axis_map map = {find_inputs, weigh_inputs, inputs, outputs, .resize = axis};
    map.advance = axis.rise / axis.run;
    if (how->mode >= RESIZE_BILINEAR)
        return with_taps_within(map, 2 * axis.radius);
    map.find = find_nearest_input;
    map.weigh = weigh_alike;
    return with_taps_within(map, 0);
}

axis_map resize_gradient_map(const resize_args *how, int64_t inputs, int64_t outputs) {
    resize_axis axis = resize_axis_of(how, inputs, outputs);
    axis_map map = {find_outputs, weigh_outputs, outputs, inputs, .resize = axis};
    map.advance = axis.run / axis.rise;
    if (how->mode >= RESIZE_BILINEAR)
        return with_taps_within(map, 2 * axis.radius * map.advance);
    map.find = find_nearest_outputs;
    map.weigh = weigh_alike;
    return with_taps_within(map, map.advance);
}
