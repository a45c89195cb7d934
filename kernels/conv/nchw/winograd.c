/* Winograd's F(4x4, 3x3), F(2x2, 3x3) and F(2x2, 5x5), forward and for the input's gradient.
 * At each point, the transformed tiles times the transformed filters is a GEMM. */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/winograd_tiles.h"

_Static_assert(2 * MATRICES_SCRATCH * ELEMENT_BYTES <= SCRATCH_BYTES,
               "the inputs and the sums fit");

enum { MAX_INPUTS = 16 * MAX_CHANNELS }; /* so that the smallest box is still a short item */

/* The packed weight holds a B for each group, block of inputs and point, in that order. */
typedef struct {
    int64_t block_inputs, blocks, panels, panel_width;
    int64_t panel_stride, point_stride, block_stride;
} filter_layout;

static filter_layout layout_of(const conv_shape *shape, const winograd_variant *grid) {
    int64_t inputs = round_up(even_block_size(shape->in_channels, MAX_CHANNELS), LANES);
    int64_t width = smaller(round_up(shape->out_channels, LANES), NR);
    int64_t panels = divide_up(shape->out_channels, NR), panel_stride = inputs * width;
    int64_t blocks = divide_up(shape->in_channels, inputs),
            point_stride = odd_stride(panels * panel_stride);
    int64_t block_stride = point_count(grid) * point_stride;
    return (filter_layout){inputs, blocks, panels, width, panel_stride, point_stride, block_stride};
}

ALWAYS_INLINE void transform_filters(element *to, int64_t point_stride, const element *taps,
                                     int64_t stride, int side, int points) {
    vec half[POINTS][POINTS];
    UNROLL
    for (int64_t column = 0; column < side; column++) {
        vec v[POINTS];
        load_points(v, taps + column * stride, side * stride, side);
        evaluate(v, side, points);
        normalise(v, points);
        store_points((element *)&half[0][column], sizeof half[0] / ELEMENT_BYTES, v, points);
    }
    UNROLL
    for (int64_t row = 0; row < points; row++) {
        evaluate(half[row], side, points);
        normalise(half[row], points);
        store_points(to + row * points * point_stride, point_stride, half[row], points);
    }
}

/* A panel is read and written in more streams than the processor follows by itself. */
ALWAYS_INLINE void prefetch_each(const element *first, int64_t stride, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        __builtin_prefetch(first + i * stride);
}

/* For the input's gradient, the weight's two channel axes change places and its taps reverse. */
static void make_panel(const struct convolution *conv, const element *weight, int64_t group,
                       range inputs, range outputs, element *to, const filter_layout *layout) {
    enum { INPUTS_AHEAD = 8 };
    conv_shape shape = as_forward(conv);
    int64_t points = choose_variant(conv).points;
    int64_t width = layout->panel_width, point_stride = layout->point_stride;
    bool flipped = conv->pass == PASS_INPUT_GRADIENT;
    int64_t count = window_tap_count(&shape.window);
    int64_t input_stride = flipped ? shape.out_channels * count : count;
    int64_t output_stride = flipped ? count : shape.in_channels * count;
    const element *from = weight;
    from += group * shape.in_channels * shape.out_channels * count + outputs.first * output_stride;
    element taps[LONG_TAPS * LONG_TAPS * NR] = {0};
    const element *first = flipped ? taps + (count - 1) * NR : taps;
    int64_t stride = flipped ? -NR : NR;
    for (int64_t input = inputs.first; input < inputs.last; input++, to += width) {
        matrix filters = {from + input * input_stride, count, length_of(outputs), 1, output_stride};
        prefetch_each(filters.data + INPUTS_AHEAD * input_stride, output_stride, filters.columns);
        prefetch_each(to + INPUTS_AHEAD * width, point_stride, points * points);
        copy_matrix(taps, NR, &filters);
        for (int64_t lane = 0; lane < width; lane += LANES) {
            if (points == FEW_POINTS)
                transform_filters(to + lane, point_stride, first + lane, stride, SHORT_TAPS,
                                  FEW_POINTS);
            else if (shape.window.across.kernel == SHORT_TAPS)
                transform_filters(to + lane, point_stride, first + lane, stride, SHORT_TAPS,
                                  POINTS);
            else
                transform_filters(to + lane, point_stride, first + lane, stride, LONG_TAPS, POINTS);
        }
    }
}

