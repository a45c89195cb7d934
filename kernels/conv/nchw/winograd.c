/* Winograd's F(4x4, 3x3), F(2x2, 3x3) and F(2x2, 5x5), forward and for the input's gradient.
 * At each point, the transformed tiles times the transformed filters is a GEMM. The tiles and
 * panels that winograd_checks.h rejects take the direct algorithm. */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/winograd_tiles.h"

_Static_assert(2 * MATRICES_SCRATCH * ELEMENT_BYTES <= SCRATCH_BYTES,
               "the inputs and the sums fit");

enum { MAX_INPUTS = 16 * MAX_CHANNELS }; /* so that the smallest box is still a short item */

/* The packed weight holds a B for each group, block of inputs and point, in that order. A flag for
 * each block and panel follows, and says whether its weights look trained. */
typedef struct {
    int64_t block_inputs, blocks, panels, panel_width;
    int64_t panel_stride, point_stride, block_stride;
} filter_layout;

static filter_layout layout_of(const conv_shape *shape, int variant) {
    int64_t inputs = round_up(even_block_size(shape->in_channels, MAX_CHANNELS), LANES);
    int64_t width = smaller(round_up(shape->out_channels, LANES), NR);
    int64_t panels = divide_up(shape->out_channels, NR), panel_stride = inputs * width;
    int64_t blocks = divide_up(shape->in_channels, inputs),
            point_stride = odd_stride(panels * panel_stride);
    int64_t block_stride = point_count(variant) * point_stride;
    return (filter_layout){inputs, blocks, panels, width, panel_stride, point_stride, block_stride};
}

static int64_t flags_offset(const conv_shape *shape, const filter_layout *layout) {
    return shape->groups * layout->blocks * layout->block_stride * ELEMENT_BYTES;
}

static bool panel_looks_trained(const conv_shape *shape, const filter_layout *layout,
                                const void *packed, int64_t group, int64_t panel) {
    const bool *flags = (const bool *)packed + flags_offset(shape, layout);
    bool all = true;
    for (int64_t block = group * layout->blocks; block < (group + 1) * layout->blocks; block++)
        all &= flags[block * layout->panels + panel];
    return all;
}

/* A panel is read and written in more streams than the processor follows by itself. */
ALWAYS_INLINE void prefetch_each(const element *first, int64_t stride, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        __builtin_prefetch(first + i * stride);
}

/* For the input's gradient, the weight's two channel axes change places and its taps reverse.
 * Returns whether the filters look trained. */
static bool make_panel(const struct convolution *conv, const element *weight, int64_t group,
                       range inputs, range outputs, element *to, const filter_layout *layout) {
    enum { INPUTS_AHEAD = 8 };
    conv_shape shape = as_forward(conv);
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
    filter_taps row = {first, {shape.window.across.kernel * stride, stride}, width};
    weight_statistics statistics[NR_VECTORS] = {0};
    for (int64_t input = inputs.first; input < inputs.last; input++, to += width) {
        matrix filters = {from + input * input_stride, count, length_of(outputs), 1, output_stride};
        prefetch_each(filters.data + INPUTS_AHEAD * input_stride, output_stride, filters.columns);
        prefetch_each(to + INPUTS_AHEAD * width, point_stride, point_count(conv->variant));
        copy_matrix(taps, NR, &filters);
        transform_filters(conv->variant, to, point_stride, row, statistics);
    }
    return look_trained(statistics, width / LANES, length_of(inputs) * count);
}

static void pack_weight(const void *state, const struct work *work) {
    const struct convolution *conv = state;
    conv_shape shape = as_forward(conv);
    filter_layout layout = layout_of(&shape, conv->variant);
    bool *flags = (bool *)work->packed + flags_offset(&shape, &layout);
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t panel = item % layout.panels, block = item / layout.panels;
        element *to = (element *)work->packed + block * layout.block_stride;
        flags[item] = make_panel(
            conv, work->inputs[NCHW_WEIGHT], block / layout.blocks,
            block_of(block % layout.blocks, layout.block_inputs, shape.in_channels),
            block_of(panel, NR, shape.out_channels), to + panel * layout.panel_stride, &layout);
    }
}

