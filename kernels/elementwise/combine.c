#include "kernels/elementwise/combine.h"

#include "kernels/simd/runs.h"

/* Short rows are joined into blocks. One that is written out only once for a tile may be larger. */
enum { BLOCK_CELLS = 512, LONGEST_PERIOD = 8192 };

enum { UNROLLED_CELLS = 4 * LANES };

/* An operand of some rows. One that is `repeated` has one element for each. */
typedef struct {
    const element *cells;
    int64_t row_stride;
    bool repeated;
} operand;

typedef struct {
    element *output;
    operand a, b;
    int64_t rows, columns;
} batch;

/* In float64, as a `scale` rounded to float32 would show where the two terms cancel. */
ALWAYS_INLINE vec scaled_sum(vec a, vec b, double scale) {
    for (int lane = 0; lane < LANES; lane++)
        a[lane] = (element)(a[lane] + scale * b[lane]);
    return a;
}

/* Which of two NaNs survives would depend on the order that the compiler gave the operands in each
 * loop, and so on how tiles are cut. Here it is always a's. */
ALWAYS_INLINE vec combine(combine_kind kind, vec a, vec b, double scale) {
    b = (vec)((mask)b & mask_numbers(a));
    return kind == COMBINE_SUM ? a + b : kind == COMBINE_PRODUCT ? a * b : scaled_sum(a, b, scale);
}

ALWAYS_INLINE vec fetch(operand from, vec first, int64_t column) {
    return from.repeated ? first : vec_load(from.cells + column);
}

ALWAYS_INLINE vec fetch_first(operand from, int64_t count) {
    return from.repeated ? vec_splat(*from.cells) : vec_load_first(from.cells, count);
}

ALWAYS_INLINE void combine_row(combine_kind kind, element *y, operand a, operand b, int64_t count,
                               double scale) {
    if (count < LANES) {
        vec_store_first(y, combine(kind, fetch_first(a, count), fetch_first(b, count), scale),
                        count);
        return;
    }
    vec a0 = vec_splat(*a.cells), b0 = vec_splat(*b.cells);
    int64_t last = count - LANES;
    int64_t i = 0;
    for (; i + UNROLLED_CELLS <= last; i += UNROLLED_CELLS) {
        UNROLL
        for (int64_t j = 0; j < UNROLLED_CELLS; j += LANES)
            vec_store(y + i + j, combine(kind, fetch(a, a0, i + j), fetch(b, b0, i + j), scale));
    }
    for (; i < last; i += LANES)
        vec_store(y + i, combine(kind, fetch(a, a0, i), fetch(b, b0, i), scale));
    vec_store(y + last, combine(kind, fetch(a, a0, last), fetch(b, b0, last), scale));
}

ALWAYS_INLINE void combine_rows(combine_kind kind, batch work, bool a_repeated, bool b_repeated,
                                double scale) {
    for (int64_t row = 0; row < work.rows; row++) {
        operand a = {work.a.cells + row * work.a.row_stride, .repeated = a_repeated};
        operand b = {work.b.cells + row * work.b.row_stride, .repeated = b_repeated};
        combine_row(kind, work.output + row * work.columns, a, b, work.columns, scale);
    }
}

ALWAYS_INLINE void combine_as(combine_kind kind, const batch *work, double scale) {
    if (work->a.repeated)
        combine_rows(kind, *work, true, false, scale);
    else if (work->b.repeated)
        combine_rows(kind, *work, false, true, scale);
    else
        combine_rows(kind, *work, false, false, scale);
}

static void combine_batch(const combination *op, const batch *work) {
    if (op->kind == COMBINE_SUM)
        combine_as(COMBINE_SUM, work, 1);
    else if (op->kind == COMBINE_PRODUCT)
        combine_as(COMBINE_PRODUCT, work, 1);
    else
        combine_as(COMBINE_SCALED_SUM, work, op->scale);
}

static const element *data_of(const combination *op, int which) {
    return which == 0 ? op->a.data : op->b.data;
}

/* Where a tile's cell number `done` lies in an operand of the result's size. */
static const element *source_at(const struct tile *tile, int which, int64_t done) {
    return (const element *)tile->sources[which] + tile->within + done;
}

static operand operand_at(const combination *op, const struct tile *tile, int which, int64_t done,
                          const iterator_position *at) {
    const iterator_axis *axes = op->iterator.axes;
    if (tile->sources[which])
        return (operand){source_at(tile, which, done), axes[0].length, false};
    return (operand){data_of(op, which) + at->offsets[which], axes[1].strides[which],
                     axes[0].strides[which] == 0};
}

