/* The product with packed weights; see weights.h. */
#include "kernels/gemm/weights.h"
#include "kernels/simd/quantize.h"

#include <math.h>

/* While this many elements of B are multiplied, the next are prefetched, as weights are seldom in
 * cache. */
enum { B_BLOCK = (128 << 10) / ELEMENT_BYTES };

enum { FIP_ROWS = 4 * MR, FIP_COLUMNS = NR };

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
    return panels_of(product, k_block_at(product->weights, number), next);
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

/* Some rows and columns of a product, with a C of floats. */
struct part {
    struct product product;
    int64_t first_row; /* for point_rows */
    bool requantizes;
    struct requantization requantization;
};

/* Takes a block that has its A, from row `first` on, through all the columns. */
static void multiply_columns(const struct part *part, int64_t number, int64_t first,
                             struct gemm *block) {
    const struct product *product = &part->product;
    const struct weights *weights = product->weights;
    k_block k = k_block_at(weights, number);
    int64_t panels = B_BLOCK / larger(length_of(k.rows), 1) / NR;
    int64_t width =
        weights->kernel.format->steps == block->kernel->kr ? larger(panels, 1) * NR : NR;
    for (range columns = {0, product->columns.first}; columns.last < product->columns.last;) {
        columns = columns_from(product, columns.last, width);
        int64_t done = columns.first - product->columns.first;
        struct epilogue epilogue;
        struct requantization how;
        if (product->epilogue && number + 1 == product->blocks.last) {
            epilogue = epilogue_at(*product->epilogue, first, done);
            how = part->requantization;
            how.bias = epilogue.bias;
            how.bytes = how.bytes ? how.bytes + first * how.bytes_stride + done : NULL;
            block->epilogue = part->requantizes ? NULL : &epilogue;
            block->requantization = part->requantizes ? &how : NULL;
        }
        block->n = length_of(columns);
        block->b = take_panels(product, block->kernel, k, columns);
        block->c = product->c + first * product->c_stride + done;
        /* One tile reads B as fast as memory gives it, and a second stream would slow both. */
        block->prefetch =
            block->m > MR ? next_panels(product, number, columns, width) : (matrix){0};
        gemm(block);
        block->cold_a = false;
        block->epilogue = NULL;
        block->requantization = NULL;
    }
}

/* A block with some rows of A, as the caller has them. */
static struct gemm start_block(const struct part *part, int64_t number, range rows) {
    const struct product *product = &part->product;
    k_block k = k_block_at(product->weights, number);
    struct gemm block = {length_of(rows),
                         .k = length_of(k.channels),
                         .kernel = &product->weights->kernel,
                         .c_stride = product->c_stride,
                         .cold_c = !part->requantization.bytes,
                         .accumulate = number > product->blocks.first,
                         .a_has_bytes = product->a_has_bytes};
    rows = (range){part->first_row + rows.first, part->first_row + rows.last};
    if (product->point_rows) {
        block.a_rows = product->point_rows(product->context, rows, k);
        block.taps = length_of(k.taps);
    } else {
        int64_t first = k.taps.first * product->weights->channels + k.channels.first;
        first += rows.first * product->a_stride;
        block.k *= length_of(k.taps);
        block.a =
            (gemm_a){skip_elements(product->a, first, product->a_has_bytes), product->a_stride, 1};
        block.cold_a = true;
    }
    return block;
}

/* Has the micro-kernels read bytes where they lie, if those make whole words. Rows that are no
 * whole words apart get a table. */
