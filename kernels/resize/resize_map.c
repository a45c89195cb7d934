#include "kernels/resize/resize_map.h"

#include "kernels/separable/tap_table.h"

#include <inttypes.h>
#include <math.h>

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

/* PyTorch's nearest elements are found in integers, as doubles would miss some of those on an exact
 * boundary. The bias is then 0 or half an output. */

static void find_nearest_input(const axis_map *map, range targets, taps *found) {
    const resize_axis *axis = &map->resize;
    int64_t halves = 2 * targets.first + (axis->bias > 0);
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

/* The first output that picks this input or a later one. */
static int64_t first_to_pick(const resize_axis *axis, int64_t input) {
    int64_t lead = axis->bias > 0 ? axis->inputs : 0;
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

/* Without a call to libm, for numbers that an integer holds. */
static inline int64_t floor_of(double x) {
    int64_t whole = (int64_t)x;
    return whole - ((double)whole > x);
}

static inline double centre_of(const resize_axis *axis, int64_t output) {
    return ((double)output * axis->rise + axis->lead) / axis->run - axis->lag;
}

static inline taps nearest_to(const resize_axis *axis, double centre) {
    double place = centre + axis->bias;
    int64_t input = axis->rounds_up ? -floor_of(-place) : floor_of(place);
    return (taps){clamp(input, 0, axis->inputs - 1), 1};
}

/* From sizes, a centre is one division of whole numbers or halves, which is exact wherever the
 * centre is such a number too. */
static void find_input_exactly(const axis_map *map, range targets, taps *found) {
    for (int64_t output = targets.first; output < targets.last; output++)
        *found++ = nearest_to(&map->resize, centre_of(&map->resize, output));
}

/* ONNX's scales are float32, and its runtimes find the centre in that precision too. So 3 / 0.6 is
 * 5, although the float32 that stands for 0.6 is a little more. */
static void find_input_in_float32(const axis_map *map, range targets, taps *found) {
    const resize_axis *axis = &map->resize;
    float rise = (float)axis->rise, lead = (float)axis->lead, run = (float)axis->run;
    for (int64_t output = targets.first; output < targets.last; output++)
        *found++ = nearest_to(axis, ((float)output * rise + lead) / run - (float)axis->lag);
}

static inline double cubic_at(const cubic *piece, double t) {
    return ((piece->cube * t + piece->square) * t + piece->linear) * t + piece->constant;
}

static inline double filter_at(const resize_axis *axis, double t) {
    return t < 2 ? cubic_at(&axis->pieces[t >= 1], t) : 0;
}

/* The whole numbers from 0 to count - 1 that are above `low` and below `high`. */
static inline taps strictly_between(double low, double high, int64_t count) {
    int64_t first = clamp(floor_of(low) + 1, 0, count);
    return (taps){first, clamp(-floor_of(-high), first, count) - first};
}

/* The sum of the filter over some indices, in constant time. Over evenly spaced points, a cubic
 * averages its value in their middle, plus half of its second derivative times their variance. */
static double total_weight(const resize_axis *axis, double centre, range indices) {
    double width = axis->radius / axis->piece_count, spacing = axis->narrowing, total = 0;
    int64_t first = clamp(floor_of(centre - axis->radius) + 1, indices.first, indices.last);
    for (int end = 1 - axis->piece_count; end <= axis->piece_count; end++) {
        const cubic *piece = &axis->pieces[end > 0 ? end - 1 : -end];
        int64_t last = clamp(floor_of(centre + end * width) + 1, indices.first, indices.last);
        double count = (double)(last - first);
        double t = fabs((double)(first + last - 1) / 2 - centre) * spacing;
        double variance = (count * count - 1) * spacing * spacing * (1.0 / 12);
        total += count * (cubic_at(piece, t) + (3 * piece->cube * t + piece->square) * variance);
        first = last;
    }
    return total;
}

/* What all the weights of one output share. */
typedef struct {
    int64_t output;
    double centre, gain;
} footprint;

/* The weights add up to 1 by themselves, unless the filter is stretched or loses taps. */
static inline bool needs_gain(const resize_axis *axis) {
    return axis->drops_outside || axis->narrowing < 1;
}

static inline footprint footprint_of(const resize_axis *axis, int64_t output) {
    double centre = centre_of(axis, output);
    range counted = axis->drops_outside ? (range){0, axis->inputs} : (range){INT64_MIN, INT64_MAX};
    return (footprint){output, centre,
                       needs_gain(axis) ? 1 / total_weight(axis, centre, counted) : 1};
}

static inline double weight_of(const resize_axis *axis, footprint output, int64_t input) {
    double weight = filter_at(axis, fabs((double)input - output.centre) * axis->narrowing);
    if (input == 0 && !axis->drops_outside)
        weight += total_weight(axis, output.centre, (range){INT64_MIN, 0});
    if (input == axis->inputs - 1 && !axis->drops_outside)
        weight += total_weight(axis, output.centre, (range){axis->inputs, INT64_MAX});
    return weight * output.gain;
}

/* An output that lies on an input is that input alone, unless the filter is stretched. Its
 * neighbours have a weight of 0, which would turn an infinity into NaN. */
static void find_inputs(const axis_map *map, range targets, taps *found) {
    const resize_axis *axis = &map->resize;
    for (int64_t output = targets.first; output < targets.last; output++) {
        double centre = centre_of(axis, output);
        bool is_on_input = axis->narrowing == 1 && centre == (double)(int64_t)centre;
        double radius = is_on_input ? 1 : axis->radius;
        taps near = strictly_between(centre - radius, centre + radius, axis->inputs);
        *found++ = (taps){smaller(near.first, axis->inputs - 1), larger(near.count, 1)};
    }
}

static void weigh_inputs(const axis_map *map, range targets, const taps *found,
                         double *restrict weights) {
    const resize_axis *axis = &map->resize;
    for (int64_t output = targets.first; output < targets.last; output++, found++) {
        footprint own = footprint_of(axis, output);
        for (int64_t tap = 0; tap < found->count; tap++)
            weights[tap] = weight_of(axis, own, found->first + tap);
        weights += map->max_taps;
    }
}

/* Plain bilinear resizing is the usual case, and its tables are much of the time for a small
 * picture. Beyond an edge it gives the edge element, so it is enough to move the centre there. */
static inline double centre_inside(const resize_axis *axis, int64_t output) {
    double centre = centre_of(axis, output), last = (double)(axis->inputs - 1);
    centre = centre > 0 ? centre : 0;
    return centre < last ? centre : last;
}

static void find_two_inputs(const axis_map *map, range targets, taps *found) {
    const resize_axis axis = map->resize;
    for (int64_t output = targets.first; output < targets.last; output++) {
        double centre = centre_inside(&axis, output);
        *found++ = (taps){(int64_t)centre, 1 + (centre > (double)(int64_t)centre)};
    }
}

static void weigh_two_inputs(const axis_map *map, range targets, const taps *found,
                             double *restrict weights) {
    for (int64_t output = targets.first; output < targets.last; output++, found++) {
        double distance = fabs(centre_inside(&map->resize, output) - (double)found->first);
        weights[found->count > 1] = distance;
        weights[0] = 1 - distance;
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

/* When shrinking, many inputs in a row have the same few outputs. */
enum { REMEMBERED_FOOTPRINTS = 8 };

static void weigh_outputs(const axis_map *map, range targets, const taps *found,
                          double *restrict weights) {
    const resize_axis *axis = &map->resize;
    footprint recent[REMEMBERED_FOOTPRINTS];
    for (int i = 0; i < REMEMBERED_FOOTPRINTS; i++)
        recent[i].output = -1;
    for (int64_t input = targets.first; input < targets.last; input++, found++) {
        for (int64_t tap = 0; tap < found->count; tap++) {
            int64_t output = found->first + tap;
            footprint *known = &recent[(size_t)output % REMEMBERED_FOOTPRINTS];
            if (known->output != output)
                *known = footprint_of(axis, output);
            weights[tap] = weight_of(axis, *known, input);
        }
        weights += map->max_taps;
    }
}

static void place_centres(resize_axis *axis, resize_coordinates coordinates) {
    double from = (double)axis->inputs, to = (double)axis->outputs;
    bool starts_at_zero = coordinates == COORDINATES_ASYMMETRIC ||
                          (coordinates == COORDINATES_PYTORCH_HALF_PIXEL && axis->outputs == 1);
    axis->lead = starts_at_zero ? 0 : axis->rise / 2;
    axis->lag = starts_at_zero || coordinates == COORDINATES_TF_HALF_PIXEL ? 0 : 0.5;
    if (coordinates == COORDINATES_HALF_PIXEL_SYMMETRIC)
        axis->lag -= (from - to * axis->rise / axis->run) / 2;
    /* A single input is all there is to read, wherever the centres lie. */
    if (coordinates == COORDINATES_ALIGN_CORNERS && axis->inputs > 1) {
        axis->rise = from - 1;
        axis->run = fmax(to - 1, 1);
        axis->lead = axis->lag = 0;
    }
}

/* The cubic is Keys's. PyTorch takes its `a` from OpenCV, and with antialiasing from Pillow. */
static void choose_filter(resize_axis *axis, const resize_args *how) {
    bool is_onnx = how->coordinates != COORDINATES_TORCH;
    double stretch = how->antialias ? fmax(axis->rise / axis->run, 1) : 1;
    double a = is_onnx ? how->cubic_a : how->antialias ? -0.5 : -0.75;
    axis->piece_count = how->mode == RESIZE_BICUBIC ? 2 : 1;
    axis->pieces[0] = (cubic){1, -1};
    if (how->mode == RESIZE_BICUBIC) {
        axis->pieces[0] = (cubic){1, 0, -(a + 3), a + 2};
        axis->pieces[1] = (cubic){-4 * a, 8 * a, -5 * a, a};
    }
    axis->radius = stretch * axis->piece_count;
    axis->narrowing = 1 / stretch;
    axis->drops_outside = is_onnx ? how->exclude_outside : how->antialias;
}

static resize_axis filtered_axis(const resize_args *how, int64_t inputs, int64_t outputs,
                                 double scale) {
    resize_axis axis = {inputs, outputs, .rise = scale > 0 ? 1 : (double)inputs,
                        .run = scale > 0 ? scale : (double)outputs};
    choose_filter(&axis, how);
    place_centres(&axis, how->align_corners ? COORDINATES_ALIGN_CORNERS
                                            : (resize_coordinates)how->coordinates);
    return axis;
}

static axis_map onnx_nearest_map(const resize_args *how, int64_t inputs, int64_t outputs,
                                 double scale) {
    /* These coordinates follow from the sizes alone, the symmetric ones if the scale fits those. */
    bool is_symmetric = how->coordinates == COORDINATES_HALF_PIXEL_SYMMETRIC;
    bool has_scale = scale > 0 && how->coordinates != COORDINATES_ALIGN_CORNERS &&
                     !(is_symmetric && (float)scale * (float)inputs == (float)outputs);
    bool is_exact = !has_scale || is_symmetric;
    /* A centre that rounding has moved off a half still counts as a tie. */
    const double half = is_exact ? 0.5 : 0.5 + 1e-6;
    const double biases[] = {[ROUND_PREFER_FLOOR] = -half,
                             [ROUND_PREFER_CEIL] = half,
                             [ROUND_FLOOR] = 0,
                             [ROUND_CEIL] = 0};
    resize_axis axis = {inputs,
                        outputs,
                        .rise = has_scale ? 1 : (double)inputs,
                        .run = has_scale ? scale : (double)outputs,
                        .bias = biases[how->rounding],
                        .rounds_up =
                            how->rounding == ROUND_PREFER_FLOOR || how->rounding == ROUND_CEIL};
    place_centres(&axis, (resize_coordinates)how->coordinates);
    return (axis_map){is_exact ? find_input_exactly : find_input_in_float32, weigh_alike, inputs,
                      outputs, .resize = axis};
}

static resize_axis exact_axis(const resize_args *how, int64_t inputs, int64_t outputs) {
    return (resize_axis){inputs, outputs, .rise = (double)inputs, .run = (double)outputs,
                         .bias = how->mode == RESIZE_NEAREST_EXACT ? 0.5 : 0};
}

/* `width` is that of the open interval that holds a target's taps, give or take some rounding. */
static axis_map with_taps_within(axis_map map, double advance, double width) {
    map.advance = advance;
    map.tap_stride = 1;
    map.max_taps = smaller((int64_t)(width + 0.01) + 1, map.sources);
    map.reach = map.max_taps + 2;
    map.weight_ns = 3;
    return map;
}

/* An axis that keeps its size is copied, in any mode. */
axis_map resize_map(const resize_args *how, int64_t inputs, int64_t outputs, double scale) {
    bool is_nearest = how->mode < RESIZE_BILINEAR;
    bool is_kept = inputs == outputs && (scale == 0 || scale == 1);
    axis_map map = {find_inputs, weigh_inputs, inputs, outputs};
    if (is_kept || (is_nearest && how->coordinates == COORDINATES_TORCH))
        map = (axis_map){find_nearest_input, weigh_alike, inputs, outputs,
                         .resize = exact_axis(how, inputs, outputs)};
    else if (is_nearest)
        map = onnx_nearest_map(how, inputs, outputs, scale);
    else
        map.resize = filtered_axis(how, inputs, outputs, scale);
    if (map.resize.piece_count == 1 && map.resize.narrowing == 1) {
        map.find = find_two_inputs;
        map.weigh = weigh_two_inputs;
    }
    return with_taps_within(map, map.resize.rise / map.resize.run, 2 * map.resize.radius);
}

axis_map resize_gradient_map(const resize_args *how, int64_t inputs, int64_t outputs) {
    enum { FOOTPRINT_NS = 30 };
    if (how->mode < RESIZE_BILINEAR || inputs == outputs) {
        double advance = (double)outputs / (double)inputs;
        return with_taps_within((axis_map){find_nearest_outputs, weigh_alike, outputs, inputs,
                                           .resize = exact_axis(how, inputs, outputs)},
                                advance, advance);
    }
    resize_axis axis = filtered_axis(how, inputs, outputs, 0);
    double advance = axis.run / axis.rise;
    axis_map map =
        with_taps_within((axis_map){find_outputs, weigh_outputs, outputs, inputs, .resize = axis},
                         advance, 2 * axis.radius * advance);
    /* Each tap is another output. Its gain is a sum, and so is the weight of an edge. */
    if (map.max_taps > REMEMBERED_FOOTPRINTS)
        map.weight_ns = FOOTPRINT_NS;
    return map;
}
