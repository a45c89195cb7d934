/* Winograd's convolution. An item takes a block of tiles through all three steps, so that they stay
 * in L2: the input transform, a GEMM at each point for one panel of filters, and the output
 * transform for that panel.
 *
 * With few tiles and many filters, threads should rather divide the filters. Then the inputs are
 * transformed in a phase of their own, and shared through the workspace.
 *
 * The tiles and panels that winograd_checks.h rejects take the indirect algorithm. */
#include "kernels/conv/nhwc/algorithms.h"
#include "kernels/conv/nhwc/winograd_tiles.h"

enum {
    /* Filters that do not stay in L2 should meet this many tiles each time that they are read. */
    STREAMING_TILES = 4 * MR,
    L2_BYTES = 768 << 10,
    MAX_SHARED_TILES = 64,
    MAX_SHARED_BYTES = 8 << 20,
    FILTER_ROWS = 32, /* of a panel, in an item of their transform */
};

/* The transformed filters are panels too, whose rows are in the order [point][C/groups]. */
static int64_t panel_rows(const conv_shape *shape, int variant) {
    int64_t points = winograd_variants[variant].filter_points;
    return points * points * shape->in_channels;
}

static int64_t filter_bytes(const conv_shape *shape, int variant) {
    return panel_offset(shape, shape->groups, 0, panel_rows(shape, variant)) * ELEMENT_BYTES;
}

static int64_t matrices_size(int variant, int64_t tiles, int64_t channels) {
    return point_count(variant) * matrices_at(NULL, tiles, channels).point_stride;
}

/* An item of the filters' transform is a block of a panel's rows. A flag for each item follows the
 * transformed filters, and says whether its weights look trained. */
static int64_t blocks_in_panel(const conv_shape *shape) {
    return divide_up(shape->in_channels, FILTER_ROWS);
}

static bool *trained_flags(const struct nhwc_conv *conv, const struct work *work) {
    return (bool *)work->packed + filter_bytes(&conv->shape, conv->variant);
}

static void run_filter_transform(const void *state, const struct work *work) {
    const struct nhwc_conv *conv = state;
    const conv_shape *shape = &conv->shape;
    int64_t channels = shape->in_channels, blocks = blocks_in_panel(shape);
    int64_t panels = divide_up(shape->out_channels, NR);
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t group = item / blocks / panels, filter = item / blocks % panels * NR;
        int64_t width = panel_width(shape, filter), stride = channels * width;
        const element *from = work->inputs[INPUT_WEIGHT];
        element *to = work->packed, *taps = work->scratch;
        from += group * weights_elements(&conv->weights);
        to += panel_offset(shape, group, filter, panel_rows(shape, conv->variant));
        range rows = {item % blocks * channels / blocks, (item % blocks + 1) * channels / blocks};
        int64_t tap_size = odd_stride(length_of(rows) * width);
        for (int64_t tap = 0; tap < conv->weights.taps; tap++)
            unpack_weights(&conv->weights, taps + tap * tap_size, from, filter, tap, rows);
        filter_taps row = {taps, {tap_size, shape->window.down.kernel * tap_size}, width};
        weight_statistics statistics[NR_VECTORS] = {0};
        for (int64_t i = rows.first; i < rows.last; i++, row.data += width)
            transform_filters(conv->variant, to + i * width, stride, row, statistics);
        trained_flags(conv, work)[item] = look_trained(
            statistics, width / LANES, length_of(rows) * window_tap_count(&shape->window));
    }
}

static bool panel_looks_trained(const struct nhwc_conv *conv, const struct work *work,
                                int64_t group, int64_t filter) {
    int64_t blocks = blocks_in_panel(&conv->shape);
    int64_t panel = group * divide_up(conv->shape.out_channels, NR) + filter / NR;
    return !memchr(trained_flags(conv, work) + panel * blocks, false, (size_t)blocks);
}

/* The shared inputs of a group, from one tile on. */
static tile_matrices shared_inputs(const struct nhwc_conv *conv, element *workspace, int64_t group,
                                   int64_t tile) {
    int64_t tiles = tile_count(&conv->shape, conv->variant), channels = conv->shape.in_channels;
    tile_matrices inputs = matrices_at(workspace, tiles, channels);
    inputs.data +=
        group * matrices_size(conv->variant, tiles, channels) + tile * inputs.tile_stride;
    return inputs;
}

/* A flag for each group and tile follows the shared inputs. */
static bool *rejected_flags(const struct nhwc_conv *conv, element *workspace, int64_t group) {
    return (bool *)shared_inputs(conv, workspace, conv->shape.groups, 0).data +
           group * MAX_SHARED_TILES;
}

