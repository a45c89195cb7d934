/* Depthwise convolution and any other with few filters in a group, forward and for the input's
 * gradient. There is no matrix to speak of, so each filter slides over padded planes. */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/padded_planes.h"
#include "kernels/simd/pin.h"
#include "kernels/simd/runs.h"

enum {
    MAX_SHARING = 3, /* taps that share their loads */
    MIN_GEMM_K = 12, /* from here on, a GEMM is quicker for the input's gradient */
};

/* One filter, over all the padded planes. */
typedef struct {
    const padded_planes *padded;
    int64_t inputs;
    const element *weights;
    int64_t input_stride, tap_stride; /* of the weights */
    element bias;

} stencil;

static pair spread_of(const struct convolution *conv) {
    const window *fitted = &conv->shape.window;
    return conv->pass == PASS_FORWARD ? (pair){1, 1}
                                      : (pair){fitted->down.stride, fitted->across.stride};
}

/* Adds `count` taps that lie one below the other, as the positions do, and so share their loads. */
ALWAYS_INLINE void add_taps(vec sums[STENCIL_ROWS], const element *pixels, int64_t stride,
                            const element *weights, int64_t weight_stride, int count) {
    vec factors[MAX_SHARING];
    UNROLL
    for (int tap = 0; tap < count; tap++)
        factors[tap] = vec_splat(weights[tap * weight_stride]);
    UNROLL
    for (int row = 0; row < STENCIL_ROWS + count - 1; row++) {
        vec pixel = vec_load(pixels + row * stride);
        PIN(pixel);
        UNROLL
        for (int tap = 0; tap < count; tap++) {
            if (row >= tap && row - tap < STENCIL_ROWS)
                sums[row - tap] = vec_fma(factors[tap], pixel, sums[row - tap]);
        }
    }
}

ALWAYS_INLINE void add_tap_rows(vec sums[STENCIL_ROWS], const stencil *filter, const element *from,
                                const element *weights, int64_t row, int count) {
    const padded_planes *padded = filter->padded;
    int64_t width = padded->kernel.width, sign = filter->tap_stride;
    from += row * padded->tap_row_stride;
    weights += row * width * sign;
    for (int64_t i = 0; i < width; i++)
        add_taps(sums, from + padded->tap_columns[i], padded->position_stride, weights + i * sign,
                 width * sign, count);
}

ALWAYS_INLINE void add_plane(vec sums[STENCIL_ROWS], const stencil *filter, const element *from,
                             const element *weights) {
    int64_t row = 0, height = filter->padded->kernel.height;
    if (filter->padded->taps_follow_positions) {
        for (; row + MAX_SHARING <= height; row += MAX_SHARING)
            add_tap_rows(sums, filter, from, weights, row, MAX_SHARING);
        if (row + 2 == height) {
            add_tap_rows(sums, filter, from, weights, row, 2);
            return;
        }
    }
    for (; row < height; row++)
        add_tap_rows(sums, filter, from, weights, row, 1);
}

/* Computes a vector in each of STENCIL_ROWS rows, and stores `size` of that. Inlined, it has gcc
 * prepare addresses for all its paths anew for each filter. */
static __attribute__((noinline)) void sum_column(const stencil *filter, const element *from,
                                                 element *to, int64_t stride, pair size) {
    vec sums[STENCIL_ROWS];
    UNROLL
    for (int row = 0; row < STENCIL_ROWS; row++)
        sums[row] = vec_splat(0);
    for (int64_t input = 0; input < filter->inputs; input++)
        add_plane(sums, filter, from + input * filter->padded->plane_stride,
                  filter->weights + input * filter->input_stride);

    element bias = filter->bias;
    if (size.height >= STENCIL_ROWS && size.width >= LANES) {
        UNROLL
        for (int row = 0; row < STENCIL_ROWS; row++) {
            __builtin_prefetch(to + (row + STENCIL_ROWS) * stride, 1);
            vec_store(to + row * stride, vec_plain_nan(sums[row] + bias));
        }
        return;
    }
    vec finished[STENCIL_ROWS];
    UNROLL
    for (int row = 0; row < STENCIL_ROWS; row++)
        finished[row] = vec_plain_nan(sums[row] + bias);
    for (int64_t row = 0; row < smaller(size.height, STENCIL_ROWS); row++)
        copy_run(to + row * stride, (element *)&finished[row], smaller(size.width, LANES));
}

