#include "kernels/gemm/batched.h"

#include "kernels/gemm/dots.h"
#include "kernels/gemm/pack.h"

enum {
    THIN = 8,
    VERY_THIN = 3,
    TINY_K = 16,
    AXPY_K = 8,
    STREAMS = 16, /* rows of a B in place that the processor can prefetch at once */
    IN_PLACE_NC = 8 * NC,
    MAX_K_BLOCKS = 2048, /* are added one after the other, in one split */
    NOMINAL_M = 64,      /* stands for any M where the bits may not depend on it */
    /* From this M on, packing all of B first costs little even if it cannot be kept. */
    PREPACKED_MIN_M = 256,
    PREPACKED_MAX_BYTES = 32 << 20,
    B_SCRATCH = 2 * KC * NC,
};
_Static_assert((B_SCRATCH + 2 * MC * KC) * ELEMENT_BYTES <= SCRATCH_BYTES, "A and B fit");

static const int64_t k_block_sizes[] = {[METHOD_PACKED] = KC,
                                        [METHOD_IN_PLACE] = STREAMS,
                                        [METHOD_AXPY] = AXPY_K,
                                        [METHOD_TINY] = TINY_K,
                                        [METHOD_DOTS] = DOTS_K};

/* The methods. Each takes a block that has all but its B, and one block of K. */

/* The micro-kernel reads a transposed A too, but slowly. */
static void copy_transposed_a(struct gemm *block, const matrix *a, element *scratch) {
    block->cold_a = a->column_stride == 1 && a->rows > THIN;
    if (a->column_stride == 1 || a->rows <= THIN)
        return;
    element *copy = scratch + B_SCRATCH;
    copy_matrix(copy, odd_stride(a->columns), a);
    block->a = (gemm_a){copy, odd_stride(a->columns), 1};
}

ALWAYS_INLINE void add_rows(const vec factors[AXPY_K], const element *b, int64_t b_stride,
                            element *c, bool accumulate, int64_t lanes) {
    vec sum = {0};
    UNROLL
    for (int k = 0; k < AXPY_K; k++)
        sum = vec_fma(factors[k], vec_load_up_to(b + k * b_stride, lanes), sum);
    vec_store_up_to(c, accumulate ? sum + vec_load_up_to(c, lanes) : sum, lanes);
}

/* Sums B's scaled rows, with the bits of `gemm`. Memory sets the pace, and is quickest when a few
 * rows are each read straight through. */
static void multiply_axpy(const matrix *a, const matrix *b, element *c, int64_t c_stride,
                          bool accumulate) {
    const element *rows = b->data;
    int64_t n = b->columns, b_stride = b->row_stride;
    for (int64_t row = 0; row < a->rows; row++, c += c_stride) {
        vec factors[AXPY_K];
        UNROLL
        for (int k = 0; k < AXPY_K; k++)
            factors[k] = vec_splat(a->data[row * a->row_stride + k * a->column_stride]);
        int64_t j = 0;
        for (; j + LANES <= n; j += LANES)
            add_rows(factors, rows + j, b_stride, c + j, accumulate, LANES);
        if (j < n)
            add_rows(factors, rows + j, b_stride, c + j, accumulate, n % LANES);
    }
}

static void multiply_as_dots(const struct gemm *block, const matrix *a, const matrix *b,
                             bool a_is_thin, element *scratch) {
    matrix columns = transposed(*b);
    if (columns.column_stride != 1) {
        copy_matrix(scratch, odd_stride(b->rows), &columns);
        columns = (matrix){scratch, b->columns, b->rows, odd_stride(b->rows), 1};
    }
    struct dots dots = a_is_thin ? (struct dots){*a, columns, block->c, block->c_stride, 1}
                                 : (struct dots){columns, *a, block->c, 1, block->c_stride};
    dots.accumulate = block->accumulate;
    multiply_dots(&dots);
}

static void multiply_block(const struct batched_gemm *batch, struct gemm *block, const matrix *a,
                           const matrix *b, element *scratch) {
    if (batch->method == METHOD_PACKED) {
        copy_transposed_a(block, a, scratch);
        if (!batch->is_prepacked) {
            block->b = scratch_b(scratch, b->rows);
            pack_b(block->b, b);
        }
        gemm(block);
        return;
    }
    if (batch->method == METHOD_DOTS) {
        multiply_as_dots(block, a, b, batch->a.rows <= batch->b.columns, scratch);
    } else if (batch->method == METHOD_AXPY && block->k == AXPY_K) {
        multiply_axpy(a, b, block->c, block->c_stride, block->accumulate);
    } else {
        block->b = b_in_place(b, scratch);
        gemm(block);
        return;
    }
    if (block->epilogue)
        epilogue_apply(block->epilogue, block->c, block->c_stride, block->m, block->n);
}

/* Work items. */

