#include "kernels/norm/block_cursor.h"

#include "kernels/movement/transpose.h"
#include "kernels/operator.h"

/* The size to aim for. With its result, such a block stays in the first-level cache. */
enum { BLOCK_ELEMENTS = (12 << 10) / ELEMENT_BYTES };

/* Rows are padded to whole vectors. */
struct block_scratch {
    struct line_stats stats;
    element packed[MAX_BLOCK_ELEMENTS + 2 * LANES * LANES];
    element spare[MAX_BLOCK_ELEMENTS + 2 * LANES * LANES];
};
_Static_assert(sizeof(struct block_scratch) <= SCRATCH_BYTES, "the buffers fit");

void start_blocks(struct block_cursor *cursor, const struct lines *lines, line_packing packing,
                  box part, const struct work *work) {
    struct block_scratch *scratch = work->scratch;
    cursor->block = (struct line_block){
        .is_columns = packing == LINES_IN_PLACE ? lines->inner > 1 : packing == LINES_TO_COLUMNS,
        .stats = &scratch->stats,
        .work = work};
    cursor->lines = lines;
    cursor->packing = packing;
    cursor->writes = false;
    cursor->box = part;
    cursor->at = iterator_seek(&lines->outer, part.images.first);
    cursor->outer = part.images.first;
    cursor->column = part.columns.first;
}

static element *packed_block(const struct block_cursor *cursor) {
    return ((struct block_scratch *)cursor->block.work->scratch)->packed;
}

static void advance(struct block_cursor *cursor, int64_t outer_steps) {
    cursor->outer += outer_steps;
    iterator_advance(&cursor->lines->outer, &cursor->at, 0, outer_steps);
}

static void take_rows(struct block_cursor *cursor, int64_t fit) {
    struct line_block *block = &cursor->block;
    block->lines = smaller(clamp(fit, 1, LANES), cursor->box.images.last - cursor->outer);
    next_row_offsets(cursor->lines, &cursor->at, block->lines, block->row_offsets);
    cursor->outer += block->lines;
}

static void take_columns(struct block_cursor *cursor, int64_t fit) {
    struct line_block *block = &cursor->block;
    block->x += cursor->at.offsets[0] + cursor->column;
    block->x_stride = cursor->lines->stride;
    /* Long lines come from memory anyway, and that is read fastest in long runs. */
    if (block->length < cursor->lines->length)
        fit = MAX_BLOCK_COLUMNS;
    block->lines = smaller(clamp(fit & -LANES, MIN_BLOCK_COLUMNS, MAX_BLOCK_COLUMNS),
                           cursor->box.columns.last - cursor->column);
    cursor->column += block->lines;
    if (cursor->column == cursor->box.columns.last) {
        cursor->column = cursor->box.columns.first;
        advance(cursor, 1);
    }
}

/* transpose() moves single elements where the result has fewer rows than a vector has lanes, unless
 * those are the few channels of a picture. */
static void transpose_to_wide(transposition copy) {
    enum { PICTURE_CHANNELS = 4 };
    int64_t done = 0;
    for (; copy.rows > PICTURE_CHANNELS && copy.rows < LANES && done + LANES <= copy.columns;
         done += LANES) {
        vec square[LANES];
        UNROLL
        for (int64_t i = 0; i < LANES; i++)
            square[i] = vec_load_first(copy.from + (done + i) * copy.from_stride, copy.rows);
        vec_transpose(square);
        for (int64_t row = 0; row < copy.rows; row++)
            vec_store(copy.to + row * copy.to_stride + done, square[row]);
    }
    if (done < copy.columns)
        transpose(&(transposition){copy.to + done, copy.from + done * copy.from_stride,
                                   copy.to_stride, copy.from_stride, copy.rows,
                                   copy.columns - done});
}

