/* Convolution of any shape as a GEMM whose rows are the output pixels. A 1x1 convolution reads its
 * input as it lies. Any other reads it through a table with a pointer for each tap and pixel, in
 * which padding points to zeros (Dukhan, "The Indirect Convolution Algorithm"). */
#include "kernels/conv/nhwc/algorithms.h"
#include "kernels/conv/nhwc/pointwise.h"

enum {
    MAX_K = 512, /* in one GEMM. It sets the order of a sum, so it is the same for any box. */
    MAX_TAPS = 64,
    MAX_PIXELS = 2048,
    /* A box's sums stay in L2 from one block of K to the next. */
    MAX_SUMS = (256 << 10) / ELEMENT_BYTES,
    /* While one block of B this large is multiplied, the next is prefetched. */
    B_BLOCK = (128 << 10) / ELEMENT_BYTES,
};

struct scratch {
    element zeros[MAX_K];
    const element *table[MAX_TAPS * MAX_PIXELS];
};
_Static_assert(sizeof(struct scratch) <= SCRATCH_BYTES, "the table fits");

/* A block of K is some whole taps, or some channels of one. */
typedef struct {
    range taps, channels;
} k_block;

static k_block next_k_block(const conv_shape *shape, k_block block) {
    range taps = {0, window_tap_count(&shape->window)}, channels = {0, shape->in_channels};
    if (block.channels.last == channels.last) {
        int64_t max_taps = clamp(MAX_K / channels.last, 1, MAX_TAPS);
        block.taps = next_block(block.taps, even_block_size(taps.last, max_taps), taps);
        block.channels.last = 0;
    }
    block.channels = next_block(block.channels, even_block_size(channels.last, MAX_K), channels);
    return block;
}

static k_block first_k_block(const conv_shape *shape) {
    return next_k_block(shape, (k_block){.channels = {0, shape->in_channels}});
}

/* The rows of B that a block of K takes. */
static range b_rows(const conv_shape *shape, k_block block) {
    int64_t first = block.taps.first * shape->in_channels + block.channels.first;
    return (range){first, first + length_of(block.taps) * length_of(block.channels)};
}

/* Fills in one tap's pointers for some pixels. */
static void point_tap(const struct nhwc_conv *conv, const element **table, const element *x,
                      const element *zeros, int64_t tap, range pixels) {
    const window_axis *down = &conv->shape.window.down, *across = &conv->shape.window.across;
    int64_t tap_row = tap % down->kernel, tap_column = tap / down->kernel;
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
            const element *line = x + image * conv->x_strides.images + x_row * conv->x_strides.rows;
            int64_t x_column = window_index(across, column, tap_column), stride = across->stride;
            for (int64_t pixel_stride = conv->x_strides.columns; column < read.last;
                 column++, x_column += stride)
                *table++ = line + x_column * pixel_stride;
        }
        for (; column < end; column++)
            *table++ = zeros;
        row = row + 1 == down->count ? 0 : row + 1;
        image += row == 0;
    }
}

/* Sets the GEMM's A for one block of K: the input itself, or else the indirection table. */
static void point_rows(const struct nhwc_conv *conv, const struct nhwc_item *item, int64_t group,
                       k_block k, struct gemm *block) {
    const element *x = item->x + group * conv->shape.in_channels + k.channels.first;
    range pixels = item->box.columns;
    int64_t pixel_stride;
    block->k = length_of(k.channels);
    if (input_is_matrix(conv, &pixel_stride)) {
        block->a = (gemm_a){x + pixels.first * pixel_stride, pixel_stride, 1};
        block->cold_a = true;
        return;
    }
    struct scratch *scratch = item->work->scratch;
    memset(scratch->zeros, 0, (size_t)block->k * ELEMENT_BYTES);
    block->a_rows = scratch->table;
    block->taps = length_of(k.taps);
    for (int64_t i = 0; i < block->taps; i++)
        point_tap(conv, scratch->table + i * block->m, x, scratch->zeros, k.taps.first + i, pixels);
}

