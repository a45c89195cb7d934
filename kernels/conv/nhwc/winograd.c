/* Winograd's convolution. An item takes a block of tiles through all three steps, so that they stay
 * in L2: the input transform, a GEMM at each point for one panel of filters, and the output
 * transform for that panel.
 *
 * With few tiles and many filters, threads should rather divide the filters. Then the inputs are
 * transformed in a phase of their own, and shared through the workspace. */
#include "kernels/conv/nhwc/algorithms.h"
#include "kernels/conv/nhwc/winograd_tiles.h"

enum {
    MIN_CHANNELS = 8,
    MAX_PADDING = 1 << 16, /* so that no offset into the padding overflows */
    MAX_TILES = 8 * MR,    /* in an item */
    /* Filters that do not stay in L2 should meet this many tiles each time that they are read. */
    STREAMING_TILES = 4 * MR,
    L2_BYTES = 768 << 10,
    MAX_SHARED_TILES = 64,
    MAX_SHARED_BYTES = 8 << 20,
    FILTER_ROWS = 32, /* of a panel, in an item of their transform */
};

static int64_t point_count(int variant) {
    return (int64_t)winograd_variants[variant].points * winograd_variants[variant].points;
}

static int64_t tile_count(const conv_shape *shape, int variant) {
    pair grid = tile_grid(shape, variant);
    return shape->images * grid.height * grid.width;
}

/* The transformed filters are panels too, whose rows are in the order [point][C/groups]. */
static int64_t panel_rows(const conv_shape *shape, int variant) {
    int64_t points = winograd_variants[variant].filter_points;
    return points * points * shape->in_channels;
}

static int64_t filter_bytes(const conv_shape *shape, int variant) {
    return panel_offset(shape, shape->groups, 0, panel_rows(shape, variant)) * ELEMENT_BYTES;
}

static tile_matrices matrices_at(element *data, int64_t tiles, int64_t channels) {
    int64_t tile_stride = channels > NR ? odd_stride(channels) : round_up(channels, LANES);
    return (tile_matrices){data, odd_stride(tiles * tile_stride), tile_stride};
}

static int64_t matrices_size(int variant, int64_t tiles, int64_t channels) {
    return point_count(variant) * matrices_at(NULL, tiles, channels).point_stride;
}

static void run_filter_transform(const void *state, const struct work *work) {
    const struct nhwc_conv *conv = state;
    const conv_shape *shape = &conv->shape;
    int64_t channels = shape->in_channels, blocks = divide_up(channels, FILTER_ROWS);
    int64_t panels = divide_up(shape->out_channels, NR);
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t group = item / blocks / panels, filter = item / blocks % panels * NR;
        int64_t width = panel_width(shape, filter);
        const element *from = work->inputs[INPUT_WEIGHT];
        element *to = work->packed;
        from += panel_offset(shape, group, filter, filter_size(shape));
        to += panel_offset(shape, group, filter, panel_rows(shape, conv->variant));
        range rows = block_of(item % blocks, FILTER_ROWS, channels);
        for (int64_t row = rows.first; row < rows.last; row++)
            transform_filters(conv->variant, to + row * width, channels * width, from + row * width,
                              channels * width, width);
    }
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

static void run_input_transform(const void *state, const struct work *work) {
    const struct nhwc_conv *conv = state;
    const element *x = work->inputs[INPUT_X];
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t tile = item / conv->shape.groups, group = item % conv->shape.groups;
        transform_inputs(conv, shared_inputs(conv, work->workspace, group, tile),
                         x + group * conv->shape.in_channels, (range){tile, tile + 1});
    }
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

