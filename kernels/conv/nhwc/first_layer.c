/* Convolution of NCHW images with a few channels, as a network's first layer has.
 *
 * For each output row, the KH x C input rows under it are transposed into a band, in the order
 * [column][KH][C]. A pixel's patch is then one run of that band, and the next pixel's starts
 * `stride` columns on. So the band is a GEMM's A as it is, with rows that overlap. */
#include "kernels/conv/nhwc/algorithms.h"
#include "kernels/simd/quantize.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

enum {
    MAX_CHANNELS = 4,
    MAX_FILTER_SIZE = 4096,
    SHORT_ROW = 2 * MR,
    COPIED_PATCHES = 8 * MR,
    BAND_ELEMENTS = (16 << 10) / ELEMENT_BYTES, /* so that the band stays in L1 */
};

_Static_assert((PRODUCT_SCRATCH +
                (COPIED_PATCHES + SHORT_ROW + 2 * LANES) * (MAX_FILTER_SIZE + 2 * LINE_ELEMENTS)) *
                       ELEMENT_BYTES <=
                   SCRATCH_BYTES,
               "the patches and a band fit");

/* The columns from `first` on of a row that has `width` of them, with zeros for the padding. */
static vec load_padded(const element *row, int64_t first, int64_t width) {
    if (first >= 0)
        return first < width ? vec_load_up_to(row + first, width - first) : vec_splat(0);
    element padded[2 * LANES] = {0};
    if (first > -LANES)
        vec_store(padded - first, vec_load_up_to(row, width));
    return vec_load(padded);
}

ALWAYS_INLINE vec load_and_look_ahead(const element *from, int64_t ahead) {
    __builtin_prefetch(from + ahead, 0, 2);
    return vec_load(from);
}

/* Transposes up to LANES rows, of which those in the padding are NULL. Whole vectors are stored, so
 * this overwrites the start of each next column. */
static void transpose_rows(element *band, int64_t height, const element *const rows[LANES],
                           range columns, int64_t width, int64_t next_row) {
    for (int64_t column = columns.first; column < columns.last; column += LANES) {
        vec square[LANES];
        if (column >= 0 && column + LANES <= width) {
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] =
                    rows[i] ? load_and_look_ahead(rows[i] + column, next_row) : vec_splat(0);
        } else {
            vec padded[LANES];
            for (int i = 0; i < LANES; i++)
                padded[i] = rows[i] ? load_padded(rows[i], column, width) : vec_splat(0);
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] = padded[i];
        }
        vec_transpose(square);
        UNROLL
        for (int i = 0; i < LANES; i++, band += height)
            vec_store(band, square[i]);
    }
}

/* The band's last rows come first, since the others repair what those overwrite. */
static void fill_band(const struct nhwc_conv *conv, element *band, const element *image,
                      int64_t row, range positions) {
    const window_axis *down = &conv->shape.window.down, *across = &conv->shape.window.across;
    int64_t channels = conv->shape.in_channels, height = down->kernel * channels;
    range columns = {window_index(across, positions.first, 0),
                     window_index(across, positions.last - 1, across->kernel)};
    if (height == 1 && is_inside(window_index(down, row, 0), down->size)) { /* as for a sound */
        image += window_index(down, row, 0) * conv->x_strides.rows;
        for (int64_t column = columns.first; column < columns.last; column += LANES, band += LANES)
            vec_store(band, load_padded(image, column, across->size));
        return;
    }
    int64_t next_row = smaller(down->stride, down->size) * conv->x_strides.rows;
    for (int64_t first = (height - 1) / LANES * LANES; first >= 0; first -= LANES) {
        const element *rows[LANES] = {0};
        int64_t tap = first / channels, channel = first % channels;
        for (int64_t i = 0; i < smaller(height - first, LANES); i++) {
            int64_t x_row = window_index(down, row, tap);
            if (is_inside(x_row, down->size))
                rows[i] = image + channel * conv->x_strides.channels + x_row * conv->x_strides.rows;
            channel = channel + 1 == channels ? 0 : channel + 1;
            tap += channel == 0;
        }
        transpose_rows(band + first, height, rows, columns, across->size, next_row);
    }
}

static int64_t patch_stride(const conv_shape *shape) {
    return shape->window.across.stride * shape->window.down.kernel * shape->in_channels;
}