static void combine_long_rows(const void *state, const struct tile *tile) {
    const combination *op = state;
    iterator_position at = iterator_seek(&op->iterator, tile->start);
    for (int64_t done = 0; done < tile->count;) {
        batch work = {.output = (element *)tile->output + done,
                      .a = operand_at(op, tile, 0, done, &at),
                      .b = operand_at(op, tile, 1, done, &at)};
        iterator_rows(&op->iterator, &at, tile->count - done, &work.rows, &work.columns);
        combine_batch(op, &work);
        done += work.rows * work.columns;
    }
}

/* A block of an operand, written out cell by cell. A bias repeats, so one often serves a tile. */
typedef struct {
    element cells[LONGEST_PERIOD + LANES];
    int64_t offsets[LONGEST_PERIOD];
    const element *from;
    int64_t count;
    int64_t repeats; /* of each element in a row, if that is shorter than a vector; or else 1 */
} expansion;

static const element *expand(expansion *block, const element *from, int64_t count) {
    if (from == block->from && count <= block->count)
        return block->cells;
    block->from = from;
    block->count = count;
    int64_t repeats = block->repeats;
    if (repeats == 1) {
        gather_run(block->cells, from, block->offsets, count);
        return block->cells;
    }
    for (int64_t i = 0; i < count; i += repeats)
        vec_store(block->cells + i, vec_splat(from[block->offsets[i]]));
    return block->cells;
}

static void combine_short_rows(const void *state, const struct tile *tile) {
    const combination *op = state;
    int64_t most = op->period <= tile->count / 4 ? larger(op->period, BLOCK_CELLS) : BLOCK_CELLS;
    iterator_block block = iterator_block_within(&op->iterator, smaller(tile->count, most));
    expansion *expanded = tile->scratch;
    for (int i = 0; i < 2; i++) {
        const iterator_axis *row = &op->iterator.axes[0];
        expanded[i].from = NULL;
        expanded[i].repeats = row->strides[i] == 0 && row->length < LANES ? row->length : 1;
        if (!tile->sources[i])
            iterator_list_offsets(&op->iterator, i, block, expanded[i].offsets);
    }
    int64_t skipped = tile->start % block.step_elements;
    iterator_position at = iterator_seek(&op->iterator, tile->start - skipped);
    for (int64_t done = 0; done < tile->count; skipped = 0) {
        int64_t offsets[] = {at.offsets[0], at.offsets[1]};
        int64_t count =
            smaller(iterator_pass_block(&op->iterator, &at, block) - skipped, tile->count - done);
        const element *cells[2];
        for (int i = 0; i < 2; i++)
            cells[i] =
                tile->sources[i]
                    ? source_at(tile, i, done)
                    : expand(&expanded[i], data_of(op, i) + offsets[i], skipped + count) + skipped;
        combine_batch(op, &(batch){(element *)tile->output + done,
                                   {.cells = cells[0]},
                                   {.cells = cells[1]},
                                   1,
                                   count});
        done += count;
    }
}

static const td_tensor *source_if_whole(const td_tensor *tensor, const op_plan *plan) {
    return td_tensor_count(tensor) == td_tensor_count(&plan->results[0]) ? tensor : NULL;
}

/* 0 unless an operand is the same all along the outermost axis, and few cells lie inside that. */
static int64_t short_period(const struct iterator *iterator) {
    const iterator_axis *outermost = &iterator->axes[larger(iterator->rank - 1, 0)];
    int64_t cells = iterator_count(iterator) / larger(outermost->length, 1);
    bool repeats = iterator->rank > 1 && (outermost->strides[0] == 0 || outermost->strides[1] == 0);
    return repeats && cells <= LONGEST_PERIOD ? cells : 0;
}

void plan_combination(op_plan *plan, combination *op, combine_kind kind,
                      const td_tensor *b_aligned) {
    op->kind = kind;
    op->iterator = broadcast_iterator(&plan->results[0], &op->a, b_aligned);
    op->period = short_period(&op->iterator);
    bool short_rows = op->iterator.axes[0].length < (op->period ? UNROLLED_CELLS : LANES);
    plan_tiles(plan,
               (tiling){short_rows ? combine_short_rows : combine_long_rows,
                        .element_ns = 0.05 * ELEMENT_BYTES,
                        .sources = {source_if_whole(&op->a, plan), source_if_whole(&op->b, plan)}});
}