/* Loops over blocks of K, and within each over blocks of filters, which share its table. */
static void run_group(const struct nhwc_conv *conv, const struct nhwc_item *item, int64_t group) {
    const conv_shape *shape = &conv->shape;
    range pixels = item->box.columns, channels = item->box.channels;
    int64_t all_k = filter_size(shape);
    const element *weight = item->weight + panel_offset(shape, group, 0, all_k);
    struct gemm block = {.m = length_of(pixels), .c_stride = item->y_stride, .cold_c = true};
    k_block k = first_k_block(shape);
    int64_t width = larger(B_BLOCK / length_of(b_rows(shape, k)) / NR, 1) * NR;
    for (; length_of(k.taps) > 0; k = next_k_block(shape, k), block.accumulate = true) {
        range rows = b_rows(shape, k);
        point_rows(conv, item, group, k, &block);
        for (range filters = {0, channels.first}; filters.last < channels.last;
             block.cold_a = false) {
            filters = next_block(filters, width, channels);
            int64_t channel = group * shape->out_channels + filters.first;
            struct epilogue epilogue = epilogue_at(item->epilogue, pixels.first, channel);
            block.n = length_of(filters);
            block.b = filters_as_b(shape, weight, rows.first, filters);
            block.c = item->y + pixels.first * item->y_stride + channel;
            block.epilogue = rows.last == all_k ? &epilogue : NULL;
            /* After this box, the thread is likely to go on to the next filters. */
            range next_rows = rows, next = {filters.last, filters.last + width};
            if (filters.last == channels.last && rows.last < all_k) {
                next_rows = b_rows(shape, next_k_block(shape, k));
                next = (range){channels.first, smaller(channels.first + width, channels.last)};
            } else if (filters.last == channels.last) {
                next_rows = b_rows(shape, first_k_block(shape));
            }
            block.prefetch = filters_as_matrix(shape, weight, next_rows, next);
            gemm(&block);
        }
    }
}

void run_indirect(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    for (int64_t group = item->box.groups.first; group < item->box.groups.last; group++)
        run_group(conv, item, group);
}

void pointwise_block(const struct pointwise_block *block) {
    struct nhwc_conv conv = {*block->shape, .x_strides.columns = block->x_stride};
    conv.shape.images = 1;
    /* With a width of 1, the stride between columns would mean nothing. */
    conv.shape.window = identity_window((pair){1, larger(block->pixels, 2)});
    struct nhwc_item item = {
        {.channels = {0, conv.shape.out_channels}, .columns = {0, block->pixels}},
        block->x,
        block->weight,
        block->y,
        block->y_stride,
        block->epilogue,
        block->work};
    if (length_of(block->filters) > 0)
        item.box.channels = block->filters;
    if (block->pixels > 0)
        run_group(&conv, &item, 0);
}

static double indirect_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const conv_shape *shape = &((const struct nhwc_conv *)state)->shape;
    double taps = (double)window_tap_count(&shape->window);
    return (double)size->groups * (cold_gemm_ns(size->columns, size->channels, filter_size(shape)) +
                                   (taps - 1) * (10 + (double)size->columns / 2)) +
           ITEM_SETUP_NS;
}

void plan_indirect(struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    take_nhwc_input(conv, plan);
    int64_t pixels = output_pixels(shape);
    bool one_block = b_rows(shape, first_k_block(shape)).last == filter_size(shape);
    int64_t max_pixels =
        one_block ? MAX_PIXELS : smaller(MAX_SUMS / smaller(shape->out_channels, NC), MAX_PIXELS);
    max_pixels -= max_pixels % tile_height(shape->out_channels);
    plan_nhwc_items(
        conv, plan, run_indirect,
        (partition_spec){
            .shape = {{1, shape->groups, shape->out_channels, 1, pixels}},
            .max = {.channels = one_block ? 0 : NC, .columns = max_pixels},
            .align = {.channels = NR, .columns = row_alignment(pixels, shape->out_channels)},
            .cost = indirect_ns});
}