static bool read_in_place(const struct product *product, struct gemm *block, struct packed_a *to) {
    if (!block->a_has_bytes || !block->kernel->takes_bytes ||
        (block->k % ELEMENT_BYTES != 0 && !product->a_is_padded))
        return false;
    if (!block->a_rows && block->a.row_stride % ELEMENT_BYTES != 0) {
        for (int64_t row = 0; row < block->m; row++)
            to->rows[row] = skip_elements(block->a.data, row * block->a.row_stride, true);
        block->a_rows = to->rows;
        block->taps = 1;
        block->cold_a = false;
    }
    block->a.row_stride /= ELEMENT_BYTES;
    block->k = divide_up(block->k, ELEMENT_BYTES);
    to->scales[0] = (row_scale){product->quantization->scale, product->quantization->zero_point};
    block->row_scales = (gemm_a){(element *)to->scales};
    return true;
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

/* The fast inner product must pay for the pair sums, and gains nothing where a few rows wait for
 * their weights. */
static bool suits_fip(const struct product *product, const struct gemm *block) {
    return block->m >= FIP_ROWS && length_of(product->columns) >= FIP_COLUMNS;
}

/* No integer stands for an infinity or a NaN, so a row with one is multiplied as floats. */
static void multiply_part(const struct part *part) {
    const struct product *product = &part->product;
    pack_a_function *pack_a = product->weights->kernel.pack_a;
    struct packed_a *packed = &((struct product_scratch *)product->scratch)->a;
    int64_t size = rows_at_once(product);
    for (int64_t number = product->blocks.first; number < product->blocks.last; number++) {
        for (int64_t row = 0; row < product->m;) {
            struct gemm block =
                start_block(part, number, (range){row, smaller(row + size, product->m)});
            if (pack_a && !read_in_place(product, &block, packed))
                block.m = pack_a(&block, product->quantization, packed);
            if (block.m == 0) {
                block = start_block(part, number, (range){row, row + 1});
                block.kernel = &float_kernel;
            }
            block.fip = suits_fip(product, &block) ? block.kernel->fip : NULL;
            if (block.fip)
                block.fip->store_pair_sums(&block, packed->scales);
            multiply_columns(part, number, row, &block);
            row += block.m;
        }
    }
}

/* Whether the epilogue is a bias, a clip and a rounding to the steps of bytes at most. */
static bool plan_requantization(struct part *part) {
    const struct product *product = &part->product;
    const struct epilogue *epilogue = product->epilogue;
    if (!epilogue || !product->quantization || !product->weights->kernel.takes_bytes ||
        isnan(product->quantization->scale) || epilogue->scale || epilogue->residual)
        return false;
    const struct epilogue_args *args = epilogue->args;
    bool is_fake = args->activation == UNARY_fake_quantize && args->post_scale == 1 &&
                   args->post_shift == 0 && !isnan(args->alpha + args->beta);
    if (gives_bytes(args) ? args->has_tail : !is_fake)
        return false;
    element scale = (element)(is_fake ? args->alpha : args->output_scale);
    element zero_point = (element)(is_fake ? args->beta : args->output_zero_point);
    struct requantization *how = &part->requantization;
    *how = (struct requantization){NULL,
                                   scale,
                                   1 / scale,
                                   -zero_point,
                                   UINT8_MAX - zero_point,
                                   is_fake ? 0 : (int32_t)zero_point};
    if (args->head == HEAD_CLIP)
        how->high = fmaxf(fminf(args->high / scale, how->high), how->low);
    if (args->head != HEAD_LINEAR)
        how->low = fmaxf(args->head == HEAD_CLIP ? args->low / scale : 0, how->low);
    return true;
}

/* The sums go through the scratch. Those that are made and rounded at once never get there. */
static void multiply_to_bytes(const struct product *whole, struct part *part) {
    const struct epilogue_args *args = whole->epilogue->args;
    struct product *product = &part->product;
    bool stores_sums = !part->requantizes || length_of(whole->blocks) > 1;
    int64_t width = stores_sums ? smaller(length_of(whole->columns), NC) : whole->weights->columns;
    product->c = (element *)((struct product_scratch *)whole->scratch)->sums;
    product->c_stride = stores_sums ? round_up(width, LANES) : 0;
    int64_t most = stores_sums ? SUMS_ELEMENTS / product->c_stride / MR * MR : whole->m;
    int64_t height = round_up(even_block_size(whole->m, larger(most, 1)), MR);
    for (part->first_row = 0; part->first_row < whole->m; part->first_row += height) {
        product->m = smaller(height, whole->m - part->first_row);
        for (int64_t done = 0; done < length_of(whole->columns); done += width) {
            struct epilogue epilogue = epilogue_at(*whole->epilogue, part->first_row, done);
            uint8_t *bytes = (uint8_t *)whole->c + part->first_row * whole->c_stride + done;
            product->epilogue = &epilogue;
            product->columns =
                next_block((range){0, whole->columns.first + done}, width, whole->columns);
            part->requantization.bytes = bytes;
            part->requantization.bytes_stride = whole->c_stride;
            multiply_part(part);
            for (int64_t row = 0; !part->requantizes && row < product->m; row++)
                quantize_run(bytes + row * whole->c_stride, product->c + row * product->c_stride,
                             length_of(product->columns), (element)args->output_scale,
                             (element)args->output_zero_point);
        }
    }
    product->epilogue = NULL;
}

void multiply_by_weights(const struct product *product) {
    struct part part = {*product};
    part.requantizes = plan_requantization(&part);
    if (product->epilogue && gives_bytes(product->epilogue->args))
        multiply_to_bytes(product, &part);
    else
        multiply_part(&part);
}
