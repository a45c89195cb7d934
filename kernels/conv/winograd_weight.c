/* The weight's gradient by Winograd's F(3x3, 4x4) and F(5x5, 2x2). At each of 36 points, the
 * spectra of `grad` times those of `x` is a matrix product that sums over the tiles. */
#include "kernels/conv/spectra.h"

enum {
    BOX_CHANNELS = MOST_CHANNELS / 2,
    BOX_PITCH = BOX_CHANNELS + LINE_ELEMENTS,
    SUMS_SCRATCH = SPECTRUM * (BOX_CHANNELS * BOX_PITCH + LINE_ELEMENTS),
    FACTOR_SCRATCH = SPECTRUM * (MOST_TILES * BOX_PITCH + LINE_ELEMENTS),
};
_Static_assert((SUMS_SCRATCH + 2 * FACTOR_SCRATCH) * ELEMENT_BYTES <= SCRATCH_BYTES,
               "three sets of spectra fit");

/* Writes the filters of up to a vector of input channels. */
ALWAYS_INLINE void invert_filters(element *to, const element *from, int64_t point_step,
                                  int64_t count, bool rectify, int side) {
    vec half[POINTS][POINTS], taps[LONG_TAPS * LONG_TAPS];
    for (int64_t row = 0; row < POINTS; row++) {
        load_points(half[row], from + row * POINTS * point_step, point_step, POINTS);
        normalise(half[row], POINTS);
        combine_points(half[row], side, POINTS);
    }
    for (int64_t column = 0; column < side; column++) {
        vec v[POINTS];
        load_points(v, (element *)&half[0][column], sizeof half[0] / ELEMENT_BYTES, POINTS);
        normalise(v, POINTS);
        combine_points(v, side, POINTS);
        for (int64_t row = 0; row < side; row++)
            taps[row * side + column] = vec_finish(v[row], rectify);
    }
    int64_t filter = (int64_t)side * side;
    copy_matrix(to, filter, &(matrix){(element *)taps, count, filter, 1, LANES});
}

static tiled_planes planes_of(const td_tensor *tensor, const convolution *work, int64_t group,
                              range channels) {
    tiled_planes planes = tile_planes(tensor, 0);
    int64_t first = channel_count(tensor) / work->shape.groups * group + channels.first;
    planes.data += first * planes.channel_step;
    planes.channels = length_of(channels);
    planes.grid = scheme_of(work);
    return planes;
}

/* Returns the gradient's spectra, with a row for each output and a column for each input. */
static spectra sum_tiles(const convolution *work, const struct work_item *item, int64_t group) {
    const layer *shape = &work->shape;
    tiled_planes x = planes_of(work->x, work, group, item->box.rows);
    tiled_planes grad = planes_of(work->grad, work, group, item->box.channels);
    x.origin = (pair){-shape->window.down.before, -shape->window.across.before};
    int64_t step = even_block_size(length_of(item->k), MOST_TILES);
    spectra sums = spectra_at(item->scratch, grad.channels, x.channels);
    spectra left = spectra_at(sums.data + SUMS_SCRATCH, step, grad.channels);
    spectra right = spectra_at(left.data + FACTOR_SCRATCH, step, x.channels);
    for (int64_t first = item->k.first; first < item->k.last; first += step) {
        range tiles = {first, smaller(first + step, item->k.last)};
        gradient_spectra(&left, &grad, tiles);
        input_spectra(&right, &x, tiles);
        for (int64_t point = 0; point < SPECTRUM; point++)
            multiply(&(product){
                grad.channels, round_up(x.channels, LANES), length_of(tiles),
                .left = {left.data + point * left.point_step, 1, left.pitch},
                .right = {right.data + point * right.point_step, right.pitch, PANEL_COLUMNS},
                .sums = sums.data + point * sums.point_step, .sums_step = sums.pitch,
                .adds = first > item->k.first});
    }
    return sums;
}

static void write_filters(const struct work_item *item, const spectra *sums, element *output) {
    int64_t inputs = length_of(item->box.rows), taps = length_of(item->box.columns);
    for (int64_t channel = 0; channel < length_of(item->box.channels); channel++) {
        for (int64_t input = 0; input < inputs; input += LANES) {
            element *to = output + channel * item->strides.channels + input * taps;
            const element *from = sums->data + channel * sums->pitch + input;
            int64_t count = smaller(inputs - input, LANES);
            if (taps == (int64_t)SHORT_TAPS * SHORT_TAPS)
                invert_filters(to, from, sums->point_step, count, false, SHORT_TAPS);
            else
                invert_filters(to, from, sums->point_step, count, false, LONG_TAPS);
        }
    }
}

static void run_winograd_weight(const void *state, const struct work_item *item) {
    range groups = item->box.groups;
    for (int64_t group = groups.first; group < groups.last; group++) {
        spectra sums = sum_tiles(state, item, group);
        write_filters(item, &sums, item->output + (group - groups.first) * item->strides.groups);
    }
}

static double winograd_weight_ns(const void *state, const extents *size, int64_t depth) {
    (void)state;
    return (double)size->groups *
           (SPECTRUM * multiply_ns(size->channels, size->rows, depth) +
            (double)depth * (spectrum_ns(size->channels) + spectrum_ns(size->rows)) +
            (double)size->channels * spectrum_ns(size->rows));
}

bool plan_winograd_weight(convolution *work, op_plan *plan) {
    const layer *shape = &work->shape;
    pair tiles = scheme_of(work).tiles;
    if (tiles.height == 0)
        return false;
    int64_t taps = window_tap_count(&shape->window);
    partition_spec grid = {
        .shape = {{1, shape->groups, shape->outputs, shape->inputs, taps}},
        .max = {.channels = BOX_CHANNELS, .rows = BOX_CHANNELS},
        .align = {.channels = LANES, .rows = PANEL_COLUMNS, .columns = taps},
        .k = shape->images * tiles.height * tiles.width,
        .cost = winograd_weight_ns,
    };
    plan_split_k(&work->split_k, plan, &grid, (split_k_spec){.run = run_winograd_weight});
    return true;
}
