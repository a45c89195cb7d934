/* Convolution of any shape, as the filters times the patches. With a stride of 1, it can give the
 * input's gradient too. */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/patch_gemm.h"

enum { FILTERS_START = 2 * PATCH_SCRATCH }; /* in the scratch, after the patches and the sums */

/* `region` lies in one group of the item's box, and `filters` is the first of its own. */
static void multiply_region(const struct convolution *conv, const struct work_item *item,
                            const box *region, const element *filters, range k) {
    conv_shape shape = as_forward(conv);
    int64_t group = region->groups.first;
    patch_product product = {
        .source = patch_source_at(item->inputs[NCHW_IMAGES], &shape, region->images.first, group),
        .images = length_of(region->images),
        .k = k,
        .filters = filters,
        .filter_count = length_of(region->channels),
        .filter_stride = filter_size(&shape),
        .bias = bias_from(conv, item, group * shape.out_channels + region->channels.first),
        .output = item->output,
        .strides = item->strides,
    };
    product.source.window = window_part(&shape.window, region->rows, region->columns);
    product.source.flipped_channels = conv->pass == PASS_FORWARD ? 0 : shape.in_channels;
    for (int axis = 0; axis < BOX_AXES; axis++)
        product.output +=
            (region->axes[axis].first - item->box.axes[axis].first) * item->strides.axes[axis];
    patch_gemm(&product, item->scratch);
}

static int64_t first_weight(const conv_shape *shape, const box *region) {
    return (region->groups.first * shape->out_channels + region->channels.first) *
           filter_size(shape);
}

static void run_direct(const void *state, const struct work_item *item) {
    const struct convolution *conv = state;
    conv_shape shape = as_forward(conv);
    const element *filters = conv->pass == PASS_FORWARD ? item->inputs[NCHW_WEIGHT] : item->packed;
    box region = item->box;
    for (; region.groups.first < item->box.groups.last; region.groups.first++)
        multiply_region(conv, item, &region, filters + first_weight(&shape, &region), item->k);
}

/* The most images, rows and columns that patch_gemm takes at a time. */
static extents max_region(pair size) {
    int64_t columns = smaller(size.width, NC), rows = smaller(size.height, NC / columns);
    return (extents){{NC / (rows * columns), 0, MC, rows, columns}};
}

/* For the input's gradient, this transposes the region's filters into the scratch. */
static const element *region_filters(const struct convolution *conv, const struct work_item *item,
                                     const box *region) {
    conv_shape shape = as_forward(conv);
    const element *weight = item->inputs[NCHW_WEIGHT];
    if (conv->pass == PASS_FORWARD)
        return weight + first_weight(&shape, region);
    int64_t taps = window_tap_count(&shape.window), stride = shape.out_channels * taps;
    weight += region->groups.first * shape.in_channels * stride + region->channels.first * taps;
    copy_matrix(
        item->scratch + FILTERS_START, shape.in_channels,
        &(matrix){weight, length_of(region->channels) * taps, shape.in_channels, 1, stride});
    return item->scratch + FILTERS_START;
}

void run_direct_part(const struct convolution *conv, const struct work_item *item, box part) {
    conv_shape shape = as_forward(conv);
    extents size = max_region((pair){length_of(part.rows), length_of(part.columns)});
    size.groups = 1;
    size.channels = (SCRATCH_BYTES / ELEMENT_BYTES - FILTERS_START) / filter_size(&shape);
    struct partition regions = {.size = size};
    for (int axis = 0; axis < BOX_AXES; axis++) {
        regions.shape.axes[axis] = length_of(part.axes[axis]);
        regions.counts.axes[axis] = divide_up(length_of(part.axes[axis]), size.axes[axis]);
    }
    for (int64_t index = 0; index < extents_volume(&regions.counts); index++) {
        box region = partition_box(&regions, index);
        for (int axis = 0; axis < BOX_AXES; axis++) {
            region.axes[axis].first += part.axes[axis].first;
            region.axes[axis].last += part.axes[axis].first;
        }
        multiply_region(conv, item, &region, region_filters(conv, item, &region),
                        (range){0, filter_size(&shape)});
    }
}

static double direct_ns(const void *state, const extents *size, int64_t k) {
    const struct convolution *conv = state;
    return patch_gemm_ns(size, k, conv->shape.window.across.stride);
}

void plan_direct_forward(struct convolution *conv, op_plan *plan) {
    conv_shape shape = as_forward(conv);
    pair size = window_counts(&shape.window);
    partition_spec grid = {
        .shape = {{shape.images, shape.groups, shape.out_channels, size.height, size.width}},
        .max = max_region(size),
        .align = {.channels = MR, .columns = NR},
        .k = shape.in_channels * window_tap_count(&shape.window),
        .cost = direct_ns,
    };
    plan_nchw_items(conv, plan, &grid, run_direct);
}
