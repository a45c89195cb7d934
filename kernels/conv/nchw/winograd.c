/* Winograd's F(4x4, 3x3), F(2x2, 3x3) and F(2x2, 5x5), forward and for the input's gradient.
 * At each point, the tiles' spectra times the filters' spectra is a matrix product. */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/winograd_tiles.h"

_Static_assert(2 * MATRICES_SCRATCH * ELEMENT_BYTES <= SCRATCH_BYTES, "two sets of spectra fit");

enum { MAX_INPUTS = 16 * MAX_CHANNELS }; /* so that the smallest box is still a short item */

/* The form holds a right factor for each group, block of inputs and point, in that order. */
typedef struct {
    int64_t block_inputs, blocks, panels;
    int64_t panel_step, point_stride, block_stride;
} filter_layout;

static filter_layout layout_of(const conv_shape *shape, const winograd_variant *grid) {
    int64_t inputs = round_up(even_block_size(shape->in_channels, MAX_CHANNELS), LANES);
    int64_t panels = divide_up(shape->out_channels, PANEL_COLUMNS),
            panel_step = inputs * PANEL_COLUMNS;
    int64_t blocks = divide_up(shape->in_channels, inputs),
            point_stride = odd_pitch(panels * panel_step);
    int64_t block_stride = point_count(grid) * point_stride;
    return (filter_layout){inputs, blocks, panels, panel_step, point_stride, block_stride};
}

ALWAYS_INLINE void transform_filters(element *to, int64_t point_stride, const element *taps,
                                     int64_t step, int side, int points) {
    vec half[POINTS][POINTS];
    UNROLL
    for (int64_t column = 0; column < side; column++) {
        vec v[POINTS];
        load_points(v, taps + column * step, side * step, side);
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
ALWAYS_INLINE void prefetch_each(const element *first, int64_t step, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        __builtin_prefetch(first + i * step);
}

/* For the input's gradient, the weight's two channel axes change places and its taps reverse. */
static void make_panel(const struct convolution *conv, const element *weight, int64_t group,
                       range inputs, range outputs, element *to, int64_t point_stride) {
    enum { INPUTS_AHEAD = 8 };
    conv_shape shape = as_forward(conv);
    int64_t points = choose_variant(conv).points;
    bool flipped = conv->pass == PASS_INPUT_GRADIENT;
    int64_t count = window_tap_count(&shape.window);
    int64_t input_stride = flipped ? shape.out_channels * count : count;
    int64_t output_stride = flipped ? count : shape.in_channels * count;
    const element *from = weight;
    from += group * shape.in_channels * shape.out_channels * count + outputs.first * output_stride;
    element taps[LONG_TAPS * LONG_TAPS * PANEL_COLUMNS] = {0};
    const element *first = flipped ? taps + (count - 1) * PANEL_COLUMNS : taps;
    int64_t step = flipped ? -PANEL_COLUMNS : PANEL_COLUMNS;
    for (int64_t input = inputs.first; input < inputs.last; input++, to += PANEL_COLUMNS) {
        matrix filters = {from + input * input_stride, count, length_of(outputs), 1, output_stride};
        prefetch_each(filters.data + INPUTS_AHEAD * input_stride, output_stride, filters.columns);
        prefetch_each(to + INPUTS_AHEAD * (int64_t)PANEL_COLUMNS, point_stride, points * points);
        copy_matrix(taps, PANEL_COLUMNS, &filters);
        for (int64_t lane = 0; lane < PANEL_COLUMNS; lane += LANES) {
            if (points == FEW_POINTS)
                transform_filters(to + lane, point_stride, first + lane, step, SHORT_TAPS,
                                  FEW_POINTS);
            else if (shape.window.across.kernel == SHORT_TAPS)
                transform_filters(to + lane, point_stride, first + lane, step, SHORT_TAPS, POINTS);
            else
                transform_filters(to + lane, point_stride, first + lane, step, LONG_TAPS, POINTS);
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
                   block_of(panel, PANEL_COLUMNS, shape.out_channels),
                   to + panel * layout.panel_step, layout.point_stride);
    }
}

/* The tiles that cover some cells. They lie alike whatever the box is. */
static range tiles_over(range region, int64_t side) {
    return (range){region.first / side, divide_up(region.last, side)};
}

/* `block` comes with its sizes, and with the factors and sums of the first point. */
static void multiply_points(product block, const point_matrices *inputs, const point_matrices *sums,
                            int64_t points, int64_t point_stride, bool is_last) {
    block.ahead.columns = divide_up(block.columns, PANEL_COLUMNS) * block.right.panel_step;
    for (int64_t point = 0; point < points; point++) {
        block.ahead.data = block.right.data + point_stride;
        block.ahead.rows = !is_last || point + 1 < points;
        multiply(&block);
        block.left.data += inputs->point_stride;
        block.right.data += point_stride;
        block.sums += sums->point_stride;
    }
}

/* Returns the spectra of one group's result. */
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
                            first / PANEL_COLUMNS * layout.panel_step + first % PANEL_COLUMNS;
    for (int64_t number = 0; number < layout.blocks; number++) {
        source.channels = length_of(block_of(number, layout.block_inputs, shape->in_channels));
        transform_input_tiles(&inputs, &source, (range){0, tiles});
        product block = {tiles,
                         round_up(outputs, LANES),
                         source.channels,
                         .left = {inputs.data, inputs.row_stride, 1},
                         .right = {packed, PANEL_COLUMNS, layout.panel_step},
                         .sums = sums.data,
                         .sums_step = sums.row_stride,
                         .adds = number > 0};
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

static double winograd_ns(const void *state, const extents *size, int64_t depth) {
    (void)depth;
    conv_shape shape = as_forward(state);
    winograd_variant grid = choose_variant(state);
    int64_t inputs = shape.in_channels, side = grid.tile;
    int64_t tiles = size->images * divide_up(size->rows, side) * divide_up(size->columns, side);
    double filters = (double)(inputs * divide_up(size->channels, LANES)) * PACK_VECTOR_NS / 2;
    double transforms = (double)tiles * (transform_ns(inputs) + transform_ns(size->channels));
    return (double)(size->groups * point_count(&grid)) *
           (multiply_ns(tiles, size->channels, inputs) + filters + transforms / MAX_POINTS);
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
               (double)layout.block_inputs * transform_ns(PANEL_COLUMNS));

    pair size = window_counts(&shape.window);
    int64_t side = grid.tile, columns = smaller(grid.tiles.width, MAX_TILES);
    int64_t rows = smaller(grid.tiles.height, MAX_TILES / columns);
    partition_spec spec = {
        .shape = {{shape.images, shape.groups, shape.out_channels, size.height, size.width}},
        .max = {{MAX_TILES / (rows * columns), 0, MAX_CHANNELS, rows * side, columns * side}},
        .align = {.channels = PANEL_COLUMNS, .rows = side, .columns = side},
        .k = 1, /* the inputs are not split: each part would invert its own spectra */
        .cost = winograd_ns,
    };
    plan_split_k(&conv->split_k, plan, &spec, (split_k_spec){.run = run_winograd});
    return true;
}