static void run_input_transform(const void *state, const struct work *work) {
    const struct nhwc_conv *conv = state;
    const element *x = work->inputs[INPUT_X];
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t tile = item / conv->shape.groups, group = item % conv->shape.groups;
        rejected_flags(conv, work->workspace, group)[tile] =
            transform_inputs(conv, shared_inputs(conv, work->workspace, group, tile),
                             x + group * conv->shape.in_channels, (range){tile, tile + 1}) != 0;
    }
}

/* Makes or finds the item's transformed inputs. Returns the tiles that must be computed directly.
 */
static tile_set take_inputs(const struct nhwc_conv *conv, const struct nhwc_item *item,
                            int64_t group, tile_matrices *inputs) {
    range tiles = item->box.columns;
    int64_t channels = conv->shape.in_channels, count = length_of(tiles);
    if (!conv->shares_input) {
        int64_t sums = matrices_size(conv->variant, count, panel_width(&conv->shape, 0));
        *inputs = matrices_at((element *)item->work->scratch + sums, count, channels);
        return transform_inputs(conv, *inputs, item->x + group * channels, tiles);
    }
    *inputs = shared_inputs(conv, item->work->workspace, group, tiles.first);
    const bool *flags = rejected_flags(conv, item->work->workspace, group) + tiles.first;
    tile_set rejected = 0;
    for (int64_t i = 0; i < count; i++)
        rejected |= (tile_set)flags[i] << i;
    return rejected;
}

/* Goes through the panel's matrices in the order of memory, and prefetches each next one. */
static void multiply_points(const struct nhwc_conv *conv, tile_matrices sums, tile_matrices inputs,
                            int64_t tiles, const element *panel, int64_t width) {
    const struct winograd_variant *variant = &winograd_variants[conv->variant];
    int64_t k = conv->shape.in_channels, last = variant->filter_points - 1;
    bool streams = filter_bytes(&conv->shape, conv->variant) > L2_BYTES / 2;
    struct gemm block = {tiles,
                         width,
                         k,
                         .a = {NULL, inputs.tile_stride, 1},
                         .b = {panel, width},
                         .c_stride = sums.tile_stride,
                         .cold_a = conv->shares_input};
    for (int64_t row = 0; row <= last; row++) {
        for (int64_t column = 0; column <= last; column++, block.b.data += k * width) {
            block.prefetch = (matrix){block.b.data + k * width, streams, k * width};
            for (int64_t i = row; i < (row < last ? row + 1 : variant->points); i++) {
                for (int64_t j = column; j < (column < last ? column + 1 : variant->points); j++) {
                    block.a.data = inputs.data + (i * variant->points + j) * inputs.point_stride;
                    block.c = sums.data + (i * variant->points + j) * sums.point_stride;
                    gemm(&block);
                    block.prefetch.rows = 0;
                }
            }
        }
    }
}

static void multiply_panel(const struct nhwc_conv *conv, const struct nhwc_item *item,
                           tile_matrices inputs, int64_t group, int64_t filter) {
    const conv_shape *shape = &conv->shape;
    int64_t count = length_of(item->box.columns), width = panel_width(shape, filter);
    const element *panel = item->work->packed;
    panel += panel_offset(shape, group, filter, panel_rows(shape, conv->variant));
    tile_matrices sums = matrices_at(item->work->scratch, count, width);
    multiply_points(conv, sums, inputs, count, panel, width);
    int64_t channel = group * shape->out_channels + filter;
    transform_outputs(conv, item, sums, item->box.columns,
                      (range){channel, channel + smaller(shape->out_channels - filter, NR)});
}

/* Computes some of the item's tiles by the indirect algorithm, for one panel. */
static void compute_directly(const struct nhwc_conv *conv, const struct nhwc_item *item,
                             tile_set tiles, int64_t group, int64_t filter) {
    pair size = window_counts(&conv->shape.window);
    int64_t side = winograd_variants[conv->variant].tile;
    struct nhwc_item part = *item;
    part.box.groups = (range){group, group + 1};
    part.box.channels = block_of(filter / NR, NR, conv->shape.out_channels);
    while (tiles) {
        int64_t skipped = __builtin_ctzll(tiles), first = item->box.columns.first + skipped;
        tile_run run = first_run(conv, (range){first, first + first_tiles_in_a_row(tiles)});
        tiles &= ~all_tiles(skipped + run.count);
        int64_t rows = smaller(side, size.height - run.row);
        int64_t width = smaller(run.count * side, size.width - run.column);
        int64_t at_once = width == size.width ? rows : 1;
        for (int64_t row = run.row; row < run.row + rows; row += at_once) {
            int64_t pixel = output_pixel(&conv->shape, run.image, row, run.column);
            part.box.columns = (range){pixel, pixel + at_once * width};
            run_indirect(conv, &part);
        }
    }
}

