/* The weight's gradient, where a group has few filters: each tap of padded planes times `grad`.
 * A step of K is a band, which is as many positions of one image as are padded at a time. */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/padded_planes.h"
#include "kernels/simd/shuffle.h"

enum { TAPS_AT_ONCE = 9, MAX_BANDS = 1024 /* are added one after the other */ };

_Static_assert(PADDED_BYTES + STENCIL_WEIGHTS * VECTOR_BYTES <= SCRATCH_BYTES, "the totals fit");

typedef struct {
    pair size, counts;
} banding;

static banding bands_of(const conv_shape *shape) {
    pair max = stencil_limits(shape, (pair){1, 1}), whole = window_counts(&shape->window);
    pair size = {even_block_size(whole.height, max.height), smaller(whole.width, max.width)};
    return (banding){size,
                     {divide_up(whole.height, size.height), divide_up(whole.width, size.width)}};
}

/* Adds to the totals of the first few of some taps. Past the last, it takes that one again. */
static void add_taps(vec *totals, const padded_planes *padded, const element *pixels, range wanted,
                     const matrix *grad) {
    int64_t count = smaller(length_of(wanted), TAPS_AT_ONCE), taps[TAPS_AT_ONCE];
    int64_t rest = grad->columns % LANES, whole = grad->columns - rest;
    int64_t tap_row = wanted.first / padded->kernel.width;
    int64_t tap_column = wanted.first % padded->kernel.width;
    vec sums[TAPS_AT_ONCE];
    UNROLL
    for (int i = 0; i < TAPS_AT_ONCE; i++) {
        taps[i] = tap_row * padded->tap_row_stride + padded->tap_columns[tap_column];
        if (i + 1 < count && ++tap_column == padded->kernel.width) {
            tap_column = 0;
            tap_row++;
        }
        sums[i] = vec_splat(0);
    }
    for (int64_t row = 0; row < grad->rows; row++, pixels += padded->position_stride) {
        const element *factors = grad->data + row * grad->row_stride;
        for (int64_t x = 0; x < whole; x += LANES) {
            vec factor = vec_load(factors + x);
            UNROLL
            for (int i = 0; i < TAPS_AT_ONCE; i++)
                sums[i] = vec_fma(factor, vec_load(pixels + x + taps[i]), sums[i]);
        }
        if (rest == 0)
            continue;
        /* A pixel past the last position may be infinite, which a factor of 0 would not cancel. */
        vec factor = vec_load_first(factors + whole, rest);
        UNROLL
        for (int i = 0; i < TAPS_AT_ONCE; i++) {
            vec pixel = (vec)((mask)vec_load(pixels + whole + taps[i]) & mask_first(rest));
            sums[i] = vec_fma(factor, pixel, sums[i]);
        }
    }
    UNROLL
    for (int i = 0; i < TAPS_AT_ONCE; i++) {
        if (i < count)
            totals[i] += sums[i];
    }
}

/* `grad` is the band's place in a plane, and `plane` counts groups through all the images. */
static void add_band(const struct convolution *conv, const struct work_item *item,
                     const padded_planes *padded, int64_t plane, matrix grad, vec *totals) {
    const conv_shape *shape = &conv->shape;
    const box *region = &item->box;
    range taps = region->columns;
    int64_t inputs = length_of(region->rows), positions = window_position_count(&shape->window);
    for (int64_t input = 0; input < inputs; input++) {
        int64_t channel = plane * shape->in_channels + region->rows.first + input;
        copy_padded_plane(padded, input,
                          (const element *)item->inputs[NCHW_IMAGES] +
                              channel * window_pixel_count(&shape->window));
    }
    grad.data += (plane * shape->out_channels + region->channels.first) * positions;
    for (int64_t output = 0; output < length_of(region->channels); output++) {
        for (int64_t input = 0; input < inputs; input++, totals += length_of(taps)) {
            for (int64_t tap = taps.first; tap < taps.last; tap += TAPS_AT_ONCE)
                add_taps(totals + (tap - taps.first), padded,
                         padded->data + input * padded->plane_stride, (range){tap, taps.last},
                         &grad);
        }
        grad.data += positions;
    }
}

/* The same band of all the images comes first, since those share their padding. */
static void sum_group(const struct convolution *conv, const struct work_item *item, int64_t group,
                      vec *totals) {
    const conv_shape *shape = &conv->shape;
    banding bands = bands_of(shape);
    pair whole = window_counts(&shape->window);
    matrix plane = {item->inputs[NCHW_GRAD], whole.height, whole.width, whole.width, 1};
    for (int64_t step = item->k.first; step < item->k.last;) {
        int64_t band = step / shape->images;
        range rows = block_of(band / bands.counts.width, bands.size.height, whole.height);
        range columns = block_of(band % bands.counts.width, bands.size.width, whole.width);
        window fitted = window_part(&shape->window, rows, columns);
        padded_planes padded;
        prepare_padded_planes(&padded, item->scratch, &fitted, (pair){1, 1},
                              length_of(item->box.rows));
        for (; step < smaller((band + 1) * shape->images, item->k.last); step++)
            add_band(conv, item, &padded, (step - band * shape->images) * shape->groups + group,
                     matrix_block(plane, rows, columns), totals);
    }
}

static void run_stencil_weight(const void *state, const struct work_item *item) {
    const box *region = &item->box;
    int64_t outputs = length_of(region->channels);
    int64_t taps = length_of(region->columns), count = length_of(region->rows) * taps;
    vec *totals = (vec *)(item->scratch + PADDED_BYTES / ELEMENT_BYTES);
    for (int64_t group = region->groups.first; group < region->groups.last; group++) {
        memset(totals, 0, (size_t)(outputs * count) * sizeof *totals);
        sum_group(state, item, group, totals);
        element *to = item->output + (group - region->groups.first) * item->strides.groups;
        for (int64_t output = 0; output < outputs; output++, to += item->strides.channels) {
            for (int64_t i = 0; i < count; i++)
                to[i / taps * item->strides.rows + i % taps] =
                    vec_plain_nan(vec_splat(vec_sum(totals[output * count + i])))[0];
        }
    }
}

static double box_ns(const void *state, const extents *size, int64_t k) {
    const double setup_ns = 150, total_ns = 2;
    const conv_shape *shape = &((const struct convolution *)state)->shape;
    double band_ns = stencil_ns(&shape->window, bands_of(shape).size, size->rows, size->channels);
    band_ns *= (double)size->columns / (double)window_tap_count(&shape->window);
    double totals = (double)(size->channels * size->rows * size->columns);
    return (double)size->groups * ((double)k * band_ns + totals * total_ns + setup_ns);
}

bool plan_stencil_weight(struct convolution *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    if (shape->images == 0 || stencil_limits(shape, (pair){1, 1}).height == 0)
        return false;
    int64_t taps = window_tap_count(&shape->window);
    pair bands = bands_of(shape).counts;
    partition_spec grid = {
        .shape = {{1, shape->groups, shape->out_channels, shape->in_channels, taps}},
        .max = {.channels = STENCIL_WEIGHTS / filter_size(shape)},
        .align = {.columns = 8 * (int64_t)TAPS_AT_ONCE},
        .k = shape->images * bands.height * bands.width,
        .max_k = MAX_BANDS,
        .cost = box_ns,
    };
    plan_nchw_items(conv, plan, &grid, run_stencil_weight);
    return true;
}
