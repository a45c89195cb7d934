/* The weight's gradient by Winograd's F(3x3, 4x4) and F(5x5, 2x2). At each of 36 points, the
 * transformed `grad` times the transformed `x` is a GEMM that sums over the tiles.
 *
 * Here `grad` takes the place of the weights in winograd_checks.h, with a filter for each channel.
 */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/winograd_tiles.h"
#include "kernels/simd/runs.h"

enum {
    BOX_CHANNELS = MAX_CHANNELS / 2,
    MAX_ROW_TILES = 1024,
    BOX_STRIDE = BOX_CHANNELS + LINE_ELEMENTS,
    SUMS_SCRATCH = MAX_POINTS * (BOX_CHANNELS * BOX_STRIDE + LINE_ELEMENTS),
    FACTOR_SCRATCH = MAX_POINTS * (MAX_TILES * BOX_STRIDE + LINE_ELEMENTS),
};
_Static_assert((SUMS_SCRATCH + 2 * FACTOR_SCRATCH) * ELEMENT_BYTES <= SCRATCH_BYTES,
               "A, B and the sums fit");

/* Writes the filters of a vector of input channels. */
ALWAYS_INLINE void transform_to_filters(element *to, const element *from, int64_t point_stride,
                                        int side) {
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
    copy_matrix(to, filter, &(matrix){(element *)taps, LANES, filter, 1, LANES});
}

static tiled_planes planes_of(const struct convolution *conv, const element *data,
                              const conv_shape *shape, int64_t group, range channels) {
    tiled_planes planes = tile_planes(data, shape->groups * shape->in_channels,
                                      (pair){shape->window.down.size, shape->window.across.size});
    int64_t first = shape->in_channels * group + channels.first;
    planes.data += first * planes.channel_stride;
    planes.channels = length_of(channels);
    planes.variant = conv->variant;
    planes.tiles = tile_grid(&conv->shape, conv->variant);
    return planes;
}

/* Returns the transformed gradient, with a row for each output and a column for each input. */
static tile_matrices sum_tiles(const struct convolution *conv, const struct work_item *item,
                               int64_t group) {
    const conv_shape *shape = &conv->shape;
    conv_shape reversed = conv_shape_reversed(shape);
    tiled_planes x = planes_of(conv, item->inputs[NCHW_IMAGES], shape, group, item->box.rows);
    tiled_planes grad =
        planes_of(conv, item->inputs[NCHW_GRAD], &reversed, group, item->box.channels);
    x.origin = (pair){-shape->window.down.before, -shape->window.across.before};
    int64_t block_tiles = even_block_size(length_of(item->k), MAX_TILES);
    tile_matrices sums = matrices_at(item->scratch, grad.channels, x.channels);
    tile_matrices grad_tiles = matrices_at(sums.data + SUMS_SCRATCH, block_tiles, grad.channels);
    tile_matrices x_tiles = matrices_at(grad_tiles.data + FACTOR_SCRATCH, block_tiles, x.channels);
    for (int64_t first = item->k.first; first < item->k.last; first += block_tiles) {
        range tiles = {first, smaller(first + block_tiles, item->k.last)};
        transform_gradient_tiles(&grad_tiles, &grad, tiles);
        transform_input_tiles(&x_tiles, &x, tiles);
        for (int64_t point = 0; point < MAX_POINTS; point++)
            gemm(&(struct gemm){
                grad.channels, round_up(x.channels, LANES), length_of(tiles),
                .a = {grad_tiles.data + point * grad_tiles.point_stride, 1, grad_tiles.tile_stride},
                .b = {x_tiles.data + point * x_tiles.point_stride, x_tiles.tile_stride, NR},
                .c = sums.data + point * sums.point_stride, .c_stride = sums.tile_stride,
                .accumulate = first > item->k.first});
    }
    return sums;
}

/* The item's tiles are whole rows of them. This gives their outputs' rows, through all images. */
static range output_rows(const struct convolution *conv, range tiles) {
    pair grid = tile_grid(&conv->shape, conv->variant);
    int64_t side = winograd_variants[conv->variant].tile, height = conv->shape.window.down.count;
    range rows = {tiles.first / grid.width, tiles.last / grid.width};
    return (range){rows.first / grid.height * height + rows.first % grid.height * side,
                   rows.last / grid.height * height + rows.last % grid.height * side};
}

/* The statistics of one channel's pixels that the window `down` reads for some rows of outputs. */
static weight_statistics channel_statistics(const tiled_planes *planes, int64_t channel,
                                            window_axis down, range rows) {
    weight_statistics statistics = {0};
    for (int64_t image = rows.first / down.count; image * down.count < rows.last; image++) {
        range own =
            overlap_of((range){rows.first - image * down.count, rows.last - image * down.count},
                       (range){0, down.count});
        range read = overlap_of((range){window_index(&down, own.first, 0),
                                        window_index(&down, own.last - 1, down.kernel)},
                                (range){0, down.size});
        const element *from =
            planes->data + image * planes->image_stride + channel * planes->channel_stride;
        int64_t end = read.last * planes->row_stride;
        for (int64_t i = read.first * planes->row_stride; i < end; i += LANES)
            add_weights(&statistics, vec_load_up_to(from + i, end - i));
    }
    return merge_lanes(&statistics);
}