/* The block of B that a packed GEMM reads after this one, as rows of memory. */
static matrix next_b(const struct batched_gemm *batch, const struct work_item *item,
                     const matrix *b, range k) {
    if (!batch->is_prepacked)
        return in_memory_order(matrix_block(*b, k, item->box.columns));
    gemm_b next = packed_b(item->packed, b->rows, b->columns, k.first, item->box.columns.first);
    return (matrix){next.data, length_of(item->box.columns) / NR, length_of(k) * NR,
                    next.panel_stride, 1};
}

static void multiply_pair(const struct batched_gemm *batch, const struct work_item *item,
                          const matrix operands[2], struct gemm *block,
                          const struct epilogue *epilogue) {
    int64_t size = even_block_size(length_of(item->k), k_block_sizes[batch->method]);
    range k = {0, item->k.first};
    do {
        k = next_block(k, size, item->k);
        bool is_last = k.last == item->k.last;
        matrix a = matrix_block(operands[0], item->box.rows, k);
        matrix b = matrix_block(operands[1], k, item->box.columns);
        block->k = a.columns;
        block->a = (gemm_a){a.data, a.row_stride, a.column_stride};
        block->accumulate = k.first > item->k.first;
        block->epilogue = is_last ? epilogue : NULL;
        block->prefetch.rows = 0;
        if (batch->method == METHOD_PACKED && !is_last)
            block->prefetch = next_b(batch, item, &operands[1], next_block(k, size, item->k));
        if (batch->is_prepacked)
            block->b = packed_b(item->packed, batch->b.rows, batch->b.columns, k.first,
                                item->box.columns.first);
        multiply_block(batch, block, &a, &b, item->scratch);
    } while (k.last < item->k.last);
}

static void multiply_tiny(const struct work_item *item, const matrix operands[2],
                          const struct gemm *block, const struct epilogue *epilogue) {
    const matrix *a = &operands[0], *b = &operands[1];
    const element *a_row = a->data + item->box.rows.first * a->row_stride;
    for (int64_t row = 0; row < block->m; row++, a_row += a->row_stride) {
        vec sum = {0};
        for (int64_t k = item->k.first; k < item->k.last; k++)
            sum = vec_fma(vec_splat(a_row[k * a->column_stride]),
                          vec_load_first(b->data + k * b->row_stride, block->n), sum);
        store_tile(block->c, block->c_stride, false, epilogue,
                   (register_tile){row, 0, 1, 1, block->n}, &sum);
    }
    if (epilogue && epilogue->args->has_tail)
        epilogue_tail(epilogue, block->c, block->c_stride, block->m, block->n);
}

/* The residual is row-major, like the result. */
static struct epilogue item_epilogue(const struct batched_gemm *batch,
                                     const struct work_item *item) {
    struct epilogue epilogue = epilogue_bind(batch->epilogue, item->inputs);
    epilogue.per_row = batch->per_row;
    epilogue.residual_stride = batch->b.columns;
    range channels = batch->per_row ? item->box.rows : item->box.columns;
    return epilogue_skip(epilogue, channels.first, item->offset);
}

static void run_item(const void *state, const struct work_item *item) {
    const struct batched_gemm *batch = state;
    matrix operands[2] = {batch->a, batch->b};
    struct epilogue epilogue = item_epilogue(batch, item);
    struct gemm block = {.m = length_of(item->box.rows),
                         .n = length_of(item->box.columns),
                         .c = item->output,
                         .c_stride = item->strides.rows};
    iterator_position at = iterator_seek(&batch->iterator, item->box.images.first);
    for (int64_t rest = length_of(item->box.images); rest > 0; rest--) {
        for (int i = 0; i < 2; i++)
            operands[i ^ batch->is_swapped].data = (const element *)item->inputs[i] + at.offsets[i];
        if (batch->method == METHOD_TINY)
            multiply_tiny(item, operands, &block, item->is_final ? &epilogue : NULL);
        else
            multiply_pair(batch, item, operands, &block, item->is_final ? &epilogue : NULL);
        iterator_advance(&batch->iterator, &at, 0, 1);
        block.c += item->strides.images;
        epilogue = epilogue_skip(epilogue, 0, item->strides.images);
    }
}

static void finish_item(const void *state, const struct work_item *item) {
    struct epilogue epilogue = item_epilogue(state, item);
    for (int64_t i = 0; i < length_of(item->box.images); i++) {
        struct epilogue placed = epilogue_skip(epilogue, 0, i * item->strides.images);
        epilogue_apply(&placed, item->output + i * item->strides.images, item->strides.rows,
                       length_of(item->box.rows), length_of(item->box.columns));
    }
}

static void prepack_b(const void *state, const struct work *work) {
    matrix b = ((const struct batched_gemm *)state)->b;
    b.data = work->inputs[1];
    int64_t row_blocks = divide_up(b.rows, KC);
    for (int64_t item = work->first; item < work->last; item++) {
        range rows = block_of(item % row_blocks, KC, b.rows);
        range columns = block_of(item / row_blocks, NC, b.columns);
        matrix block = matrix_block(b, rows, columns);
        pack_b(packed_b(work->packed, b.rows, b.columns, rows.first, columns.first), &block);
    }
}

/* Planning. */