static void run_winograd(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    const conv_shape *shape = &conv->shape;
    range tiles = item->box.columns;
    int64_t count = length_of(tiles), widest = panel_width(shape, 0);
    element *scratch = item->work->scratch;
    tile_matrices inputs = matrices_at(scratch + matrices_size(conv->variant, count, widest), count,
                                       shape->in_channels);
    for (int64_t group = item->box.groups.first; group < item->box.groups.last; group++) {
        if (conv->shares_input)
            inputs = shared_inputs(conv, item->work->workspace, group, tiles.first);
        else
            transform_inputs(conv, inputs, item->x + group * shape->in_channels, tiles);
        for (int64_t filter = item->box.channels.first; filter < item->box.channels.last;
             filter += NR) {
            const element *panel = item->work->packed;
            panel += panel_offset(shape, group, filter, panel_rows(shape, conv->variant));
            tile_matrices sums = matrices_at(scratch, count, panel_width(shape, filter));
            multiply_points(conv, sums, inputs, count, panel, panel_width(shape, filter));
            int64_t channel = group * shape->out_channels + filter;
            transform_outputs(
                conv, item, sums, tiles,
                (range){channel, channel + smaller(shape->out_channels - filter, NR)});
        }
    }
}

/* For either transform of one tile. */
static double transform_ns(int variant, int64_t channels) {
    return 0.9 * (double)(point_count(variant) * divide_up(channels, LANES));
}

static double box_ns(const conv_shape *shape, int variant, int64_t tiles, int64_t filters) {
    return (double)point_count(variant) * (product_ns(tiles, filters, shape->in_channels) + 10) +
           (double)tiles * transform_ns(variant, filters);
}

static double winograd_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const struct nhwc_conv *conv = state;
    double inputs_ns =
        conv->shares_input ? 0 : transform_ns(conv->variant, conv->shape.in_channels);
    return (double)size->groups *
               (box_ns(&conv->shape, conv->variant, size->columns, size->channels) +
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

static bool has_taps_of(const window_axis *axis, const struct winograd_variant *variant) {
    return axis->kernel == variant->taps && axis->stride == variant->stride &&
           axis->dilation == 1 && larger(axis->before, axis->after) <= MAX_PADDING;
}

/* A strided variant saves under half of the multiplications. That does not pay for reading four
 * times the filters from beyond L2, unless they meet many tiles. */
static bool saves_too_little(const conv_shape *shape, int variant) {
    return winograd_variants[variant].stride > 1 && filter_bytes(shape, variant) > L2_BYTES &&
           tile_count(shape, variant) <= 2 * (int64_t)MAX_TILES;
}

/* Returns the quickest variant, or -1 if none is clearly quicker than the plain algorithm. */
static int choose_variant(const conv_shape *shape) {
    int64_t filters = shape->out_channels, k = filter_size(shape);
    double best_ns = 0.9 * product_ns(output_pixels(shape), filters, k);
    int best = -1;
    for (int variant = 0; variant < VARIANT_COUNT && shape->in_channels >= MIN_CHANNELS;
         variant++) {
        if (!has_taps_of(&shape->window.down, &winograd_variants[variant]) ||
            !has_taps_of(&shape->window.across, &winograd_variants[variant]) ||
            max_tiles(shape, variant, false) == 0 || saves_too_little(shape, variant))
            continue;
        int64_t tiles = tile_count(shape, variant);
        double ns = box_ns(shape, variant, tiles, filters) +
                    (double)tiles * transform_ns(variant, shape->in_channels);
        if (ns < best_ns) {
            best_ns = ns;
            best = variant;
        }
    }
    return best;
}

static void plan_filter_transform(const struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    plan->packed.source = conv->weight;
    /* With the weight's size, these determine its layout. */
    int64_t layout = shape->groups * (MAX_NHWC_FILTER_SIZE + 1) + shape->in_channels;
    plan->packed.key = packed_key(PACKED_NHWC_WINOGRAD,
                                  (uint64_t)layout * VARIANT_COUNT + (uint64_t)conv->variant);
    plan->packed.bytes = filter_bytes(shape, conv->variant);
    plan_phase(plan, run_filter_transform,
               shape->groups * divide_up(shape->out_channels, NR) *
                   divide_up(shape->in_channels, FILTER_ROWS),
               4 * FILTER_ROWS * transform_ns(F4_3, NR));
}

bool plan_nhwc_winograd(struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    conv_shape nominal = *shape;
    nominal.images = plan->batch_invariant ? 1 : shape->images;
    int variant = choose_variant(&nominal);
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
        plan->workspace_bytes = bytes;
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
