#include "kernels/conv/nchw/patch_gemm.h"

#include "kernels/simd/runs.h"

_Static_assert((PATCH_SCRATCH + 2 * MC * NC) * ELEMENT_BYTES <= SCRATCH_BYTES,
               "the patches and the sums fit");

/* Whether a 1x1 window takes consecutive pixels of a plane, with no padding. */
static bool is_one_run(const window *fitted) {
    const window_axis *down = &fitted->down, *across = &fitted->across;
    return window_tap_count(fitted) == 1 && down->stride == 1 && across->stride == 1 &&
           down->before <= 0 && down->count - down->before <= down->size && across->before <= 0 &&
           across->count - across->before <= across->size &&
           (down->count == 1 || across->count == across->size);
}

static range pixels_reached(const window_axis *axis) {
    int64_t last = window_index(axis, axis->count - 1, axis->kernel - 1);
    return overlap_of((range){-axis->before, last + 1}, (range){0, axis->size});
}

/* From the first pixel of a plane that a window takes, to the last. */
static range pixels_spanned(const window *fitted) {
    range rows = pixels_reached(&fitted->down), columns = pixels_reached(&fitted->across);
    if (length_of(rows) == 0 || length_of(columns) == 0)
        return (range){0, 0};
    int64_t width = fitted->across.size;
    return (range){rows.first * width + columns.first, (rows.last - 1) * width + columns.last};
}

/* Some pixels of the first image's planes that some steps of K read, with a row for each plane. */
static matrix planes_of(const patch_source *source, range k, range pixels) {
    int64_t size = window_pixel_count(&source->window), taps = window_tap_count(&source->window);
    matrix planes = {source->data + source->start, 0, size, size, 1};
    return matrix_block(planes, (range){k.first / taps, divide_up(k.last, taps)}, pixels);
}

/* What the block after `k` will pack. After this box, the same thread is likely to take the one
 * that follows it in the plane. */
static matrix next_pixels(const patch_product *product, range k) {
    enum { MAX_PIXELS = 16 * NC }; /* of a longer span, the windows take too few */
    const window *fitted = &product->source.window;
    range pixels = pixels_spanned(fitted);
    bool by_plane = product->source.flipped_channels == 0 || window_tap_count(fitted) == 1;
    if (product->images > 1 || !by_plane || length_of(pixels) > MAX_PIXELS)
        return (matrix){0};
    int64_t count = length_of(k);
    if (k.last == product->k.last) {
        k.last = product->k.first;
        pixels = next_block(pixels, length_of(pixels), (range){0, window_pixel_count(fitted)});
    }
    return planes_of(&product->source, next_block(k, count, product->k), pixels);
}

static gemm_b pack_block(const patch_product *product, range k, int64_t positions, element *to) {
    const patch_source *source = &product->source;
    if (product->images == 1 && is_one_run(&source->window)) {
        matrix planes = planes_of(source, k, pixels_spanned(&source->window));
        gemm_b packed = scratch_b(to, planes.rows);
        pack_b(packed, &planes);
        return packed;
    }
    pack_patches(to, source, k, (range){0, positions});
    return (gemm_b){to, odd_stride(positions), NR};
}

static void place_sums(const patch_product *product, const element *sums, int64_t row_stride,
                       pair size) {
    for (int64_t filter = 0; filter < product->filter_count; filter++) {
        const element *from = sums + filter * row_stride;
        for (int64_t image = 0; image < product->images; image++) {
            element *to = product->output + image * product->strides.images +
                          filter * product->strides.channels;
            for (int64_t row = 0; row < size.height; row++, from += size.width)
                copy_run(to + row * product->strides.rows, from, size.width);
        }
    }
}

void patch_gemm(const patch_product *product, element *scratch) {
    pair size = window_counts(&product->source.window);
    if (product->strides.rows == size.width)
        size = (pair){1, size.height * size.width};
    int64_t positions = product->images * size.height * size.width;
    bool is_direct =
        size.height == 1 && (product->images == 1 || product->strides.images == size.width);
    struct epilogue epilogue = bias_epilogue(product->bias);
    struct gemm block = {.m = product->filter_count,
                         .n = is_direct ? positions : round_up(positions, LANES),
                         .c = is_direct ? product->output : scratch + PATCH_SCRATCH,
                         .c_stride = is_direct ? product->strides.channels : odd_stride(positions),
                         .cold_a = true};
    int64_t kc = even_block_size(length_of(product->k), KC);
    range k = {0, product->k.first};
    do {
        k = next_block(k, kc, product->k);
        block.k = length_of(k);
        block.a = (gemm_a){product->filters + k.first, product->filter_stride, 1};
        block.b = pack_block(product, k, positions, scratch);
        block.prefetch = next_pixels(product, k);
        block.epilogue = k.last == product->k.last ? &epilogue : NULL;
        gemm(&block);
        block.accumulate = true;
    } while (k.last < product->k.last);
    if (!is_direct)
        place_sums(product, block.c, block.c_stride, size);
}

double patch_gemm_ns(const extents *size, int64_t k, int64_t stride) {
    const double setup_ns = 100;
    int64_t rows = size->images * size->rows;
    return (double)size->groups *
           (gemm_ns(size->channels, rows * size->columns, k) +
            (double)k * patches_ns(stride, (double)rows, size->columns) + setup_ns);
}
