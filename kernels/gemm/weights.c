#include "kernels/gemm/weights.h"

#include "kernels/simd/arithmetic.h"

#include <float.h>

/* While this many elements of B are multiplied, the next are prefetched, as weights are seldom in
 * cache. */
enum { B_BLOCK = (128 << 10) / ELEMENT_BYTES };

/* The rows of a panel that a block of k steps takes. */
static int64_t rows_for(const struct weights *weights, int64_t k) {
    return divide_up(k, weights->kernel->kr);
}

static k_block block_at(const struct weights *weights, int64_t number) {
    int64_t parts = larger(divide_up(weights->channels, weights->block_channels), 1);
    k_block block = {block_of(number / parts, weights->block_taps, weights->taps),
                     block_of(number % parts, weights->block_channels, weights->channels)};
    /* Of the blocks with the same taps, only the last may be shorter. */
    int64_t whole = rows_for(weights, weights->block_taps * weights->block_channels);
    int64_t last = weights->channels - (parts - 1) * weights->block_channels;
    int64_t each = (parts - 1) * whole + rows_for(weights, weights->block_taps * last);
    block.rows.first = number / parts * each + number % parts * whole;
    block.rows.last =
        block.rows.first + rows_for(weights, length_of(block.taps) * length_of(block.channels));
    return block;
}

struct weights weights_layout(const struct gemm_kernel *kernel, int64_t taps, int64_t channels,
                              int64_t columns) {
    struct weights weights = {kernel, taps, channels, columns};
    int64_t max_taps = clamp(MAX_BLOCK_K / larger(channels, 1), 1, MAX_BLOCK_TAPS);
    weights.block_taps = even_block_size(taps, max_taps);
    weights.block_channels = even_block_size(channels, MAX_BLOCK_K);
    weights.blocks = divide_up(taps, weights.block_taps) *
                     larger(divide_up(channels, weights.block_channels), 1);
    weights.rows = block_at(&weights, weights.blocks - 1).rows.last;
    return weights;
}

/* Packing. */

void clear_denormals(element *weights, int64_t count) {
    for (element *at = weights; at < weights + count; at += LANES)
        vec_store(at, vec_keep(~(mask)(vec_abs(vec_load(at)) < FLT_MIN), vec_load(at)));
}

void pack_weights(const struct weights *weights, element *to, const struct unpacked_weights *from,
                  int64_t item, element *scratch) {
    range columns = block_of(item / weights->blocks, NR, weights->columns);
    k_block block = block_at(weights, item % weights->blocks);
    int64_t width = round_up(length_of(columns), LANES), k = 0;
    for (int64_t tap = block.taps.first; tap < block.taps.last; tap++) {
        int64_t place = tap % from->window.height * from->window.width + tap / from->window.height;
        matrix whole = {from->data + place, weights->channels, weights->columns,
                        from->channel_stride, from->column_stride};
        matrix part = matrix_block(whole, block.channels, columns);
        pack_panel(scratch + k * width, width, &part);
        k += part.rows;
    }
    clear_denormals(scratch, k * width);
    weights->kernel->pack_b(to + columns.first * weights->rows + block.rows.first * width, scratch,
                            k, width);
}

/* Multiplying. */

/* Some columns of a block with a row for each panel, to be prefetched. It is empty past the last.
 */
static matrix panels_of(const struct product *product, k_block k, range columns) {
    const struct weights *weights = product->weights;
    columns = overlap_of(columns, (range){0, weights->columns});
    if (length_of(columns) == 0)
        return (matrix){0};
    int64_t width = smaller(round_up(weights->columns - columns.first, LANES), NR);
    return (matrix){product->packed + columns.first * weights->rows + k.rows.first * width,
                    divide_up(length_of(columns), NR), length_of(k.rows) * width,
                    weights->rows * NR, 1};
}

/* The part of B that follows some columns of a block. After the product's last, the thread is
 * likely to go on to the next columns. */
static matrix next_panels(const struct product *product, int64_t number, range columns,
                          int64_t width) {
    range next = {columns.last, columns.last + width};
    if (columns.last == product->columns.last && ++number < product->blocks.last)
        next = next_block((range){0, product->columns.first}, width, product->columns);
    if (number == product->blocks.last)
        number = product->blocks.first;
    return panels_of(product, block_at(product->weights, number), next);
}

/* Takes one block of K through all the columns. */
static void multiply_block(const struct product *product, int64_t number) {
    const struct weights *weights = product->weights;
    k_block k = block_at(weights, number);
    struct gemm block = {product->m,
                         .k = length_of(k.channels),
                         .kernel = weights->kernel,
                         .c_stride = product->c_stride,
                         .cold_c = true,
                         .accumulate = number > product->blocks.first};
    if (product->point_rows) {
        block.a_rows = product->point_rows(product->context, k);
        block.taps = length_of(k.taps);
    } else {
        block.a = (gemm_a){product->a + k.channels.first, product->a_stride, 1};
        block.cold_a = true;
    }
    int64_t width = larger(B_BLOCK / larger(length_of(k.rows), 1) / NR, 1) * NR;
    for (range columns = {0, product->columns.first}; columns.last < product->columns.last;) {
        columns = next_block(columns, width, product->columns);
        int64_t done = columns.first - product->columns.first;
        struct epilogue epilogue;
        if (product->epilogue && number + 1 == product->blocks.last) {
            epilogue = epilogue_at(*product->epilogue, 0, done);
            block.epilogue = &epilogue;
        }
        block.n = length_of(columns);
        block.b =
            packed_b(product->packed, weights->rows, weights->columns, k.rows.first, columns.first);
        block.c = product->c + done;
        block.prefetch = next_panels(product, number, columns, width);
        gemm(&block);
        block.cold_a = false;
    }
}

void multiply_by_weights(const struct product *product) {
    for (int64_t number = product->blocks.first; number < product->blocks.last; number++)
        multiply_block(product, number);
}
