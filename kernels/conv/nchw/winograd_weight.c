/* The weight's gradient by Winograd's F(3x3, 4x4) and F(5x5, 2x2). At each of 36 points, the
 * transformed `grad` times the transformed `x` is a GEMM that sums over the tiles. */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/winograd_tiles.h"

enum {
    BOX_CHANNELS = MAX_CHANNELS / 2,
    BOX_STRIDE = BOX_CHANNELS + LINE_ELEMENTS,
    SUMS_SCRATCH = MAX_POINTS * (BOX_CHANNELS * BOX_STRIDE + LINE_ELEMENTS),
    FACTOR_SCRATCH = MAX_POINTS * (MAX_TILES * BOX_STRIDE + LINE_ELEMENTS),
};
_Static_assert((SUMS_SCRATCH + 2 * FACTOR_SCRATCH) * ELEMENT_BYTES <= SCRATCH_BYTES,
               "A, B and the sums fit");

/* Writes the filters of up to a vector of input channels. */
ALWAYS_INLINE void transform_to_filters(element *to, const element *from, int64_t point_stride,
                                        int64_t count, int side) {
    vec half[POINTS][POINTS], taps[LONG_TAPS * LONG_TAPS];
    for (int64_t row = 0; row < POINTS; row++) {
        load_points(half[row], from + row * POINTS * point_stride, point_stride, POINTS);
        normalise(half[row], POINTS);
        transform_output(half[row], side, POINTS);
    }
    for (int64_t column = 0; column < side; column++) {
        vec v[POINTS];
        load_points(v, (element *)&half[0][column], sizeof half[0] / ELEMENT_BYTES, POINTS);
        normalise(v, POINTS);
        transform_output(v, side, POINTS);
        for (int64_t row = 0; row < side; row++)
            taps[row * side + column] = vec_plain_nan(v[row]);
    }
    int64_t filter = (int64_t)side * side;
    copy_matrix(to, filter, &(matrix){(element *)taps, count, filter, 1, LANES});
}

static tiled_planes planes_of(const struct convolution *conv, const element *data,
                              const conv_shape *shape, int64_t group, range channels) {
    tiled_planes planes = tile_planes(data, shape->groups * shape->in_channels,
                                      (pair){shape->window.down.size, shape->window.across.size});
    int64_t first = shape->in_channels * group + channels.first;
    planes.data += first * planes.channel_stride;
    planes.channels = length_of(channels);
    planes.grid = choose_variant(conv);
    return planes;
}

/* Returns the transformed gradient, with a row for each output and a column for each input. */
static point_matrices sum_tiles(const struct convolution *conv, const struct work_item *item,
                                int64_t group) {
    const conv_shape *shape = &conv->shape;
    conv_shape reversed = conv_shape_reversed(shape);
    tiled_planes x = planes_of(conv, item->inputs[INPUT_IMAGES], shape, group, item->box.rows);
    tiled_planes grad =
        planes_of(conv, item->inputs[INPUT_GRAD], &reversed, group, item->box.channels);
    x.origin = (pair){-shape->window.down.before, -shape->window.across.before};
    int64_t block_tiles = even_block_size(length_of(item->k), MAX_TILES);
    point_matrices sums = point_matrices_at(item->scratch, grad.channels, x.channels);
    point_matrices grad_tiles =
        point_matrices_at(sums.data + SUMS_SCRATCH, block_tiles, grad.channels);
    point_matrices x_tiles =
        point_matrices_at(grad_tiles.data + FACTOR_SCRATCH, block_tiles, x.channels);
    for (int64_t first = item->k.first; first < item->k.last; first += block_tiles) {
        range tiles = {first, smaller(first + block_tiles, item->k.last)};
        transform_gradient_tiles(&grad_tiles, &grad, tiles);
        transform_input_tiles(&x_tiles, &x, tiles);
        for (int64_t point = 0; point < MAX_POINTS; point++)
            gemm(&(struct gemm){
                grad.channels, round_up(x.channels, LANES), length_of(tiles),
                .a = {grad_tiles.data + point * grad_tiles.point_stride, 1, grad_tiles.row_stride},
                .b = {x_tiles.data + point * x_tiles.point_stride, x_tiles.row_stride, NR},
                .c = sums.data + point * sums.point_stride, .c_stride = sums.row_stride,
                .accumulate = first > item->k.first});
    }
    return sums;
}

static void write_filters(const struct work_item *item, const point_matrices *sums,
                          element *output) {
    int64_t inputs = length_of(item->box.rows), taps = length_of(item->box.columns);
    for (int64_t channel = 0; channel < length_of(item->box.channels); channel++) {
        for (int64_t input = 0; input < inputs; input += LANES) {
            element *to = output + channel * item->strides.channels + input * taps;
            const element *from = sums->data + channel * sums->row_stride + input;
            int64_t count = smaller(inputs - input, LANES);
            if (taps == (int64_t)SHORT_TAPS * SHORT_TAPS)
                transform_to_filters(to, from, sums->point_stride, count, SHORT_TAPS);
            else
                transform_to_filters(to, from, sums->point_stride, count, LONG_TAPS);
        }
    }
}

static void run_winograd_weight(const void *state, const struct work_item *item) {
    range groups = item->box.groups;
    for (int64_t group = groups.first; group < groups.last; group++) {
        point_matrices sums = sum_tiles(state, item, group);
        write_filters(item, &sums, item->output + (group - groups.first) * item->strides.groups);
    }
}

static double winograd_weight_ns(const void *state, const extents *size, int64_t k) {
    (void)state;
    return (double)size->groups *
           (MAX_POINTS * gemm_ns(size->channels, size->rows, k) +
            (double)k * (transform_ns(size->channels) + transform_ns(size->rows)) +
            (double)size->channels * transform_ns(size->rows));
}

bool plan_winograd_weight(struct convolution *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    pair tiles = choose_variant(conv).tiles;
    if (tiles.height == 0)
        return false;
    int64_t taps = window_tap_count(&shape->window);
    partition_spec grid = {
        .shape = {{1, shape->groups, shape->out_channels, shape->in_channels, taps}},
        .max = {.channels = BOX_CHANNELS, .rows = BOX_CHANNELS},
        .align = {.channels = LANES, .rows = 2 * (int64_t)LANES, .columns = taps},
        .k = shape->images * tiles.height * tiles.width,
        .cost = winograd_weight_ns,
    };
    plan_nchw_items(conv, plan, &grid, run_winograd_weight);
    return true;
}