/* The last vector of a row overlaps the one before it. */
static void slide(const stencil *filter, element *output, int64_t stride, pair size,
                  lookahead *next) {
    for (int64_t first = 0; first < size.height; first += STENCIL_ROWS) {
        const element *from = filter->padded->data + first * filter->padded->position_stride;
        for (int64_t column = 0; column < size.width; column += LANES) {
            int64_t x = larger(smaller(column, size.width - LANES), 0);
            look_ahead(next);
            sum_column(filter, from + x, output + first * stride + x, stride,
                       (pair){size.height - first, size.width});
        }
    }
}

static void run_filters(const struct convolution *conv, const struct work_item *item,
                        const padded_planes *padded, int64_t group, element *output,
                        lookahead next) {
    const box *region = &item->box;
    int64_t taps = padded->tap_count, outputs = conv->shape.out_channels,
            inputs = conv->shape.in_channels;
    const element *weights =
        (const element *)item->inputs[NCHW_WEIGHT] + group * outputs * inputs * taps;
    for (int64_t channel = region->channels.first; channel < region->channels.last; channel++) {
        const element *bias = bias_from(conv, item, group * outputs + channel);
        stencil filter =
            conv->pass == PASS_FORWARD
                ? (stencil){padded, inputs, weights + channel * inputs * taps, taps, 1}
                : (stencil){padded, outputs, weights + (channel + 1) * taps - 1, inputs * taps, -1};
        filter.bias = bias ? *bias : 0;

        slide(&filter, output + (channel - region->channels.first) * item->strides.channels,
              item->strides.rows, (pair){length_of(region->rows), length_of(region->columns)},
              &next);
    }
}

/* The next group's planes, still without their place. Empty unless whole rows are padded. */
static lookahead plan_lookahead(const padded_planes *padded, const box *region, int64_t inputs,
                                int64_t plane) {
    if (length_of(padded->columns) < padded->width)
        return (lookahead){0};
    int64_t count = length_of(padded->rows) * padded->width;
    matrix copied = {NULL, inputs, count, plane, 1};
    if (count == plane)
        copied = (matrix){NULL, 1, inputs * plane, 0, 1};
    int64_t turns = length_of(region->channels) * divide_up(length_of(region->rows), STENCIL_ROWS) *
                    divide_up(length_of(region->columns), LANES);
    return lookahead_over(copied, turns);
}

static void run_stencil(const void *state, const struct work_item *item) {
    const struct convolution *conv = state;
    const box *region = &item->box;
    conv_shape shape = as_forward(conv);
    window fitted = window_part(&shape.window, region->rows, region->columns);
    padded_planes padded;
    prepare_padded_planes(&padded, item->scratch, &fitted, spread_of(conv), shape.in_channels);
    const element *source = item->inputs[NCHW_IMAGES];
    int64_t plane_stride = window_pixel_count(&fitted);
    lookahead next = plan_lookahead(&padded, region, shape.in_channels, plane_stride);
    for (int64_t image = region->images.first; image < region->images.last; image++) {
        element *output = item->output + (image - region->images.first) * item->strides.images;
        for (int64_t group = region->groups.first; group < region->groups.last; group++) {
            const element *planes =
                source + (image * shape.groups + group) * shape.in_channels * plane_stride;
            for (int64_t input = 0; input < shape.in_channels; input++)
                copy_padded_plane(&padded, input, planes + input * plane_stride);
            next.rest.data =
                planes + shape.in_channels * plane_stride + padded.rows.first * padded.width;
            run_filters(conv, item, &padded, group,
                        output + (group - region->groups.first) * item->strides.groups, next);
        }
    }
}

static double box_ns(const void *state, const extents *size, int64_t k) {
    (void)k;
    conv_shape shape = as_forward(state);
    pair positions = {size->rows, size->columns};
    return stencil_ns(&shape.window, positions, shape.in_channels, 0) +
           (double)(size->images * size->groups) *
               stencil_ns(&shape.window, positions, shape.in_channels, size->channels);
}

bool plan_stencil(struct convolution *conv, op_plan *plan) {
    conv_shape shape = as_forward(conv);
    pair max = stencil_limits(&shape, spread_of(conv)), size = window_counts(&shape.window);
    /* The input's gradient has a row of its matrix for each tap, so few channels are enough. */
    bool has_matrix = conv->pass == PASS_INPUT_GRADIENT && shape.in_channels >= MIN_GEMM_K;
    if (max.height == 0 || has_matrix)
        return false;
    partition_spec grid = {
        .shape = {{shape.images, shape.groups, shape.out_channels, size.height, size.width}},
        .max = {.rows = max.height, .columns = max.width},
        .align = {.rows = STENCIL_ROWS, .columns = LANES},
        .k = 1, /* a stencil's sums are too short to split */
        .cost = box_ns,
    };
    plan_nchw_items(conv, plan, &grid, run_stencil);
    return true;
}