static void pack_weight(const void *state, const struct work *work) {
    conv_shape shape = as_forward(state);
    winograd_variant grid = choose_variant(state);
    filter_layout layout = layout_of(&shape, &grid);
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t panel = item % layout.panels, block = item / layout.panels;
        element *to = (element *)work->packed + block * layout.block_stride;
        make_panel(state, work->inputs[INPUT_WEIGHT], block / layout.blocks,
                   block_of(block % layout.blocks, layout.block_inputs, shape.in_channels),
                   block_of(panel, NR, shape.out_channels), to + panel * layout.panel_stride,
                   &layout);
    }
}

/* The tiles that cover some pixels. They lie alike whatever the box is. */
static range tiles_over(range region, int64_t side) {
    return (range){region.first / side, divide_up(region.last, side)};
}

/* `block` comes with its sizes, and with the A, B and C of the first point. */
static void multiply_points(struct gemm block, const point_matrices *inputs,
                            const point_matrices *sums, int64_t points, int64_t point_stride,
                            bool is_last) {
    block.prefetch.columns = divide_up(block.n, NR) * block.b.panel_stride;
    for (int64_t point = 0; point < points; point++) {
        block.prefetch.data = block.b.data + point_stride;
        block.prefetch.rows = !is_last || point + 1 < points;
        gemm(&block);
        block.a.data += inputs->point_stride;
        block.b.data += point_stride;
        block.c += sums->point_stride;
    }
}

/* Returns one group's result, still transformed. */
static point_matrices multiply_group(const conv_shape *shape, const struct work_item *item,
                                     tiled_planes source, int64_t group) {
    filter_layout layout = layout_of(shape, &source.grid);
    pair each = source.grid.tiles;
    int64_t tiles = length_of(item->box.images) * each.height * each.width;
    int64_t points = point_count(&source.grid);
    int64_t first = item->box.channels.first, outputs = length_of(item->box.channels);
    point_matrices sums = point_matrices_at(item->scratch, tiles, outputs);
    /* If nothing is added later, a point's sums replace inputs that have been used. */
    point_matrices inputs =
        point_matrices_at(item->scratch + MATRICES_SCRATCH, tiles, layout.block_inputs);
    if (layout.blocks == 1)
        inputs.data = sums.data + sums.point_stride +
                      (points - 1) * larger(sums.point_stride - inputs.point_stride, 0);
    const element *packed = item->packed + group * layout.blocks * layout.block_stride +
                            first / NR * layout.panel_stride + first % NR;
    for (int64_t number = 0; number < layout.blocks; number++) {
        source.channels = length_of(block_of(number, layout.block_inputs, shape->in_channels));
        transform_input_tiles(&inputs, &source, (range){0, tiles});
        struct gemm block = {tiles,
                             round_up(outputs, LANES),
                             source.channels,
                             .a = {inputs.data, inputs.row_stride, 1},
                             .b = {packed, layout.panel_width, layout.panel_stride},
                             .c = sums.data,
                             .c_stride = sums.row_stride,
                             .accumulate = number > 0};
        multiply_points(block, &inputs, &sums, points, layout.point_stride,
                        number + 1 == layout.blocks);
        source.data += source.channels * source.channel_stride;
        packed += layout.block_stride;
    }
    return sums;
}