/* The two algorithms share the scratch, so one finishes before the other starts. */
static void run_winograd(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    range filters = item->box.channels;
    tile_set all = all_tiles(length_of(item->box.columns));
    for (int64_t group = item->box.groups.first; group < item->box.groups.last; group++) {
        tile_matrices inputs;
        tile_set rejected = take_inputs(conv, item, group, &inputs);
        for (int64_t filter = filters.first; filter < filters.last; filter += NR) {
            if (rejected != all && panel_looks_trained(conv, item->work, group, filter))
                multiply_panel(conv, item, inputs, group, filter);
        }
        for (int64_t filter = filters.first; filter < filters.last; filter += NR) {
            bool is_trained = panel_looks_trained(conv, item->work, group, filter);
            compute_directly(conv, item, is_trained ? rejected : all, group, filter);
        }
    }
}

static double winograd_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const struct nhwc_conv *conv = state;
    double inputs_ns =
        conv->shares_input ? 0 : transform_ns(conv->variant, conv->shape.in_channels);
    return (double)size->groups *
               (tiles_ns(&conv->shape, conv->variant, size->columns, size->channels) +
                (double)size->columns * inputs_ns) +
           ITEM_SETUP_NS;
}

/* The most tiles in an item, or 0 if not even a few fit in the scratch. */
static int64_t max_tiles(const conv_shape *shape, int variant, bool shares_input) {
    int64_t channels = shares_input ? 0 : shape->in_channels, width = panel_width(shape, 0);
    int64_t filters = filter_bytes(shape, variant) / shape->groups;
    int64_t tiles = MAX_TILES, step = tile_height(shape->out_channels);
    for (; tiles > 0; tiles -= step) {
        int64_t bytes =
            (matrices_size(variant, tiles, channels) + matrices_size(variant, tiles, width)) *
            ELEMENT_BYTES;
        bool fits_l2 = bytes + (filters <= L2_BYTES / 2 ? filters : 0) <= L2_BYTES;
        if (bytes <= SCRATCH_BYTES && (fits_l2 || tiles <= STREAMING_TILES))
            break;
    }
    return tiles;
}

/* A strided variant saves under half of the multiplications. That does not pay for reading four
 * times the filters from beyond L2, unless they meet many tiles. */
static bool suits(const conv_shape *shape, int variant) {
    bool saves_too_little = winograd_variants[variant].stride > 1 &&
                            filter_bytes(shape, variant) > L2_BYTES &&
                            tile_count(shape, variant) <= 2 * (int64_t)MAX_TILES;
    return !saves_too_little && max_tiles(shape, variant, false) > 0;
}

static void plan_filter_transform(const struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    plan->packed.source = conv->weight;
    /* With the weight's size, these determine its layout. */
    int64_t layout = shape->groups * (MAX_NHWC_FILTER_SIZE + 1) + shape->in_channels;
    plan->packed.key = packed_key(PACKED_NHWC_WINOGRAD,
                                  (uint64_t)layout * VARIANT_COUNT + (uint64_t)conv->variant);
    int64_t items = shape->groups * divide_up(shape->out_channels, NR) * blocks_in_panel(shape);
    plan->packed.bytes = filter_bytes(shape, conv->variant) + items;
    plan_phase(plan, run_filter_transform, items, 4 * FILTER_ROWS * transform_ns(F4_3, NR));
}

bool plan_nhwc_winograd(struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    int variant = choose_variant(*shape, &conv->weights.kernel,
                                 window_position_count(&shape->window), plan, suits);
    if (variant < 0)
        return false;
    conv->variant = variant;
    take_nhwc_input(conv, plan);
    plan_filter_transform(conv, plan);

    int64_t tiles = tile_count(shape, variant);
    int64_t bytes =
        tiles > MAX_SHARED_TILES
            ? INT64_MAX
            : capped_product(shape->groups,
                             matrices_size(variant, tiles, shape->in_channels) * ELEMENT_BYTES);
    conv->shares_input = shape->out_channels >= 4 * (int64_t)NR && bytes <= MAX_SHARED_BYTES;
    if (conv->shares_input) {
        plan->workspace_bytes = bytes + shape->groups * MAX_SHARED_TILES;
        plan_phase(plan, run_input_transform, tiles * shape->groups,
                   transform_ns(variant, shape->in_channels));
    }
    plan_nhwc_items(
        conv, plan, run_winograd,
        (partition_spec){
            .shape = {{1, shape->groups, shape->out_channels, 1, tiles}},
            .max = {.columns = max_tiles(shape, variant, conv->shares_input)},
            .align = {.channels = NR, .columns = row_alignment(tiles, shape->out_channels)},
            .cost = winograd_ns});
    return true;
}