/* The cells that cover some pixels, or the panels that cover some channels. They lie alike whatever
 * the box is. */
static range blocks_over(range region, int64_t side) {
    return (range){region.first / side, divide_up(region.last, side)};
}

static pair dilation_of(const struct convolution *conv) {
    return (pair){conv->shape.window.down.dilation, conv->shape.window.across.dilation};
}

static int64_t tiles_in_cell(const struct convolution *conv) {
    return dilation_of(conv).height * dilation_of(conv).width;
}

static pair cell_size(const struct convolution *conv) {
    int64_t tile = winograd_variants[conv->variant].tile;
    return (pair){tile * dilation_of(conv).height, tile * dilation_of(conv).width};
}

/* The cells that hold any of some tiles. */
static tile_set cells_with(tile_set tiles, const tiled_planes *planes) {
    tile_set cells = 0;
    for (int64_t width = planes->tiles.width; tiles; tiles &= tiles - 1) {
        int64_t tile = __builtin_ctzll(tiles), row = tile / width / planes->dilation.height;
        cells |= (tile_set)1 << (row * width + tile % width) / planes->dilation.width;
    }
    return cells;
}

/* `block` comes with its sizes, and with the A, B and C of the first point. */
static void multiply_points(struct gemm block, const tile_matrices *inputs,
                            const tile_matrices *sums, int64_t points, int64_t point_stride,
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

/* Returns one group's result, still transformed, and adds to the tiles that it is wrong for. */
static tile_matrices multiply_group(const conv_shape *shape, const struct work_item *item,
                                    tiled_planes source, int64_t group, tile_set *rejected) {
    filter_layout layout = layout_of(shape, source.variant);
    pair each = source.tiles;
    int64_t tiles = length_of(item->box.images) * each.height * each.width;
    int64_t points = point_count(source.variant);
    int64_t first = item->box.channels.first, outputs = length_of(item->box.channels);
    tile_matrices sums = matrices_at(item->scratch, tiles, outputs);
    /* If nothing is added later, a point's sums replace inputs that have been used. */
    tile_matrices inputs =
        matrices_at(item->scratch + MATRICES_SCRATCH, tiles, layout.block_inputs);
    if (layout.blocks == 1)
        inputs.data = sums.data + sums.point_stride +
                      (points - 1) * larger(sums.point_stride - inputs.point_stride, 0);
    const element *packed = item->packed + group * layout.blocks * layout.block_stride +
                            first / NR * layout.panel_stride + first % NR;
    for (int64_t number = 0; number < layout.blocks; number++) {
        source.channels = length_of(block_of(number, layout.block_inputs, shape->in_channels));
        *rejected |= transform_input_tiles(&inputs, &source, (range){0, tiles});
        struct gemm block = {tiles,
                             round_up(outputs, LANES),
                             source.channels,
                             .a = {inputs.data, inputs.tile_stride, 1},
                             .b = {packed, layout.panel_width, layout.panel_stride},
                             .c = sums.data,
                             .c_stride = sums.tile_stride,
                             .accumulate = number > 0};
        multiply_points(block, &inputs, &sums, points, layout.point_stride,
                        number + 1 == layout.blocks);
        source.data += source.channels * source.channel_stride;
        packed += layout.block_stride;
    }
    return sums;
}

/* Computes some of the item's cells by the direct algorithm, within `part` of its box. */
static void compute_directly(const struct convolution *conv, const struct work_item *item,
                             tile_set cells, box part) {
    pair cell = cell_size(conv);
    range rows = blocks_over(part.rows, cell.height);
    range columns = blocks_over(part.columns, cell.width);
    if (cells == all_tiles(length_of(part.images) * length_of(rows) * length_of(columns))) {
        run_direct_part(conv, item, part);
        return;
    }
    while (cells) {
        int64_t first = __builtin_ctzll(cells), row = first / length_of(columns);
        int64_t column = columns.first + first % length_of(columns);
        int64_t count = smaller(first_tiles_in_a_row(cells), columns.last - column);
        cells &= ~all_tiles(first + count);
        int64_t image = item->box.images.first + row / length_of(rows);
        row = rows.first + row % length_of(rows);
        part.images = (range){image, image + 1};
        part.rows = overlap_of(item->box.rows, (range){row * cell.height, (row + 1) * cell.height});
        part.columns = overlap_of(item->box.columns,
                                  (range){column * cell.width, (column + count) * cell.width});
        run_direct_part(conv, item, part);
    }
}

static void run_group(const struct convolution *conv, const struct work_item *item,
                      const tiled_planes *source, const tiled_planes *target, int64_t group) {
    conv_shape shape = as_forward(conv);
    filter_layout layout = layout_of(&shape, conv->variant);
    range channels = item->box.channels, panels = blocks_over(channels, NR);
    int64_t tiles = length_of(item->box.images) * source->tiles.height * source->tiles.width;
    bool any_trained = false;
    for (int64_t panel = panels.first; panel < panels.last; panel++)
        any_trained |= panel_looks_trained(&shape, &layout, item->packed, group, panel);
    tile_set rejected = 0;
    if (any_trained) {
        tile_matrices sums = multiply_group(&shape, item, *source, group, &rejected);
        transform_output_tiles(target, &sums, (range){0, tiles},
                               bias_from(conv, item, group * shape.out_channels + channels.first));
    }
    box part = item->box;
    part.groups = (range){group, group + 1};
    for (int64_t panel = panels.first; panel < panels.last; panel++) {
        bool is_trained = panel_looks_trained(&shape, &layout, item->packed, group, panel);
        part.channels = overlap_of(channels, block_of(panel, NR, shape.out_channels));
        compute_directly(conv, item,
                         is_trained ? cells_with(rejected, source)
                                    : all_tiles(tiles / tiles_in_cell(conv)),
                         part);
    }
}

static void run_winograd(const void *state, const struct work_item *item) {
    const struct convolution *conv = state;
    const box *region = &item->box;
    conv_shape shape = as_forward(conv);
    pair cell = cell_size(conv), dilation = dilation_of(conv);
    range rows = blocks_over(region->rows, cell.height);
    range columns = blocks_over(region->columns, cell.width);
    tiled_planes source = tile_planes(item->inputs[NCHW_IMAGES], shape.groups * shape.in_channels,
                                      (pair){shape.window.down.size, shape.window.across.size});
    source.origin = (pair){window_index(&shape.window.down, rows.first * cell.height, 0),
                           window_index(&shape.window.across, columns.first * cell.width, 0)};
    source.variant = conv->variant;
    source.tiles = (pair){length_of(rows) * dilation.height, length_of(columns) * dilation.width};
    source.dilation = dilation;
    source.data += region->images.first * source.image_stride +
                   region->groups.first * shape.in_channels * source.channel_stride;
    tiled_planes target = {
        item->output,
        length_of(region->channels),
        item->strides.images,
        item->strides.channels,
        item->strides.rows,
        .size = {length_of(region->rows), length_of(region->columns)},
        .origin = {-(region->rows.first % cell.height), -(region->columns.first % cell.width)},
        .variant = conv->variant,
        .tiles = source.tiles,
        .dilation = dilation,
    };
    for (int64_t group = region->groups.first; group < region->groups.last; group++) {
        run_group(conv, item, &source, &target, group);
        source.data += shape.in_channels * source.channel_stride;
        target.data += item->strides.groups;
    }
}

static double winograd_ns(const void *state, const extents *size, int64_t k) {
    (void)k;
    conv_shape shape = as_forward(state);
    int variant = ((const struct convolution *)state)->variant;
    pair cell = cell_size(state);
    int64_t tiles = size->images * divide_up(size->rows, cell.height) *
                    divide_up(size->columns, cell.width) * tiles_in_cell(state);
    double transforms =
        transposing_ns(variant, shape.in_channels) + transform_ns(variant, size->channels);
    return (double)size->groups * (tiles_ns(float_kernel, &shape, variant, tiles, size->channels) +
                                   (double)tiles * transforms);
}

/* A box holds whole cells. Streaming would cut through those of a very wide plane. */
static bool suits_cells(const struct convolution *conv, const conv_shape *shape) {
    enum {
        MAX_CELL_INPUTS = 16 * MAX_INPUTS,
        MAX_WIDTH = GROUP_BYTES / ELEMENT_BYTES / (LONG_TILE * MAX_DILATION)
    };
    pair dilation = dilation_of(conv);
    return larger(dilation.height, dilation.width) <= MAX_DILATION &&
           tiles_in_cell(conv) <= MAX_TILES && shape->in_channels <= MAX_INPUTS &&
           shape->in_channels * tiles_in_cell(conv) <= MAX_CELL_INPUTS &&
           (tiles_in_cell(conv) == 1 || shape->window.across.count <= MAX_WIDTH);
}

/* The pixels that lie a dilation apart, as an axis of their own. */
static window_axis undilated(window_axis axis) {
    axis.count = divide_up(axis.count, axis.dilation);
    axis.dilation = 1;
    return axis;
}

/* A dilated layer is as much work as a plain one on more and smaller images. */
static int choose_dilated_variant(const struct convolution *conv, conv_shape shape,
                                  const op_plan *plan) {
    int64_t positions = divide_up(window_position_count(&conv->shape.window), tiles_in_cell(conv));
    shape.images *= tiles_in_cell(conv);
    shape.window = (window){undilated(shape.window.down), undilated(shape.window.across)};
    return choose_variant(
        shape, plan, (winograd_options){&float_kernel, &float_kernel, positions, suits_planes});
}

bool plan_winograd(struct convolution *conv, op_plan *plan) {
    conv_shape shape = as_forward(conv);
    if (conv->shape.window.down.stride > 1 || conv->shape.window.across.stride > 1 ||
        !suits_cells(conv, &shape))
        return false;
    int variant = conv->variant = choose_dilated_variant(conv, shape, plan);
    if (variant < 0)
        return false;
    filter_layout layout = layout_of(&shape, variant);
    int64_t items = shape.groups * layout.blocks * layout.panels;
    packed_kind kind = conv->pass == PASS_FORWARD ? PACKED_WINOGRAD : PACKED_WINOGRAD_FLIPPED;
    plan->packed.source = conv->weight;
    plan->packed.key = packed_key(kind, (uint64_t)(shape.groups * VARIANT_COUNT + variant));
    plan->packed.bytes = flags_offset(&shape, &layout) + items;
    plan_phase(plan, pack_weight, items, (double)layout.block_inputs * transposing_ns(variant, NR));

    pair size = window_counts(&shape.window), cell = cell_size(conv);
    int64_t cells = MAX_TILES / tiles_in_cell(conv);
    int64_t columns = smaller(divide_up(size.width, cell.width), cells);
    int64_t rows = smaller(divide_up(size.height, cell.height), cells / columns);
    partition_spec spec = {
        .shape = {{shape.images, shape.groups, shape.out_channels, size.height, size.width}},
        .max = {{cells / (rows * columns), 0, MAX_CHANNELS, rows * cell.height,
                 columns * cell.width}},
        .align = {.channels = NR, .rows = cell.height, .columns = cell.width},
        .k = 1, /* the inputs are not split: each split would need an output transform */
        .cost = winograd_ns,
    };
    plan_nchw_items(conv, plan, &spec, run_winograd);
    return true;
}