static void run_winograd(const void *state, const struct work_item *item) {
    const struct convolution *conv = state;
    const box *region = &item->box;
    conv_shape shape = as_forward(conv);
    winograd_variant grid = choose_variant(conv);
    int64_t side = grid.tile;
    range rows = tiles_over(region->rows, side), columns = tiles_over(region->columns, side);
    tiled_planes source = tile_planes(item->inputs[INPUT_IMAGES], shape.groups * shape.in_channels,
                                      (pair){shape.window.down.size, shape.window.across.size});
    source.origin = (pair){window_index(&shape.window.down, rows.first * side, 0),
                           window_index(&shape.window.across, columns.first * side, 0)};
    source.grid = (winograd_variant){side, grid.points, {length_of(rows), length_of(columns)}};
    source.data += region->images.first * source.image_stride +
                   region->groups.first * shape.in_channels * source.channel_stride;
    tiled_planes target = {
        item->output,
        length_of(region->channels),
        item->strides.images,
        item->strides.channels,
        item->strides.rows,
        .size = {length_of(region->rows), length_of(region->columns)},
        .origin = {-(region->rows.first % side), -(region->columns.first % side)},
        .grid = source.grid,
    };
    range tiles = {0, length_of(region->images) * length_of(rows) * length_of(columns)};
    for (int64_t group = region->groups.first; group < region->groups.last; group++) {
        point_matrices sums = multiply_group(&shape, item, source, group);
        transform_output_tiles(
            &target, &sums, tiles,
            bias_from(conv, item, group * shape.out_channels + region->channels.first));
        source.data += shape.in_channels * source.channel_stride;
        target.data += item->strides.groups;
    }
}

static double winograd_ns(const void *state, const extents *size, int64_t k) {
    (void)k;
    conv_shape shape = as_forward(state);
    winograd_variant grid = choose_variant(state);
    int64_t inputs = shape.in_channels, side = grid.tile;
    int64_t tiles = size->images * divide_up(size->rows, side) * divide_up(size->columns, side);
    double filters = (double)(inputs * divide_up(size->channels, LANES)) * PACK_VECTOR_NS / 2;
    double transforms = (double)tiles * (transform_ns(inputs) + transform_ns(size->channels));
    return (double)(size->groups * point_count(&grid)) *
           (gemm_ns(tiles, size->channels, inputs) + filters + transforms / MAX_POINTS);
}

bool plan_winograd(struct convolution *conv, op_plan *plan) {
    conv_shape shape = as_forward(conv);
    winograd_variant grid = choose_variant(conv);
    if (grid.points == 0 || shape.in_channels > MAX_INPUTS)
        return false;
    filter_layout layout = layout_of(&shape, &grid);
    int64_t blocks = shape.groups * layout.blocks;
    packed_kind kind = conv->pass == PASS_FORWARD ? PACKED_WINOGRAD : PACKED_WINOGRAD_FLIPPED;
    plan->packed.source = conv->weight;
    plan->packed.key = packed_key(kind, (uint64_t)(shape.groups * POINTS + grid.points));
    plan->packed.bytes = blocks * layout.block_stride * ELEMENT_BYTES;
    plan_phase(plan, pack_weight, blocks * layout.panels,
               (double)layout.block_inputs * transform_ns(NR));

    pair size = window_counts(&shape.window);
    int64_t side = grid.tile, columns = smaller(grid.tiles.width, MAX_TILES);
    int64_t rows = smaller(grid.tiles.height, MAX_TILES / columns);
    partition_spec spec = {
        .shape = {{shape.images, shape.groups, shape.out_channels, size.height, size.width}},
        .max = {{MAX_TILES / (rows * columns), 0, MAX_CHANNELS, rows * side, columns * side}},
        .align = {.channels = NR, .rows = side, .columns = side},
        .k = 1, /* the inputs are not split: each split would need an output transform */
        .cost = winograd_ns,
    };
    plan_nchw_items(conv, plan, &spec, run_winograd);
    return true;
}
