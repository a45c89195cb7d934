/* 1x1 convolutions. Those whose filters are packed for the fast inner product are computed here. */
#include "kernels/conv/nhwc/pointwise.h"

#include "kernels/conv/nhwc/algorithms.h"
#include "kernels/simd/runs.h"

enum { MAX_GATHERED = SCRATCH_BYTES / ELEMENT_BYTES - FIP_SCRATCH };
_Static_assert((int)MAX_GATHERED >= (int)MAX_NHWC_FILTER_SIZE, "a pixel fits");

/* Copies the input pixel of each output pixel, for a stride, padding or an uneven layout. */
static void gather_pixels(const struct nhwc_conv *conv, element *to, const element *x,
                          range pixels) {
    const window_axis *down = &conv->shape.window.down, *across = &conv->shape.window.across;
    int64_t channels = conv->shape.in_channels;
    for (int64_t pixel = pixels.first; pixel < pixels.last; pixel++, to += channels) {
        int64_t line = pixel / across->count, image = line / down->count;
        int64_t row = window_index(down, line % down->count, 0);
        int64_t column = window_index(across, pixel % across->count, 0);
        if (is_inside(row, down->size) && is_inside(column, across->size))
            copy_run(to,
                     x + image * conv->x_strides.images + row * conv->x_strides.rows +
                         column * conv->x_strides.columns,
                     channels);
        else
            fill_run(to, 0, channels);
    }
}

static void run_pointwise(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    range pixels = item->box.columns, filters = item->box.channels;
    int64_t k = conv->shape.in_channels;
    struct epilogue epilogue = epilogue_at(item->epilogue, pixels.first, filters.first);
    struct fip_gemm block = {.m = length_of(pixels),
                             .packed = item->weight,
                             .layout = fip_layout_of(k, conv->shape.out_channels),
                             .k = {0, k},
                             .columns = filters,
                             .c = item->y + pixels.first * item->y_stride + filters.first,
                             .c_stride = item->y_stride,
                             .epilogue = &epilogue,
                             .scratch = item->work->scratch};
    if (input_is_matrix(conv, &block.a_stride)) {
        block.a = item->x + pixels.first * block.a_stride;
    } else {
        gather_pixels(conv, block.scratch + FIP_SCRATCH, item->x, pixels);
        block.a = block.scratch + FIP_SCRATCH;
        block.a_stride = k;
    }
    fip_gemm(&block);
}

static double pointwise_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const struct nhwc_conv *conv = state;
    return fip_gemm_ns(size->columns, size->channels, conv->shape.in_channels) + ITEM_SETUP_NS;
}

void plan_pointwise(struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    take_nhwc_input(conv, plan);
    plan_nhwc_items(
        conv, plan, run_pointwise,
        (partition_spec){.shape = {{1, 1, shape->out_channels, 1, output_pixels(shape)}},
                         .max = {.columns = smaller(FIP_MC, MAX_GATHERED / shape->in_channels)},
                         .align = {.channels = FIP_NR},
                         .cost = pointwise_ns});
}

void pointwise_block(const struct pointwise_block *block) {
    struct nhwc_conv conv = {*block->shape, .x_strides.columns = block->x_stride};
    conv.shape.images = 1;
    /* With a width of 1, the stride between columns would mean nothing. */
    conv.shape.window = identity_window((pair){1, larger(block->pixels, 2)});
    struct nhwc_item item = {{.groups = {0, 1}, .channels = {0, conv.shape.out_channels}},
                             block->x,
                             block->weight,
                             block->y,
                             block->y_stride,
                             block->epilogue,
                             block->work};
    if (length_of(block->filters) > 0)
        item.box.channels = block->filters;
    bool by_fip = is_fip(&conv.shape);
    int64_t size = by_fip ? even_block_size(block->pixels, FIP_MC) : block->pixels;
    while (item.box.columns.last < block->pixels) {
        item.box.columns = next_block(item.box.columns, size, (range){0, block->pixels});
        (by_fip ? run_pointwise : run_indirect)(&conv, &item);
    }
}
