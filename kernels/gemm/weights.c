#include "kernels/gemm/weights.h"

#include "kernels/simd/arithmetic.h"

#include <float.h>

/* While this many elements of B are multiplied, the next are prefetched, as weights are seldom in
 * cache. */
enum { B_BLOCK = (128 << 10) / ELEMENT_BYTES };

/* The rows of a panel that a block of k steps takes. */
static int64_t rows_for(const struct weights *weights, int64_t k) {
    const struct weight_format *format = weights->kernel.format;
    int64_t groups = format->group_rows ? divide_up(k, weights->group) : 0;
    return format->header_rows + groups * format->group_rows + divide_up(k, format->steps);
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

struct weights weights_layout(struct packing_args packing, int64_t taps, int64_t channels,
                              int64_t columns) {
    struct weights weights = {choose_kernel((gemm_operands)packing.operands), taps, channels,
                              columns, MAX_BLOCK_K};
    if (weights.kernel.format->group_rows)
        weights.group = packing.group;
    int64_t max_taps = clamp(MAX_BLOCK_K / larger(channels, 1), 1, MAX_BLOCK_TAPS);
    weights.block_taps = even_block_size(taps, max_taps);
    weights.block_channels = even_block_size(channels, MAX_BLOCK_K);
    if (weights.block_channels < channels && weights.kernel.format->group_rows)
        weights.block_channels = round_up(weights.block_channels, weights.group);
    weights.blocks = divide_up(taps, weights.block_taps) *
                     larger(divide_up(channels, weights.block_channels), 1);
    weights.rows = block_at(&weights, weights.blocks - 1).rows.last;
    return weights;
}

bool check_packing(struct packing_args packing, td_error *error) {
    return (packing.group >= 16 && packing.group <= MAX_BLOCK_K &&
            __builtin_popcountll((uint64_t)packing.group) == 1) ||
           td_fail(error, TD_INVALID_ARGUMENT, "group: expected a power of two from 16 to %d",
                   MAX_BLOCK_K);
}

bool check_scales(const struct weights *weights, const td_tensor *scales, int64_t columns,
                  td_error *error) {
    bool has_groups = weights->kernel.format->group_rows;
    if (!scales->dtype)
        return !has_groups || td_fail(error, TD_INVALID_ARGUMENT, "scales: blocks need them");
    if (!has_groups && weights->kernel.format != &int8_format)
        return td_fail(error, TD_INVALID_ARGUMENT, "scales: only bytes and blocks take them");
    td_tensor each = {.rank = 2, .shape = {divide_up(weights->channels, weights->group), columns}};
    bool is_grouped = scales->rank == 2 && has_groups && weights->taps == 1;
    return require_shape("scales", scales,
                         is_grouped ? &each : &(td_tensor){.rank = 1, .shape = {columns}}, error);
}

bool check_quantization(const struct weights *weights, const td_tensor *given, td_error *error) {
    if (given->dtype && weights->kernel.format != &int8_format)
        return td_fail(error, TD_INVALID_ARGUMENT, "quantization: only weights of bytes take one");
    return !given->dtype ||
           require_shape("quantization", given, &(td_tensor){.rank = 1, .shape = {2}}, error);
}

/* Packing. */

static panel_block panel_block_at(const struct weights *weights, k_block k, int64_t column) {
    return (panel_block){length_of(k.taps) * length_of(k.channels),
                         smaller(round_up(weights->columns - column, LANES), NR), weights->group};
}

/* Where a block of K lies, in the panel that starts at `column`. */
static int64_t block_offset(const struct weights *weights, k_block k, int64_t column) {
    return column * weights->rows + k.rows.first * panel_block_at(weights, k, column).width;
}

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
    element *scales = from->scales ? scratch + k * width : NULL;
    if (scales) {
        int64_t first = block.channels.first / weights->group * from->scales_stride + columns.first;
        pack_panel(scales, width,
                   &(matrix){from->scales + first, divide_up(k, weights->group), length_of(columns),
                             from->scales_stride, 1});
    }
    weights->kernel.format->pack(to + block_offset(weights, block, columns.first), scratch, scales,
                                 &(panel_block){k, width, weights->group});
}