/* [count][length][inner] becomes [length][inner][count]. */
static void pack_as_columns(struct block_cursor *cursor, int64_t fit) {
    struct line_block *block = &cursor->block;
    const struct lines *lines = cursor->lines;
    const iterator_axis *axis = &lines->outer.axes[0];
    int64_t count = larger(smaller(fit, MAX_BLOCK_COLUMNS) / lines->inner & -LANES, LANES);
    count = smaller(count, cursor->box.images.last - cursor->outer);
    int64_t steps_at_once = lines->stride == lines->inner ? block->length : 1;
    for (int64_t done = 0, run; done < count; done += run) {
        run = smaller(count - done, axis->length - cursor->at.index[0]);
        for (int64_t step = 0; step < block->length; step += steps_at_once)
            transpose_to_wide(
                (transposition){packed_block(cursor) + step * lines->inner * count + done,
                                block->x + cursor->at.offsets[0] + step * lines->stride, count,
                                axis->strides[0], steps_at_once * lines->inner, run});
        advance(cursor, run);
    }
    block->x = packed_block(cursor);
    block->lines = block->x_stride = count * lines->inner;
}

static void pack_as_rows(struct block_cursor *cursor) {
    struct line_block *block = &cursor->block;
    block->lines = cursor->lines->inner;
    block->x_stride = round_up(block->length, LANES);
    transpose_to_wide((transposition){packed_block(cursor), block->x + cursor->at.offsets[0],
                                      block->x_stride, cursor->lines->stride, block->lines,
                                      block->length});
    block->x = packed_block(cursor);
    for (int64_t row = 0; row < block->lines; row++)
        block->row_offsets[row] = row * block->x_stride;
    advance(cursor, 1);
}

bool next_line_block(struct block_cursor *cursor) {
    struct line_block *block = &cursor->block;
    const struct lines *lines = cursor->lines;
    if (cursor->outer == cursor->box.images.last)
        return false;
    block->first_step = cursor->box.rows.first;
    block->length = length_of(cursor->box.rows);
    block->spare = ((struct block_scratch *)block->work->scratch)->spare;
    block->x = (const element *)block->work->inputs[0] + block->first_step * lines->stride;
    block->first_line = cursor->outer * lines->inner + cursor->column;
    cursor->offset =
        (cursor->outer * lines->length + block->first_step) * lines->inner + cursor->column;
    int64_t fit = BLOCK_ELEMENTS / block->length, start = cursor->at.offsets[0];
    const element *x = block->x;
    if (cursor->packing == LINES_TO_COLUMNS)
        pack_as_columns(cursor, fit);
    else if (cursor->packing == LINES_TO_ROWS)
        pack_as_rows(cursor);
    else if (block->is_columns)
        take_columns(cursor, fit);
    else
        take_rows(cursor, fit);
    block->spare_stride = round_up(block->is_columns ? block->lines : block->length, LANES);
    block->y_stride = cursor->packing != LINES_IN_PLACE ? block->x_stride
                      : block->is_columns               ? lines->inner
                                                        : lines->length;
    /* The offsets of rows in place count from the first of all rows. */
    bool is_rows = cursor->packing == LINES_IN_PLACE && !block->is_columns;
    block->next_x = x + cursor->at.offsets[0] + cursor->column - (is_rows ? start : 0);
    if (block->length < lines->length)
        block->next_x = x + (is_rows ? 0 : start) + block->length * lines->stride;
    block->result = cursor->writes ? work_output(block->work, cursor->offset) : block->next_x;
    return true;
}

void narrow_columns(struct block_cursor *cursor, range steps) {
    struct line_block *block = &cursor->block;
    block->first_step = steps.first;
    block->length = length_of(steps);
    block->x += steps.first * block->x_stride;
    block->spare += steps.first * block->spare_stride;
    cursor->offset += steps.first * cursor->lines->inner;
}

void write_line_block(struct block_cursor *cursor, block_function *map, const void *state) {
    struct line_block *block = &cursor->block;
    int64_t inner = cursor->lines->inner;
    element *output = work_output(block->work, cursor->offset);
    if (cursor->packing == LINES_IN_PLACE) {
        block->y = output;
        map(state, block);
        return;
    }
    block->y = packed_block(cursor);
    map(state, block);
    int64_t rows = block->is_columns ? block->lines / inner : block->length;
    int64_t columns = block->is_columns ? block->length * inner : inner;
    transpose(&(transposition){output, block->y, columns,
                               block->is_columns ? rows : block->y_stride, rows, columns});
}