static double item_ns(const void *state, const extents *size, int64_t k) {
    const struct batched_gemm *batch = state;
    double m = (double)size->rows, n = (double)size->columns, each;
    if (batch->method == METHOD_DOTS) {
        double vectors = (double)divide_up(k, LANES);
        each = vectors * (m + n) * PACK_VECTOR_NS + m * n * (vectors * 0.25 + 3);
        if (batch->b.row_stride != 1)
            each += (double)k * n * 0.4;
    } else {
        /* Each row of B starts with a wait for memory. */
        double vectors = (double)divide_up(size->columns, LANES) + (size->columns > 64 ? 4 : 0);
        each = gemm_ns(size->rows, size->columns, k) + (double)k * vectors * PACK_VECTOR_NS;
    }
    return (double)size->images * (each + 20);
}

/* A batch with one B is one tall product, if the rows of A are evenly spaced throughout. */
static void merge_batch(struct batched_gemm *batch) {
    matrix *a = &batch->a;
    const iterator_axis *axis = &batch->iterator.axes[0];
    if (!batch->shares_b || batch->per_row || batch->iterator.rank != 1 || a->column_stride != 1 ||
        (a->rows > 1 && axis->strides[0] != a->rows * a->row_stride))
        return;
    if (a->rows == 1)
        a->row_stride = axis->strides[0];
    a->rows *= axis->length;
    batch->iterator = iterator_start();
}

/* A column of results is also a row, which fills the vectors. */
static void swap_operands(struct batched_gemm *batch) {
    matrix a = batch->a;
    batch->a = transposed(batch->b);
    batch->b = transposed(a);
    batch->per_row = !batch->per_row;
    batch->is_swapped = true;
}

static gemm_method choose_method(const struct batched_gemm *batch, int64_t m, int64_t n) {
    const matrix *a = &batch->a, *b = &batch->b;
    int64_t k = a->columns;
    bool is_thin = b->row_stride == 1 ? smaller(m, n) <= THIN && k >= LANES
                                      : n <= LANES / 2 && k >= 8 * (int64_t)LANES;
    if (a->column_stride == 1 && is_thin)
        return METHOD_DOTS;
    if (b->column_stride == 1 && m <= THIN && n <= LANES && k <= TINY_K)
        return METHOD_TINY;
    if (b->column_stride != 1 || n < LANES)
        return METHOD_PACKED;
    if (m <= VERY_THIN && k > STREAMS)
        return METHOD_AXPY;
    bool is_small = k <= STREAMS && n <= 8 * (int64_t)LANES;
    return m <= (is_small ? MC : THIN) ? METHOD_IN_PLACE : METHOD_PACKED;
}

/* This changes no bit, as the blocks of K stay the same. */
static void plan_prepacking(struct batched_gemm *batch, op_plan *plan) {
    enum { KEY = 0x67656d6d }; /* "gemm" */
    const matrix *b = &batch->b;
    int64_t bytes = packed_b_elements(b->rows, b->columns) * ELEMENT_BYTES;
    batch->is_prepacked = batch->method == METHOD_PACKED && batch->shares_b && batch->dense_b &&
                          !batch->is_swapped && batch->a.rows >= PREPACKED_MIN_M &&
                          b->columns >= NR && b->rows >= KC && bytes <= PREPACKED_MAX_BYTES;
    if (!batch->is_prepacked)
        return;
    plan->packed.source = batch->dense_b;
    plan->packed.key = (uint64_t)KEY << 32 | (b->column_stride == 1);
    plan->packed.bytes = bytes;
    int64_t vectors = KC * divide_up(smaller(b->columns, NC), LANES);
    plan_phase(plan, prepack_b, divide_up(b->rows, KC) * divide_up(b->columns, NC),
               20 + (double)vectors * PACK_VECTOR_NS);
}

void plan_batched_gemm(struct batched_gemm *batch, op_plan *plan) {
    if (!plan->batch_invariant || batch->rows_are_samples)
        merge_batch(batch);
    if (batch->b.columns == 1 && batch->a.columns >= LANES)
        swap_operands(batch);
    extents shape = {{iterator_count(&batch->iterator), 1, 1, batch->a.rows, batch->b.columns}};
    extents nominal = {.rows = shape.rows, .columns = shape.columns};
    if (plan->batch_invariant && batch->rows_are_samples)
        *(batch->is_swapped ? &nominal.columns : &nominal.rows) = NOMINAL_M;
    batch->method = choose_method(batch, nominal.rows, nominal.columns);
    plan_prepacking(batch, plan);
    partition_spec grid = {
        .shape = shape,
        .max = {.rows = MC, .columns = batch->method == METHOD_PACKED ? NC : IN_PLACE_NC},
        .align = {.rows = MR, .columns = NR},
        .k = batch->a.columns,
        .max_k = MAX_K_BLOCKS * k_block_sizes[batch->method],
        .cost = item_ns,
    };
    plan_split_k(&batch->split_k, plan, &grid,
                 (split_k_spec){run_item, finish_item, .nominal_shape = nominal});
}
