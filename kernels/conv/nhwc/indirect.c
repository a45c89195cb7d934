/* Convolution of any shape as a GEMM whose rows are the output pixels. A 1x1 convolution reads its
 * input as it lies. Any other reads it through a table with a pointer for each tap and pixel, in
 * which padding points to zeros (Dukhan, "The Indirect Convolution Algorithm"). */
#include "kernels/conv/nhwc/algorithms.h"

enum {
    MAX_PIXELS = 2048,
    /* A box's sums stay in L2 from one block of K to the next. */
    MAX_SUMS = (256 << 10) / ELEMENT_BYTES,
};

struct scratch {
    struct product_scratch product;
    element zeros[MAX_BLOCK_K];
    const element *table[MAX_BLOCK_TAPS * MAX_PIXELS];
};
_Static_assert(sizeof(struct scratch) <= SCRATCH_BYTES, "the table fits");

void point_tap(const struct nhwc_conv *conv, const element **table, const element *x,
               const element *zeros, int64_t tap, range pixels) {
    const window_axis *down = &conv->shape.window.down, *across = &conv->shape.window.across;
    int64_t tap_row = tap % down->kernel, tap_column = tap / down->kernel;
    const bool are_bytes = conv->x_has_bytes;
    range inside = window_positions(across, tap_column);
    int64_t column = pixels.first % across->count, row = pixels.first / across->count % down->count;
    int64_t image = pixels.first / across->count / down->count;
    for (int64_t rest = length_of(pixels); rest > 0; column = 0) {
        int64_t end = smaller(column + rest, across->count),
                x_row = window_index(down, row, tap_row);
        range read =
            is_inside(x_row, down->size) ? overlap_of(inside, (range){column, end}) : (range){0, 0};
        rest -= end - column;
        if (length_of(read) > 0) {
            for (; column < read.first; column++)
                *table++ = zeros;
            const element *line = skip_elements(
                x, image * conv->x_strides.images + x_row * conv->x_strides.rows, are_bytes);
            int64_t x_column = window_index(across, column, tap_column), stride = across->stride;
            for (int64_t pixel_stride = conv->x_strides.columns; column < read.last;
                 column++, x_column += stride)
                *table++ = skip_elements(line, x_column * pixel_stride, are_bytes);
        }
        for (; column < end; column++)
            *table++ = zeros;
        row = row + 1 == down->count ? 0 : row + 1;
        image += row == 0;
    }
}

struct indirection {
    const struct nhwc_conv *conv;
    const element *x; /* the first channel of a group */
    int64_t first_pixel;
    struct scratch *scratch;
    int padding; /* each of its bytes */
};

static const element *const *point_rows(const void *context, range some, k_block k) {
    const struct indirection *rows = context;
    struct scratch *scratch = rows->scratch;
    range pixels = {rows->first_pixel + some.first, rows->first_pixel + some.last};
    memset(scratch->zeros, rows->padding, (size_t)length_of(k.channels) * ELEMENT_BYTES);
    for (int64_t i = 0; i < length_of(k.taps); i++)
        point_tap(rows->conv, scratch->table + i * length_of(pixels),
                  skip_elements(rows->x, k.channels.first, rows->conv->x_has_bytes), scratch->zeros,
                  k.taps.first + i, pixels);
    return scratch->table;
}

void run_indirect(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    const conv_shape *shape = &conv->shape;
    range pixels = item->box.columns;
    const quantization *given = item->work->inputs[INPUT_QUANTIZATION];
    bool are_bytes = conv->x_has_bytes;
    for (int64_t group = item->box.groups.first; group < item->box.groups.last; group++) {
        struct indirection rows = {
            conv, skip_elements(item->x, group * shape->in_channels, are_bytes), pixels.first,
            item->work->scratch,
            are_bytes ? (int)fminf(fmaxf(given->zero_point, 0), UINT8_MAX) : 0};
        struct epilogue epilogue;
        struct product product = item_product(conv, item, group, pixels, &epilogue);
        product.context = &rows;
        product.a_has_bytes = are_bytes;
        if (input_is_matrix(conv, &product.a_stride))
            product.a = skip_elements(rows.x, pixels.first * product.a_stride, are_bytes);
        else
            product.point_rows = point_rows;
        multiply_by_weights(&product);
    }
}

static double indirect_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const struct nhwc_conv *conv = state;
    const conv_shape *shape = &conv->shape;
    double taps = (double)window_tap_count(&shape->window);
    return (double)size->groups *
               (product_ns(&conv->weights, size->columns, size->channels, filter_size(shape)) +
                (taps - 1) * (10 + (double)size->columns / 2)) +
           ITEM_SETUP_NS;
}

void plan_indirect(struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    take_nhwc_input(conv, plan);
    plan_product_in_place(&conv->weights, conv->epilogue, plan);
    int64_t pixels = output_pixels(shape);
    bool one_block = conv->weights.blocks == 1;
    int64_t max_pixels =
        one_block ? MAX_PIXELS : smaller(MAX_SUMS / smaller(shape->out_channels, NC), MAX_PIXELS);
    max_pixels -= max_pixels % tile_height(shape->out_channels);
    plan_nhwc_items(
        conv, plan, run_indirect,
        (partition_spec){
            .shape = {{1, shape->groups, shape->out_channels, 1, pixels}},
            .max = {.channels = one_block ? 0 : NC, .columns = max_pixels},
            .align = {.channels = column_alignment(&conv->weights, pixels, plan->threads),
                      .columns = row_alignment(pixels, shape->out_channels)},
            .cost = indirect_ns});
}
