/* Convolution of any shape, as the filters times the patches. With a stride of 1, it can give the
 * input's gradient too. */
#include "kernels/conv/nchw/algorithms.h"
#include "kernels/conv/nchw/patch_gemm.h"

static void run_direct(const void *state, const struct work_item *item) {
    const struct convolution *conv = state;
    conv_shape shape = as_forward(conv);
    const box *region = &item->box;

    patch_product plan = {
        .images = length_of(region->images),
        .k = item->k,
        .filter_count = length_of(region->channels),
        .filter_stride = conv->split_k.partition.k,
        .strides = item->strides,
    };
    const element *filters = conv->pass == PASS_FORWARD ? item->inputs[INPUT_WEIGHT] : item->packed;
    for (int64_t group = region->groups.first; group < region->groups.last; group++) {
        int64_t filter = group * shape.out_channels + region->channels.first;
        plan.source =
            patch_source_at(item->inputs[INPUT_IMAGES], &shape, region->images.first, group);
        plan.source.window = window_part(&shape.window, region->rows, region->columns);
        plan.source.flipped_channels = conv->pass == PASS_FORWARD ? 0 : shape.in_channels;
        plan.filters = filters + filter * plan.filter_stride;
        plan.bias = bias_from(conv, item, filter);
        plan.output = item->output + (group - region->groups.first) * item->strides.groups;
        patch_gemm(&plan, item->scratch);
    }
}

static double direct_ns(const void *state, const extents *size, int64_t k) {
    const struct convolution *conv = state;
    return patch_gemm_ns(size, k, conv->shape.window.across.stride);
}

void plan_direct_forward(struct convolution *conv, op_plan *plan) {
    conv_shape shape = as_forward(conv);
    pair size = window_counts(&shape.window);
    int64_t columns = smaller(size.width, NC);
    int64_t rows = smaller(size.height, NC / columns);
    partition_spec grid = {
        .shape = {{shape.images, shape.groups, shape.out_channels, size.height, size.width}},
        .max = {{NC / (rows * columns), 0, MC, rows, columns}},
        .align = {.channels = MR, .columns = NR},
        .k = shape.in_channels * window_tap_count(&shape.window),
        .cost = direct_ns,
    };
    plan_nchw_items(conv, plan, &grid, run_direct);
}
