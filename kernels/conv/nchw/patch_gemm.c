#include "kernels/conv/nchw/patch_gemm.h"

#include "kernels/simd/runs.h"

_Static_assert((PATCH_SCRATCH + 2 * BLOCK_ROWS * BLOCK_COLUMNS) * ELEMENT_BYTES <= SCRATCH_BYTES,
               "the patches and the sums fit");

/* Whether a 1x1 window takes consecutive cells of a plane, with no padding. */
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

/* From the first cell of a plane that a window takes, to the last. */
static range pixels_spanned(const window *fitted) {
    range rows = pixels_reached(&fitted->down), columns = pixels_reached(&fitted->across);
    if (length_of(rows) == 0 || length_of(columns) == 0)
        return (range){0, 0};
    int64_t width = fitted->across.size;
    return (range){rows.first * width + columns.first, (rows.last - 1) * width + columns.last};
}

/* Some cells of the first image's planes that some terms read, with a row for each plane. */
static matrix planes_of(const patch_source *source, range terms, range pixels) {
    int64_t size = window_pixel_count(&source->window), taps = window_tap_count(&source->window);
    matrix planes = {source->data + source->start, 0, size, size, 1};
    return matrix_block(planes, (range){terms.first / taps, divide_up(terms.last, taps)}, pixels);
}

/* What the block after `terms` will pack. After this box, the same thread is likely to take the one
 * that follows it in the plane. */
static matrix next_pixels(const patch_product *plan, range terms) {
    enum { MAX_PIXELS = 16 * BLOCK_COLUMNS }; /* of a longer span, the windows take too few */
    const window *fitted = &plan->source.window;
    range pixels = pixels_spanned(fitted);
    bool by_plane = plan->source.flipped_channels == 0 || window_tap_count(fitted) == 1;
    if (plan->images > 1 || !by_plane || length_of(pixels) > MAX_PIXELS)
        return (matrix){0};
    int64_t count = length_of(terms);
    if (terms.last == plan->k.last) {
        terms.last = plan->k.first;
        pixels = next_block(pixels, length_of(pixels), (range){0, window_pixel_count(fitted)});
    }
    return planes_of(&plan->source, next_block(terms, count, plan->k), pixels);
}

static right_factor pack_block(const patch_product *plan, range terms, int64_t positions,
                               element *to) {
    const patch_source *source = &plan->source;
    if (plan->images == 1 && is_one_run(&source->window)) {
        matrix planes = planes_of(source, terms, pixels_spanned(&source->window));
        return pack_panels(to, &planes);
    }
    pack_patches(to, source, terms, (range){0, positions});
    return (right_factor){to, patch_stride(positions), PANEL_COLUMNS};
}

static void place_sums(const patch_product *plan, const element *sums, int64_t row_stride,
                       pair size) {
    for (int64_t filter = 0; filter < plan->filter_count; filter++) {
        const element *from = sums + filter * row_stride;
        for (int64_t image = 0; image < plan->images; image++) {
            element *to =
                plan->output + image * plan->strides.images + filter * plan->strides.channels;
            for (int64_t row = 0; row < size.height; row++, from += size.width)
                copy_run(to + row * plan->strides.rows, from, size.width);
        }
    }
}

void patch_gemm(const patch_product *plan, element *scratch) {
    pair size = window_counts(&plan->source.window);
    if (plan->strides.rows == size.width)
        size = (pair){1, size.height * size.width};
    int64_t positions = plan->images * size.height * size.width;
    bool in_place = size.height == 1 && (plan->images == 1 || plan->strides.images == size.width);
    product block = {.rows = plan->filter_count,
                     .columns = in_place ? positions : round_up(positions, LANES),
                     .sums = in_place ? plan->output : scratch + PATCH_SCRATCH,
                     .sums_step = in_place ? plan->strides.channels : odd_pitch(positions),
                     .bias = plan->bias,
                     .cold_left = true};
    int64_t step = even_block_size(length_of(plan->k), BLOCK_DEPTH);
    range terms = {0, plan->k.first};
    do {
        terms = next_block(terms, step, plan->k);
        block.depth = length_of(terms);
        block.left = (left_factor){plan->filters + terms.first, plan->filter_stride, 1};
        block.right = pack_block(plan, terms, positions, scratch);
        block.ahead = next_pixels(plan, terms);

        multiply(&block);
        block.adds = true;
        block.bias = NULL;
    } while (terms.last < plan->k.last);
    if (!in_place)
        place_sums(plan, block.sums, block.sums_step, size);
}

double patch_gemm_ns(const extents *size, int64_t depth, int64_t stride) {
    const double setup_ns = 100;
    int64_t rows = size->images * size->rows;
    return (double)size->groups *
           (multiply_ns(size->channels, rows * size->columns, depth) +
            (double)depth * patches_ns(stride, (double)rows, size->columns) + setup_ns);
}
