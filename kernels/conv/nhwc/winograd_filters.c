#include "kernels/conv/nhwc/winograd_filters.h"

enum {
    FLOAT_ITEM_CHANNELS = 32,
    /* The transforms magnify the error of quantising, which grows with a block's length. */
    MAX_INTEGER_BLOCK = 128,
    MIN_INTEGER_CHANNELS = 64,
    MIN_INTEGER_FILTERS = 24,
    TAPS_SCRATCH = LONG_TAPS * LONG_TAPS * (MAX_INTEGER_BLOCK * NR + LINE_ELEMENTS),
};
_Static_assert((TAPS_SCRATCH + POINTS * POINTS * (MAX_INTEGER_BLOCK * NR + LINE_ELEMENTS)) *
                       ELEMENT_BYTES <=
                   SCRATCH_BYTES,
               "a block fits before and after its transform");

struct gemm_kernel winograd_kernel(const struct weights *filters) {
    bool pays = filters->channels >= MIN_INTEGER_CHANNELS && filters->channels % LANES == 0 &&
                filters->columns >= MIN_INTEGER_FILTERS;
    return filters->kernel.pack_a && pays ? choose_kernel(OPERANDS_int16) : float_kernel;
}

struct point_weights point_weights_of(const struct weights *filters, int variant) {
    struct point_weights layout = {winograd_kernel(filters), filters->channels};
    if (layout.kernel.pack_a)
        layout.block_channels =
            round_up(even_block_size(filters->channels, MAX_INTEGER_BLOCK), LANES);
    layout.blocks = divide_up(filters->channels, layout.block_channels);
    layout.block_rows =
        layout.kernel.format->header_rows + layout.block_channels / layout.kernel.kr;
    int64_t points = winograd_variants[variant].filter_points;
    layout.panel_rows = points * points * layout.blocks * layout.block_rows;
    return layout;
}

/* Integers are packed a whole block at a time, and floats in any parts. */
static int64_t items_in_panel(const struct nhwc_conv *conv) {
    return conv->points.kernel.pack_a ? conv->points.blocks
                                      : divide_up(conv->shape.in_channels, FLOAT_ITEM_CHANNELS);
}

static range item_channels(const struct nhwc_conv *conv, int64_t part) {
    int64_t channels = conv->shape.in_channels, parts = items_in_panel(conv);
    return conv->points.kernel.pack_a
               ? block_of(part, conv->points.block_channels, channels)
               : (range){part * channels / parts, (part + 1) * channels / parts};
}

/* Returns whether the weights look trained. */
static bool transform_part(const struct nhwc_conv *conv, const struct work *work, int64_t group,
                           int64_t filter, int64_t part) {
    const conv_shape *shape = &conv->shape;
    const struct point_weights *layout = &conv->points;
    range channels = item_channels(conv, part);
    int64_t width = panel_width(shape, filter), stride = odd_stride(length_of(channels) * width);
    const element *from = work->inputs[INPUT_WEIGHT];
    element *taps = work->scratch, *points = taps + TAPS_SCRATCH;
    for (int64_t tap = 0; tap < conv->weights.taps; tap++)
        unpack_weights(&conv->weights, taps + tap * stride,
                       from + group * weights_elements(&conv->weights), filter, tap, channels);

    filter_taps row = {taps, {stride, shape->window.down.kernel * stride}, width};
    weight_statistics statistics[NR_VECTORS] = {0};
    for (int64_t i = 0; i < length_of(channels); i++, row.data += width)
        transform_filters(conv->variant, points + i * width, stride, row, statistics);

    element *panel = (element *)work->packed + transformed_panel(shape, layout, group, filter);
    int64_t first = layout->kernel.pack_a ? part * layout->block_rows : channels.first;
    for (; first < layout->panel_rows;
         first += layout->blocks * layout->block_rows, points += stride)
        layout->kernel.format->pack(panel + first * width, points, NULL,
                                    &(panel_block){length_of(channels), width});
    return look_trained(statistics, width / LANES, length_of(channels) * conv->weights.taps);
}

static void run_filter_transform(const void *state, const struct work *work) {
    const struct nhwc_conv *conv = state;
    int64_t parts = items_in_panel(conv), panels = divide_up(conv->shape.out_channels, NR);
    bool *flags = (bool *)work->packed + filter_bytes(&conv->shape, &conv->points);
    for (int64_t item = work->first; item < work->last; item++)
        flags[item] = transform_part(conv, work, item / parts / panels, item / parts % panels * NR,
                                     item % parts);
}

bool panel_looks_trained(const struct nhwc_conv *conv, const void *packed, int64_t group,
                         int64_t filter) {
    const bool *flags = (const bool *)packed + filter_bytes(&conv->shape, &conv->points);
    int64_t panel = group * divide_up(conv->shape.out_channels, NR) + filter / NR;
    return !memchr(flags + panel * items_in_panel(conv), false, (size_t)items_in_panel(conv));
}

void plan_filter_transform(const struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    plan->packed.source = conv->weight;
    /* With the weight's size, these determine its layout. */
    int64_t layout = shape->groups * (MAX_NHWC_FILTER_SIZE + 1) + shape->in_channels;
    plan->packed.key = packed_key(PACKED_NHWC_WINOGRAD,
                                  (uint64_t)layout * VARIANT_COUNT + (uint64_t)conv->variant);
    int64_t items = shape->groups * divide_up(shape->out_channels, NR) * items_in_panel(conv);
    plan->packed.bytes = filter_bytes(shape, &conv->points) + items;
    plan_phase(plan, run_filter_transform, items,
               4 * (double)length_of(item_channels(conv, 0)) * transform_ns(F4_3, NR));
}