void unpack_weights(const struct weights *weights, element *to, const element *packed,
                    int64_t column, int64_t tap, range channels) {
    int64_t parts = divide_up(weights->channels, weights->block_channels);
    while (length_of(channels) > 0) {
        k_block k = block_at(weights, tap / weights->block_taps * parts +
                                          channels.first / weights->block_channels);
        panel_block block = panel_block_at(weights, k, column);
        int64_t count = length_of(overlap_of(channels, k.channels));
        int64_t first =
            (tap - k.taps.first) * length_of(k.channels) + channels.first - k.channels.first;
        weights->kernel.format->unpack(to, packed + block_offset(weights, k, column), &block,
                                       (range){first, first + count});
        to += count * block.width;
        channels.first += count;
    }
}

/* Multiplying. */

/* Whether the columns are some of one panel's, but not all. */
static bool is_part_of_panel(const struct weights *weights, range columns) {
    return columns.first % NR != 0 || (length_of(columns) < NR && columns.last < weights->columns);
}

/* The product's columns from `first` on that one call of gemm takes: up to `width` in whole panels,
 * or else a part of one. */
static range columns_from(const struct product *product, int64_t first, int64_t width) {
    int64_t last = smaller(first + (first % NR ? NR - first % NR : width), product->columns.last);
    bool ends_within = last < product->weights->columns && last / NR > first / NR;
    return (range){first, ends_within ? last / NR * NR : last};
}

/* Some columns of a block with a row for each panel, to be prefetched. It is empty past the last.
 */
static matrix panels_of(const struct product *product, k_block k, range columns) {
    const struct weights *weights = product->weights;
    columns = overlap_of(columns, (range){0, weights->columns});
    if (length_of(columns) == 0)
        return (matrix){0};
    int64_t skipped = columns.first % NR;
    int64_t width = panel_block_at(weights, k, columns.first - skipped).width;
    if (is_part_of_panel(weights, columns))
        return (matrix){product->packed + block_offset(weights, k, columns.first - skipped) +
                            skipped,
                        length_of(k.rows), smaller(length_of(columns), width - skipped), width, 1};
    return (matrix){product->packed + block_offset(weights, k, columns.first),
                    divide_up(length_of(columns), NR), length_of(k.rows) * width,
                    weights->rows * NR, 1};
}

/* The part of B that follows some columns of a block. After the product's last, the thread is
 * likely to go on to the next columns. */
static matrix next_panels(const struct product *product, int64_t number, range columns,
                          int64_t width) {
    range next = {columns.last, columns.last + width};
    if (columns.last == product->columns.last && ++number < product->blocks.last)
        next = columns_from(product, product->columns.first, width);
    if (number == product->blocks.last)
        number = product->blocks.first;
    return panels_of(product, block_at(product->weights, number), next);
}

/* Some panels as the micro-kernels read them. If they cannot read the format, that is one panel,
 * which this widens into the scratch. */
static gemm_b take_panels(const struct product *product, const struct gemm_kernel *kernel,
                          k_block k, range columns) {
    const struct weights *weights = product->weights;
    const struct weight_format *format = weights->kernel.format;
    int64_t column = columns.first;
    if (is_part_of_panel(weights, columns)) {
        matrix part = panels_of(product, k, columns);
        return (gemm_b){part.data, part.row_stride};
    }
    if (format->steps == kernel->kr)
        return packed_b(product->packed, weights->rows, weights->columns,
                        k.rows.first + format->header_rows, column);
    element *to = (element *)((struct product_scratch *)product->scratch)->b;
    const element *from = product->packed + block_offset(weights, k, column);
    panel_block block = panel_block_at(weights, k, column);
    if (kernel->widen_b) {
        kernel->widen_b(to, from, &block);
        return (gemm_b){to + HEADER_ROWS * block.width, block.width};
    }
    format->unpack(to, from, &block, (range){0, block.k});
    return (gemm_b){to, block.width};
}