/* Sets a bit for each of the box's outputs and inputs that Winograd may take. */
static void check_channels(const struct convolution *conv, const struct work_item *item,
                           int64_t group, uint64_t *outputs, uint64_t *inputs) {
    const conv_shape *shape = &conv->shape;
    conv_shape reversed = conv_shape_reversed(shape);
    tiled_planes x = planes_of(conv, item->inputs[NCHW_IMAGES], shape, group, item->box.rows);
    tiled_planes grad =
        planes_of(conv, item->inputs[NCHW_GRAD], &reversed, group, item->box.channels);
    range rows = output_rows(conv, item->k);
    *outputs = *inputs = 0;
    for (int64_t i = 0; i < grad.channels; i++) {
        weight_statistics of = channel_statistics(&grad, i, identity_window(grad.size).down, rows);
        *outputs |= (uint64_t)look_trained(&of, 1, length_of(rows) * grad.size.width) << i;
    }
    for (int64_t i = 0; *outputs && i < x.channels; i++) {
        vec sizes = channel_statistics(&x, i, shape->window.down, rows).sizes;
        *inputs |= (uint64_t)are_moderate(sizes * sizes) << i;
    }
}

static void compute_directly(const struct convolution *conv, const struct work_item *item,
                             int64_t group, element *output) {
    int64_t taps = length_of(item->box.columns), width = conv->shape.window.across.count;
    range rows = output_rows(conv, item->k);
    struct work_item part = *item;
    part.box.groups = (range){group, group + 1};
    part.k = (range){rows.first * width, rows.last * width};
    for (range inputs = {0, item->box.rows.first}; inputs.last < item->box.rows.last;) {
        inputs = next_block(inputs, MAX_DIRECT_WEIGHTS / taps, item->box.rows);
        part.box.columns = (range){inputs.first * taps, inputs.last * taps};
        part.output = output + (inputs.first - item->box.rows.first) * taps;
        run_direct_weight(conv, &part);
    }
}

/* Writes one output channel's filters for the inputs in the set. */
static void write_filters(element *to, const element *sums, int64_t point_stride, int64_t taps,
                          uint64_t inputs) {
    for (; inputs; inputs >>= LANES, sums += LANES, to += LANES * taps) {
        element filters[LANES * LONG_TAPS * LONG_TAPS];
        if (taps == (int64_t)SHORT_TAPS * SHORT_TAPS)
            transform_to_filters(filters, sums, point_stride, SHORT_TAPS);
        else
            transform_to_filters(filters, sums, point_stride, LONG_TAPS);
        for (int64_t i = 0; i < LANES; i++) {
            if (inputs >> i & 1)
                copy_run(to + i * taps, filters + i * taps, taps);
        }
    }
}

static void run_winograd_weight(const void *state, const struct work_item *item) {
    range groups = item->box.groups;
    for (int64_t group = groups.first; group < groups.last; group++) {
        element *output = item->output + (group - groups.first) * item->strides.groups;
        uint64_t outputs, inputs;
        check_channels(state, item, group, &outputs, &inputs);
        if (__builtin_popcountll(outputs) < length_of(item->box.channels) ||
            __builtin_popcountll(inputs) < length_of(item->box.rows))
            compute_directly(state, item, group, output);
        if (!inputs)
            continue;
        tile_matrices sums = sum_tiles(state, item, group);
        for (int64_t i = 0; i < length_of(item->box.channels); i++)
            write_filters(output + i * item->strides.channels, sums.data + i * sums.tile_stride,
                          sums.point_stride, length_of(item->box.columns),
                          outputs >> i & 1 ? inputs : 0);
    }
}

static double winograd_weight_ns(const void *state, const extents *size, int64_t k) {
    (void)state;
    double inputs_ns = transposing_ns(F4_3, size->rows);
    return (double)size->groups * (MAX_POINTS * gemm_ns(size->channels, size->rows, k) +
                                   (double)k * (transposing_ns(F4_3, size->channels) + inputs_ns) +
                                   (double)size->channels * inputs_ns);
}

/* A split is at least a row of tiles, which must be a short item. */
static bool suits(const conv_shape *shape, int variant, const void *unused) {
    return variant != F2_3 && suits_planes(shape, variant, unused) &&
           tile_grid(shape, variant).width <= MAX_ROW_TILES;
}

bool plan_winograd_weight(struct convolution *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    conv->variant =
        choose_variant(*shape, plan,
                       (winograd_options){&float_kernel, &float_kernel,
                                          window_position_count(&shape->window), suits});
    if (conv->variant < 0)
        return false;
    int64_t taps = window_tap_count(&shape->window);
    partition_spec grid = {
        .shape = {{1, shape->groups, shape->out_channels, shape->in_channels, taps}},
        .max = {.channels = BOX_CHANNELS, .rows = BOX_CHANNELS},
        .align = {.channels = LANES, .rows = 2 * (int64_t)LANES, .columns = taps},
        .k = tile_count(shape, conv->variant),
        .k_align = tile_grid(shape, conv->variant).width,
        .cost = winograd_weight_ns,
    };
    plan_nchw_items(conv, plan, &grid, run_winograd_weight);
    return true;
}
