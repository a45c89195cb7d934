/* Winograd's convolution. An item takes a block of tiles through all three steps, so that they stay
 * in L2: the input transform, a GEMM at each point for one panel of filters, and the output
 * transform for that panel.
 *
 * With few tiles and many filters, threads should rather divide the filters. Then the inputs are
 * transformed in a phase of their own, and shared through the workspace.
 *
 * The tiles and panels that winograd_checks.h rejects take the indirect algorithm. */
#include "kernels/conv/nhwc/algorithms.h"
#include "kernels/conv/nhwc/winograd_filters.h"
#include "kernels/conv/nhwc/winograd_tiles.h"
#include "kernels/gemm/quantize_rows.h"

enum {
    /* Filters that do not stay in L2 should meet this many tiles each time that they are read. */
    STREAMING_TILES = 4 * MR,
    L2_BYTES = 768 << 10,
    MAX_SHARED_TILES = 64,
    MAX_SHARED_BYTES = 8 << 20,
};

static int64_t matrices_size(int variant, int64_t tiles, int64_t channels) {
    return point_count(variant) * matrices_at(NULL, tiles, channels).point_stride;
}

/* Quantised, a block of a row has its integers at its start, and its row_scale at its end. */
static int64_t scale_offset(range channels) {
    return channels.last - (int64_t)(sizeof(row_scale) / ELEMENT_BYTES);
}

/* Transforms some tiles, and quantises them in place if the kernel needs that. Returns those that
 * must be computed directly. */
static tile_set make_inputs(const struct nhwc_conv *conv, tile_matrices to, const element *x,
                            range tiles) {
    if (!conv->points.kernel.pack_a)
        return transform_inputs(conv, to, x, tiles);
    tile_set rejected = 0;
    for (int64_t i = 0; i < length_of(tiles); i++, to.data += to.tile_stride) {
        rejected |= transform_inputs(conv, to, x, (range){tiles.first + i, tiles.first + i + 1})
                    << i;
        for (int64_t block = 0; block < conv->points.blocks; block++) {
            range channels = block_of(block, conv->points.block_channels, conv->shape.in_channels);
            element *row = to.data + channels.first;
            quantize_rows((struct float_rows){row, to.point_stride, point_count(conv->variant),
                                              length_of(channels), row, to.point_stride,
                                              to.data + scale_offset(channels), to.point_stride});
        }
    }
    return rejected;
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
            make_inputs(conv, shared_inputs(conv, work->workspace, group, tile),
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
        return make_inputs(conv, *inputs, item->x + group * channels, tiles);
    }
    *inputs = shared_inputs(conv, item->work->workspace, group, tiles.first);
    const bool *flags = rejected_flags(conv, item->work->workspace, group) + tiles.first;
    tile_set rejected = 0;
    for (int64_t i = 0; i < count; i++)
        rejected |= (tile_set)flags[i] << i;
    return rejected;
}

/* Multiplies one point's inputs by its matrix. `block` comes with all but its operands. */
static void multiply_point(const struct nhwc_conv *conv, struct gemm *block, const element *inputs,
                           const element *weights, bool prefetches) {
    const struct point_weights *layout = &conv->points;
    int64_t size = layout->block_rows * block->n;
    for (int64_t number = 0; number < layout->blocks; number++, weights += size) {
        range channels = block_of(number, layout->block_channels, conv->shape.in_channels);
        block->k = length_of(channels) / layout->kernel.kr;
        block->a.data = inputs + channels.first;
        block->row_scales.data = inputs + scale_offset(channels);
        block->b.data = weights + layout->kernel.format->header_rows * block->n;
        block->accumulate = number > 0;
        block->prefetch = (matrix){weights + size, prefetches, size};
        gemm(block);
    }
}