/* Takes a block that has its A, from row `first` on, through all the columns. */
static void multiply_columns(const struct product *product, int64_t number, int64_t first,
                             struct gemm *block) {
    const struct weights *weights = product->weights;
    k_block k = block_at(weights, number);
    int64_t panels = B_BLOCK / larger(length_of(k.rows), 1) / NR;
    int64_t width =
        weights->kernel.format->steps == block->kernel->kr ? larger(panels, 1) * NR : NR;
    for (range columns = {0, product->columns.first}; columns.last < product->columns.last;) {
        columns = columns_from(product, columns.last, width);
        int64_t done = columns.first - product->columns.first;
        struct epilogue epilogue;
        if (product->epilogue && number + 1 == product->blocks.last) {
            epilogue = epilogue_at(*product->epilogue, first, done);
            block->epilogue = &epilogue;
        }
        block->n = length_of(columns);
        block->b = take_panels(product, block->kernel, k, columns);
        block->c = product->c + first * product->c_stride + done;
        block->prefetch = next_panels(product, number, columns, width);
        gemm(block);
        block->cold_a = false;
        block->epilogue = NULL;
    }
}

/* A block with some rows of A, as floats. */
static struct gemm start_block(const struct product *product, int64_t number, range rows) {
    k_block k = block_at(product->weights, number);
    struct gemm block = {length_of(rows),
                         .k = length_of(k.channels),
                         .kernel = &product->weights->kernel,
                         .c_stride = product->c_stride,
                         .cold_c = true,
                         .accumulate = number > product->blocks.first};
    if (product->point_rows) {
        block.a_rows = product->point_rows(product->context, rows, k);
        block.taps = length_of(k.taps);
    } else {
        int64_t first = k.taps.first * product->weights->channels + k.channels.first;
        const element *a = product->a + rows.first * product->a_stride + first;
        block.k *= length_of(k.taps);
        block.a = (gemm_a){a, product->a_stride, 1};
        block.cold_a = true;
    }
    return block;
}

static int64_t rows_at_once(const struct product *product) {
    const struct weights *weights = product->weights;
    if (!weights->kernel.pack_a)
        return product->m;
    int64_t words = divide_up(weights->block_taps * weights->block_channels, weights->kernel.kr);
    int64_t most = smaller(PACKED_A_ELEMENTS / packed_row_stride(words), MAX_PACKED_ROWS);
    return round_up(even_block_size(product->m, most / MR * MR), MR);
}

int64_t column_alignment(const struct weights *weights, int64_t rows, int threads) {
    int64_t panels = divide_up(weights->columns, NR), blocks = divide_up(rows, 4L * MR);
    bool are_few = threads > 2 && panels * blocks < 2L * threads;
    return are_few && weights->kernel.format == float_kernel.format ? NR / 2 : NR;
}

/* No integer stands for an infinity or a NaN, so a row with one is multiplied as floats. */
void multiply_by_weights(const struct product *product) {
    pack_a_function *pack_a = product->weights->kernel.pack_a;
    int64_t size = rows_at_once(product);
    for (int64_t number = product->blocks.first; number < product->blocks.last; number++) {
        for (int64_t row = 0; row < product->m;) {
            struct gemm block =
                start_block(product, number, (range){row, smaller(row + size, product->m)});
            if (pack_a)
                block.m = pack_a(&block, product->quantization,
                                 &((struct product_scratch *)product->scratch)->a);
            if (block.m == 0) {
                block = start_block(product, number, (range){row, row + 1});
                block.kernel = &float_kernel;
            }
            multiply_columns(product, number, row, &block);
            row += block.m;
        }
    }
}
