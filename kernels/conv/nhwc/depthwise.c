/* Depthwise convolution, cut into blocks. The grid's channels count whole vectors, and the last of
 * those takes any channels that are left over. */
#include "kernels/conv/nhwc/algorithms.h"
#include "kernels/conv/nhwc/depthwise_block.h"

static void run_depthwise(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    const box *region = &item->box;
    int64_t channels = conv->shape.groups * conv->shape.out_channels;
    struct depthwise_block block = {
        .shape = conv->shape,
        .channels = {region->channels.first * LANES, region->channels.last * LANES},
        .weight = item->weight,
        .x_row_stride = conv->x_strides.rows,
        .x_stride = conv->x_strides.columns,
        .y_row_pixels = conv->shape.window.across.count,
        .y_stride = item->y_stride,
    };
    if (channels - block.channels.last < LANES)
        block.channels.last = channels;
    block.shape.window = window_part(&conv->shape.window, region->rows, region->columns);
    for (int64_t image = region->images.first; image < region->images.last; image++) {
        int64_t pixel =
            output_pixel(&conv->shape, image, region->rows.first, region->columns.first);
        block.x = item->x + image * conv->x_strides.images;
        block.y = item->y + pixel * item->y_stride;
        block.epilogue = epilogue_at(item->epilogue, pixel, 0);
        depthwise_block(&block);
    }
}

static double depthwise_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const double fma_ns = 0.2, fetch_ns = 0.7, strip_ns = 10;
    const conv_shape *shape = &((const struct nhwc_conv *)state)->shape;
    const window_axis *down = &shape->window.down, *across = &shape->window.across;
    double strips = (double)(size->rows * divide_up(size->columns, DEPTHWISE_PIXELS));
    double rows_read =
        (double)((size->rows - 1) * smaller(down->stride, down->kernel) + down->kernel);
    double read = rows_read * (double)(size->columns * smaller(across->stride, across->kernel) +
                                       across->kernel);
    double vector_ns =
        strips * DEPTHWISE_PIXELS * (double)filter_size(shape) * fma_ns + read * fetch_ns;
    return (double)size->images * ((double)size->channels * vector_ns + strips * strip_ns) +
           ITEM_SETUP_NS;
}

void plan_depthwise(struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    take_nhwc_input(conv, plan);
    pair size = window_counts(&shape->window);
    int64_t vectors = larger(shape->groups * shape->out_channels / LANES, 1);
    plan_nhwc_items(
        conv, plan, run_depthwise,
        (partition_spec){.shape = {{shape->images, 1, vectors, size.height, size.width}},
                         .align = {.columns = 8 * (int64_t)DEPTHWISE_PIXELS},
                         .cost = depthwise_ns});
}