static void multiply_patches(const struct nhwc_conv *conv, const struct nhwc_item *item,
                             const element *patches, int64_t stride, range pixels, bool are_bytes) {
    struct epilogue epilogue;
    struct product product = item_product(conv, item, 0, pixels, &epilogue);
    product.a = patches;
    product.a_stride = stride;
    product.a_has_bytes = are_bytes;
    product.a_is_padded = true;
    multiply_by_weights(&product);
}

static void run_row(const struct nhwc_conv *conv, const struct nhwc_item *item, int64_t image,
                    int64_t row) {
    const conv_shape *shape = &conv->shape;
    range columns = item->box.columns;
    int64_t max = larger(BAND_ELEMENTS / patch_stride(shape), 8 * (int64_t)MR);
    int64_t size = round_up(even_block_size(length_of(columns), max), MR);
    element *band = (element *)item->work->scratch + PRODUCT_SCRATCH;
    /* Patches overlap, so it is less work to quantise the band than each of them. */
    const quantization *given =
        conv->weights.kernel.takes_bytes ? item->work->inputs[INPUT_QUANTIZATION] : NULL;
    for (range part = {0, columns.first}; part.last < columns.last;) {
        part = next_block(part, size, columns);
        fill_band(conv, band, item->x + image * conv->x_strides.images, row, part);
        if (given)
            quantize_run((uint8_t *)band, band,
                         (length_of(part) - 1) * patch_stride(shape) + filter_size(shape),
                         given->scale, given->zero_point);
        int64_t pixel = output_pixel(shape, image, row, part.first);
        multiply_patches(conv, item, band, patch_stride(shape),
                         (range){pixel, pixel + length_of(part)}, given);
    }
}

static void run_first_layer(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    for (int64_t image = item->box.images.first; image < item->box.images.last; image++) {
        for (int64_t row = item->box.rows.first; row < item->box.rows.last; row++)
            run_row(conv, item, image, row);
    }
}

/* A few patches would not pay for reading the filters, so those of several rows are copied
 * together. A sound that comes in frames has such rows. */
static void run_short_rows(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    const range columns = item->box.columns;
    const int64_t k = filter_size(&conv->shape), stride = odd_stride(k);
    element *patches = (element *)item->work->scratch + PRODUCT_SCRATCH;
    element *band = patches + COPIED_PATCHES * stride;
    range pixels = {0, 0};
    for (int64_t image = item->box.images.first; image < item->box.images.last; image++) {
        for (int64_t row = item->box.rows.first; row < item->box.rows.last; row++) {
            int64_t pixel = output_pixel(&conv->shape, image, row, columns.first);
            fill_band(conv, band, item->x + image * conv->x_strides.images, row, columns);
            for (int64_t i = 0; i < length_of(columns); i++, pixels.last++) {
                if (pixels.last != pixel + i || length_of(pixels) == COPIED_PATCHES) {
                    if (length_of(pixels) > 0)
                        multiply_patches(conv, item, patches, stride, pixels, false);
                    pixels = (range){pixel + i, pixel + i};
                }
                copy_run(patches + length_of(pixels) * stride,
                         band + i * patch_stride(&conv->shape), k);
            }
        }
    }
    multiply_patches(conv, item, patches, stride, pixels, false);
}

static double first_layer_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const struct nhwc_conv *conv = state;
    const conv_shape *shape = &conv->shape;
    int64_t k = filter_size(shape), rows = size->images * size->rows;
    double band_ns = 50 + 0.1 * (double)(size->columns * patch_stride(shape) + k);
    return cold_gemm_ns(&conv->weights.kernel, rows * size->columns, size->channels, k) +
           (double)rows * band_ns + ITEM_SETUP_NS;
}

bool plan_first_layer(struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    const window_axis *across = &shape->window.across;
    if (plan->inputs[INPUT_X].tensor.dtype != TD_FLOAT32 || shape->groups > 1 ||
        shape->in_channels > MAX_CHANNELS || across->dilation > 1 ||
        across->stride > across->kernel || filter_size(shape) > MAX_FILTER_SIZE)
        return false;
    take_input(conv, plan, 3, view_row_major(&plan->inputs[INPUT_X].tensor));
    extents grid = {
        {shape->images, 1, shape->out_channels, shape->window.down.count, across->count}};
    plan_nhwc_items(conv, plan, across->count <= SHORT_ROW ? run_short_rows : run_first_layer,
                    (partition_spec){grid, .max = {.channels = NC},
                                     .align = {.channels = NR, .columns = MR},
                                     .cost = first_layer_ns});
    return true;
}
