/* A 1x1 convolution whose input is first multiplied by a gate, with a factor for each image and
 * channel. The products go through the scratch, a block of pixels at a time. */
#include "kernels/conv/nhwc/algorithms.h"

enum { BLOCK_ELEMENTS = (256 << 10) / ELEMENT_BYTES, MAX_PIXELS = 16 * MR };
_Static_assert((int)BLOCK_ELEMENTS >= (int)MAX_NHWC_FILTER_SIZE, "a pixel fits");
_Static_assert((PRODUCT_SCRATCH + BLOCK_ELEMENTS) * ELEMENT_BYTES <= SCRATCH_BYTES, "a block fits");

/* `pixels` lie in one image. */
static void apply_gate(const struct nhwc_conv *conv, element *to, const element *image,
                       const element *gate, range pixels) {
    int64_t channels = conv->shape.in_channels, width = conv->shape.window.across.size;
    int64_t row = pixels.first / width, column = pixels.first % width;
    for (int64_t rest = length_of(pixels); rest > 0; rest--) {
        const element *x = image + row * conv->x_strides.rows + column * conv->x_strides.columns;
        int64_t i = 0;
        for (; i + LANES <= channels; i += LANES)
            vec_store(to + i, vec_load(x + i) * vec_load(gate + i));
        if (i < channels)
            vec_store(to + i,
                      vec_load_first(x + i, channels - i) * vec_load_first(gate + i, channels - i));
        to += round_up(channels, LANES);
        column = column + 1 == width ? 0 : column + 1;
        row += column == 0;
    }
}

static void run_gated(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    const conv_shape *shape = &conv->shape;
    const element *gates = item->work->inputs[INPUT_GATE];
    element *products = (element *)item->work->scratch + PRODUCT_SCRATCH;
    int64_t stride = round_up(shape->in_channels, LANES), area = window_pixel_count(&shape->window);
    range all = item->box.columns;
    int64_t size = even_block_size(length_of(all), smaller(BLOCK_ELEMENTS / stride, MAX_PIXELS));
    for (range block = {0, all.first}; block.last < all.last;) {
        block = next_block(block, size, all);
        for (int64_t image = block.first / area; image * area < block.last; image++) {
            range own = overlap_of(block, (range){image * area, (image + 1) * area});
            apply_gate(conv, products + (own.first - block.first) * stride,
                       item->x + image * conv->x_strides.images, gates + image * shape->in_channels,
                       (range){own.first - image * area, own.last - image * area});
        }
        struct epilogue epilogue;
        struct product product = item_product(conv, item, 0, block, &epilogue);
        product.a = products;
        product.a_stride = stride;
        multiply_by_weights(&product);
    }
}

static double gated_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const double gate_ns = 1.5; /* for each vector of x */
    const struct nhwc_conv *conv = state;
    int64_t k = conv->shape.in_channels;
    return product_ns(&conv->weights, size->columns, size->channels, k) +
           gate_ns * (double)(size->columns * divide_up(k, LANES)) + ITEM_SETUP_NS;
}

void plan_gated(struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    take_nhwc_input(conv, plan);
    plan_nhwc_items(
        conv, plan, run_gated,
        (partition_spec){.shape = {{1, 1, shape->out_channels, 1, output_pixels(shape)}},
                         .align = {.channels = column_alignment(
                                       &conv->weights, output_pixels(shape), plan->threads)},
                         .cost = gated_ns});
}