/* Goes through the panel's matrices in the order of memory, and prefetches each next one. */
static void multiply_points(const struct nhwc_conv *conv, tile_matrices sums, tile_matrices inputs,
                            int64_t tiles, const element *panel, int64_t width) {
    const struct winograd_variant *variant = &winograd_variants[conv->variant];
    int64_t last = variant->filter_points - 1;
    int64_t size = conv->points.blocks * conv->points.block_rows * width;
    bool streams = filter_bytes(&conv->shape, &conv->points) > L2_BYTES / 2;
    struct gemm block = {tiles,
                         width,
                         .a = {NULL, inputs.tile_stride, 1},
                         .b = {NULL, width},
                         .c_stride = sums.tile_stride,
                         .cold_a = conv->shares_input,
                         .kernel = &conv->points.kernel,
                         .row_scales = {NULL, inputs.tile_stride}};
    for (int64_t row = 0; row <= last; row++) {
        for (int64_t column = 0; column <= last; column++, panel += size) {
            for (int64_t i = row; i < (row < last ? row + 1 : variant->points); i++) {
                for (int64_t j = column; j < (column < last ? column + 1 : variant->points); j++) {
                    int64_t point = i * variant->points + j;
                    block.c = sums.data + point * sums.point_stride;
                    multiply_point(conv, &block, inputs.data + point * inputs.point_stride, panel,
                                   streams && i == row && j == column);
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
    panel += transformed_panel(shape, &conv->points, group, filter);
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
            if (rejected != all && panel_looks_trained(conv, item->work->packed, group, filter))
                multiply_panel(conv, item, inputs, group, filter);
        }
        for (int64_t filter = filters.first; filter < filters.last; filter += NR) {
            bool is_trained = panel_looks_trained(conv, item->work->packed, group, filter);
            compute_directly(conv, item, is_trained ? rejected : all, group, filter);
        }
    }
}

static double winograd_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const struct nhwc_conv *conv = state;
    double inputs_ns = conv->shares_input
                           ? 0
                           : input_ns(&conv->points.kernel, conv->variant, conv->shape.in_channels);
    return (double)size->groups * (tiles_ns(conv->points.kernel, &conv->shape, conv->variant,
                                            size->columns, size->channels) +
                                   (double)size->columns * inputs_ns) +
           ITEM_SETUP_NS;
}

/* The most tiles in an item, or 0 if not even a few fit in the scratch. */
static int64_t max_tiles(const conv_shape *shape, const struct point_weights *layout, int variant,
                         bool shares_input) {
    int64_t channels = shares_input ? 0 : shape->in_channels, width = panel_width(shape, 0);
    int64_t filters = filter_bytes(shape, layout) / shape->groups;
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
static bool suits(const conv_shape *shape, int variant, const void *filters) {
    struct point_weights layout = point_weights_of(filters, variant);
    bool saves_too_little = winograd_variants[variant].stride > 1 &&
                            filter_bytes(shape, &layout) > L2_BYTES &&
                            tile_count(shape, variant) <= 2 * (int64_t)MAX_TILES;
    return !saves_too_little && max_tiles(shape, &layout, variant, false) > 0;
}

bool plan_nhwc_winograd(struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    struct gemm_kernel kernel = winograd_kernel(&conv->weights);
    int variant = choose_variant(*shape, plan,
                                 (winograd_options){&kernel, &conv->weights.kernel,
                                                    window_position_count(&shape->window), suits,
                                                    &conv->weights});
    if (variant < 0)
        return false;
    conv->variant = variant;
    conv->points = point_weights_of(&conv->weights, variant);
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
                   input_ns(&kernel, variant, shape->in_channels));
    }
    plan_nhwc_items(
        conv, plan, run_winograd,
        (partition_spec){
            .shape = {{1, shape->groups, shape->out_channels, 1, tiles}},
            .max = {.columns = max_tiles(shape, &conv->points, variant, conv->shares_input)},
            .align = {.channels = NR, .columns = row_alignment(tiles, shape->out_channels)},
            .cost = winograd_ns});
    return true;
}
