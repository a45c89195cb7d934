#include "kernels/softmax/summaries.h"

#include "kernels/movement/blocks.h"
#include "kernels/movement/transpose.h"
#include "kernels/softmax/lines.h"

enum {
    MOST_BLOCK_CELLS = (512 << 10) / ELEMENT_BYTES, /* to keep lines whole */
    FEWEST_COLUMNS = 256 / ELEMENT_BYTES,
    SHORT_ROW = 2 * LANES,
};

static const double CELL_NS = 0.2 * ELEMENT_BYTES, LINE_NS = 2;

/* One level, in the workspace. */
typedef struct {
    element *maxima, *sums;
    axis_view shape;
} summaries;

/* The odd gap keeps the arrays in different sets of the cache. */
buffers buffers_in(void *scratch) {
    enum { GAP = 1088 / ELEMENT_BYTES, LARGE = MOST_BLOCK_CELLS + GAP, SMALL = BLOCK_CELLS + GAP };
    _Static_assert(2 * (LARGE + SMALL) * ELEMENT_BYTES <= SCRATCH_BYTES, "the buffers fit");
    element *start = scratch;
    return (buffers){start, start + LARGE, start + LARGE + LARGE, start + LARGE + LARGE + SMALL};
}

void turn_piece(element *to, const element *from, axis_view size) {
    int64_t columns = size.inner == 1 ? size.outer : size.length, rows = cells_in(size) / columns;
    transpose(&(transposition){to, from, columns, rows, rows, columns});
}

/* A piece that is turned or has several slabs is as wide as its array, and so has no gaps. */
void fetch_piece(const logits *op, element *to, const element *array, axis_view shape, piece part) {
    const element *from = array + offset_of(part.first, shape);
    if (op->turned)
        turn_piece(to, from, part.size);
    else if (part.size.inner == shape.inner)
        memcpy(to, from, (size_t)cells_in(part.size) * ELEMENT_BYTES);
    else
        copy_block((block_target){to, .row_stride = part.size.inner},
                   (block_source){from, .row_stride = shape.inner, .column_stride = 1},
                   (extent){1, part.size.length, part.size.inner});
}

static void fetch_exponentials(const logits *op, buffers at, const element *array, axis_view shape,
                               piece part) {
    fetch_piece(op, at.cells, array, shape, part);
    find_maxima(at.maxima, at.cells, as_fetched(op, part.size));
    exponentiate(at.exponentials, at.cells, at.maxima, as_fetched(op, part.size));
}

/* Summaries. Level 0 is x itself, with no sums. */

static axis_view level_shape(const logits *op, int level) {
    axis_view shape = op->shape;
    for (int i = 0; i < level; i++)
        shape.length = divide_up(shape.length, op->block.length);
    return shape;
}

static int64_t cells_before(const logits *op, int level) {
    int64_t cells = 0;
    for (int i = 1; i < level; i++)
        cells += 2 * cells_in(level_shape(op, i));
    return cells;
}

static summaries level_at(const logits *op, const struct work *work, int level) {
    if (level == 0)
        return (summaries){op->x.data, NULL, op->shape};
    axis_view shape = level_shape(op, level);
    element *maxima = (element *)work->workspace + cells_before(op, level);
    return (summaries){maxima, maxima + cells_in(shape), shape};
}

static void summarize(const void *state, const struct work *work) {
    const logits *op = state;
    int level = work->phase - op->first_phase;
    summaries from = level_at(op, work, level), to = level_at(op, work, level + 1);
    buffers at = buffers_in(work->scratch);
    for (int64_t item = work->first; item < work->last; item++) {
        piece part = cut_piece(from.shape, op->block, item);
        fetch_exponentials(op, at, from.maxima, from.shape, part);
        if (level > 0) {
            fetch_piece(op, at.cells, from.sums, from.shape, part);
            for (int64_t i = 0; i < cells_in(part.size); i += LANES)
                vec_store(at.exponentials + i,
                          vec_load(at.exponentials + i) * vec_load(at.cells + i));
        }
        find_sums(at.sums, at.exponentials, as_fetched(op, part.size));
        part.first.length /= op->block.length;
        size_t bytes = (size_t)part.size.inner * ELEMENT_BYTES;
        memcpy(to.maxima + offset_of(part.first, to.shape), at.maxima, bytes);
        memcpy(to.sums + offset_of(part.first, to.shape), at.sums, bytes);
    }
}

void measure_lines(const logits *op, const struct work *work, buffers at, piece lines) {
    lines.first.length = 0;
    if (op->levels == 0) {
        lines.size.length = op->shape.length;
        fetch_exponentials(op, at, op->x.data, op->shape, lines);
        find_sums(at.sums, at.exponentials, as_fetched(op, lines.size));
    } else {
        summaries last = level_at(op, work, op->levels);
        lines.size.length = 1;
        fetch_piece(op, at.maxima, last.maxima, last.shape, lines);
        fetch_piece(op, at.sums, last.sums, last.shape, lines);
    }
}

static axis_view choose_block(axis_view shape) {
    int64_t inner =
        smaller(shape.inner, larger(BLOCK_CELLS / shape.length / LANES * LANES, FEWEST_COLUMNS));
    return (axis_view){clamp(BLOCK_CELLS / (shape.length * shape.inner), 1, shape.outer),
                       smaller(shape.length, MOST_BLOCK_CELLS / inner), inner};
}

void plan_blocks(op_plan *plan, phase_function *run, axis_view shape, axis_view block,
                 int64_t length) {
    plan_phase(plan, run, cells_in(blocks_along(shape, block)),
               (double)(block.outer * block.inner) * (LINE_NS + CELL_NS * (double)length));
}

void plan_level(op_plan *plan, logits *op) {
    axis_view shape = level_shape(op, op->levels++);
    plan_blocks(plan, summarize, shape, op->block, smaller(shape.length, op->block.length));
    plan->workspace_bytes = cells_before(op, op->levels + 1) * ELEMENT_BYTES;
}

void plan_summaries(op_plan *plan, logits *op) {
    op->first_phase = plan->phase_count;
    op->shape = view_along(&op->x, op->axis);
    op->block = choose_block(op->shape);
    op->turned = op->shape.inner == 1 ? op->shape.length < SHORT_ROW
                                      : op->shape.inner < LANES && op->block.outer == 1;
    while (op->block.length < op->shape.length && level_shape(op, op->levels).length > 1)
        plan_level(plan, op);
}
