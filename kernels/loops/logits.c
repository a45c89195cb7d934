#include "kernels/loops/logits.h"

#include "kernels/loops/blocks.h"
#include "kernels/loops/lines.h"
#include "kernels/loops/transpose.h"
#include "kernels/operator.h"

#include <assert.h>
#include <math.h>

enum {
    BLOCK_CELLS = 8192 / ELEMENT_BYTES,             /* the aim: two stay in the first-level cache */
    MOST_BLOCK_CELLS = (512 << 10) / ELEMENT_BYTES, /* to keep lines whole */
    FEWEST_COLUMNS = 256 / ELEMENT_BYTES,
    MOST_RECOMPUTED = 8, /* a line this short takes less room than a few summaries */
    MOST_LEVELS = 4,
    SHORT_ROW = 2 * LANES,
};

static const double CELL_NS = 0.2 * ELEMENT_BYTES, LINE_NS = 2;

/* Where a block starts, and what there is of it within its array. */
typedef struct {
    axis_view first, size;
} piece;

/* In scratch. */
typedef struct {
    element *cells, *exponentials, *maxima, *sums;
} buffers;

/* One level, in the workspace. */
typedef struct {
    element *maxima, *sums;
    axis_view shape;
} summaries;

static int64_t cells_in(axis_view shape) {
    return shape.outer * shape.length * shape.inner;
}

static int64_t offset_of(axis_view place, axis_view shape) {
    return (place.outer * shape.length + place.length) * shape.inner + place.inner;
}

static axis_view blocks_along(axis_view shape, axis_view block) {
    return (axis_view){divide_up(shape.outer, block.outer), divide_up(shape.length, block.length),
                       divide_up(shape.inner, block.inner)};
}

static piece cut_piece(axis_view shape, axis_view block, int64_t item) {
    axis_view counts = blocks_along(shape, block);
    axis_view first = {item / counts.inner / counts.length * block.outer,
                       item / counts.inner % counts.length * block.length,
                       item % counts.inner * block.inner};
    return (piece){first,
                   {smaller(block.outer, shape.outer - first.outer),
                    smaller(block.length, shape.length - first.length),
                    smaller(block.inner, shape.inner - first.inner)}};
}

/* The odd gap keeps the arrays in different sets of the cache. */
static buffers buffers_in(void *scratch) {
    enum { GAP = 1088 / ELEMENT_BYTES, LARGE = MOST_BLOCK_CELLS + GAP, SMALL = BLOCK_CELLS + GAP };
    _Static_assert(2 * (LARGE + SMALL) * ELEMENT_BYTES <= SCRATCH_BYTES, "the buffers fit");
    element *start = scratch;
    return (buffers){start, start + LARGE, start + LARGE + LARGE, start + LARGE + LARGE + SMALL};
}

/* A piece's shape in the buffers. Turning it keeps the order of its lines. */
static axis_view as_fetched(const logits *op, axis_view size) {
    return op->turned ? (axis_view){size.inner, size.length, size.outer} : size;
}

/* One of `outer` and `inner` is 1. */
static void turn(element *to, const element *from, axis_view size) {
    int64_t columns = size.inner == 1 ? size.outer : size.length, rows = cells_in(size) / columns;
    transpose(&(transposition){to, from, columns, rows, rows, columns});
}

/* A piece that is turned or has several slabs is as wide as its array, and so has no gaps. */
static void fetch(const logits *op, element *to, const element *array, axis_view shape,
                  piece part) {
    const element *from = array + offset_of(part.first, shape);
    if (op->turned)
        turn(to, from, part.size);
    else if (part.size.inner == shape.inner)
        memcpy(to, from, (size_t)cells_in(part.size) * ELEMENT_BYTES);
    else
        copy_block((block_target){to, .row_step = part.size.inner},
                   (block_source){from, .row_step = shape.inner, .column_step = 1},
                   (extent){1, part.size.length, part.size.inner});
}

static void fetch_exponentials(const logits *op, buffers at, const element *array, axis_view shape,
                               piece part) {
    fetch(op, at.cells, array, shape, part);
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

static summaries level_at(const logits *op, const task *work, int level) {
    if (level == 0)
        return (summaries){op->x.data, NULL, op->shape};
    axis_view shape = level_shape(op, level);
    element *maxima = (element *)work->workspace + cells_before(op, level);
    return (summaries){maxima, maxima + cells_in(shape), shape};
}

static void summarize(const logits *op, const task *work, int level) {
    summaries from = level_at(op, work, level), to = level_at(op, work, level + 1);
    buffers at = buffers_in(work->scratch);
    for (int64_t item = work->first; item < work->last; item++) {
        piece part = cut_piece(from.shape, op->block, item);
        fetch_exponentials(op, at, from.maxima, from.shape, part);
        if (level > 0) {
            fetch(op, at.cells, from.sums, from.shape, part);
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

static void summarize_0(const void *state, const task *work) {
    summarize(state, work, 0);
}

static void summarize_1(const void *state, const task *work) {
    summarize(state, work, 1);
}

static void summarize_2(const void *state, const task *work) {
    summarize(state, work, 2);
}

static void summarize_3(const void *state, const task *work) {
    summarize(state, work, 3);
}

/* Fills in the maxima and sums of a piece's lines. Without summaries, the buffers then have the
 * exponentials of those lines too, whole. */
static void measure_lines(const logits *op, const task *work, buffers at, piece lines) {
    lines.first.length = 0;
    if (op->levels == 0) {
        lines.size.length = op->shape.length;
        fetch_exponentials(op, at, op->x.data, op->shape, lines);
        find_sums(at.sums, at.exponentials, as_fetched(op, lines.size));
    } else {
        summaries last = level_at(op, work, op->levels);
        lines.size.length = 1;
        fetch(op, at.maxima, last.maxima, last.shape, lines);
        fetch(op, at.sums, last.sums, last.shape, lines);
    }
}

/* Labels. The client may be changing them, so each is loaded once, and checked where it is used. */

static bool read_label(const logits *op, int64_t row, int64_t *label, td_error *error) {
    typedef int64_t any_int64 __attribute__((aligned(1)));
    *label = ((const volatile any_int64 *)op->labels.data)[row];
    return (*label >= 0 && *label < op->shape.length) ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "labels: expected 0 to %" PRId64 ", got %" PRId64 " at index %" PRId64,
                   op->shape.length - 1, *label, row);
}

static void check_labels(const void *state, const task *work) {
    int64_t row = work->first, label;
    while (row < work->last && read_label(state, row, &label, work->error))
        row++;
}

bool check_labelled(logits *op, td_error *error) {
    if (op->x.rank != 2 || td_tensor_count(&op->x) == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "x: expected [N, K], with neither empty; got %s",
                       td_shape_phrase(&op->x).string);
    op->axis = 1;
    return require_shape("labels", &op->labels, &(td_tensor){.rank = 1, .shape = {op->x.shape[0]}},
                         error);
}

/* A sum is at most 2^40, so a float64 holds the product of several, and they share a logarithm. */
double sum_losses(const logits *op, const task *work, range rows) {
    enum { SHARING = 16 };
    buffers at = buffers_in(work->scratch);
    double total = 0;
    for (int64_t first = rows.first; first < rows.last; first += op->block.outer) {
        int64_t count = smaller(op->block.outer, rows.last - first), label;
        measure_lines(op, work, at, (piece){{first, 0, 0}, {count, 0, 1}});
        const element *x = (const element *)op->x.data + first * op->shape.length;
        for (int64_t row = 0; row < count;) {
            double product = 1, margins = 0;
            for (int64_t end = smaller(row + SHARING, count); row < end; row++) {
                if (!read_label(op, first + row, &label, work->error))
                    return 0;
                product *= at.sums[row];
                margins += (double)at.maxima[row] - x[row * op->shape.length + label];
            }
            total += log(product) + margins;
        }
    }
    return total;
}

/* Makes exponentials / sums the gradient: (softmax - 1 at the label) / N. */
static bool subtract_labels(const logits *op, piece part, element *exponentials, element *sums,
                            td_error *error) {
    for (int64_t row = 0, label; row < part.size.outer; row++) {
        if (!read_label(op, part.first.outer + row, &label, error))
            return false;
        int64_t column = label - part.first.length;
        if (column >= 0 && column < part.size.length)
            exponentials[op->turned ? column * part.size.outer + row
                                    : row * part.size.length + column] -= sums[row];
        sums[row] *= (element)op->shape.outer;
    }
    return true;
}

/* The result. */

static void normalize(const void *state, const task *work) {
    const logits *op = state;
    buffers at = buffers_in(work->scratch);
    for (int64_t item = work->first; item < work->last; item++) {
        piece part = cut_piece(op->shape, op->result_block, item);
        element *exponentials = at.exponentials;
        measure_lines(op, work, at, part);
        if (op->levels == 0) {
            exponentials += part.first.length * part.size.inner;
        } else {
            fetch(op, at.cells, op->x.data, op->shape, part);
            exponentiate(exponentials, at.cells, at.maxima, as_fetched(op, part.size));
        }
        if (op->labels.dtype && !subtract_labels(op, part, exponentials, at.sums, work->error))
            return;
        element *y = task_output(work, offset_of(part.first, op->shape));
        axis_view size = as_fetched(op, part.size);
        if (op->turned) {
            divide_lines(at.cells, size.inner, exponentials, at.sums, size);
            turn(y, at.cells, size);
        } else {
            divide_lines(y, op->shape.inner, exponentials, at.sums, size);
        }
    }
}

/* Whole lines take turns across a slab. Any other items write consecutive cells each. */
static int64_t group_items(const logits *op) {
    return op->result_block.length == op->shape.length && op->shape.length > 1
               ? blocks_along(op->shape, op->result_block).inner
               : 1;
}

static int64_t group_start(const void *state, int64_t group) {
    const logits *op = state;
    return offset_of(cut_piece(op->shape, op->result_block, group * group_items(op)).first,
                     op->shape);
}

static axis_view choose_block(axis_view shape) {
    int64_t inner =
        smaller(shape.inner, larger(BLOCK_CELLS / shape.length / LANES * LANES, FEWEST_COLUMNS));
    return (axis_view){clamp(BLOCK_CELLS / (shape.length * shape.inner), 1, shape.outer),
                       smaller(shape.length, MOST_BLOCK_CELLS / inner), inner};
}

static void plan_blocks(plan *job, phase_function *run, axis_view shape, axis_view block,
                        int64_t length) {
    plan_phase(job, run, cells_in(blocks_along(shape, block)),
               (double)(block.outer * block.inner) * (LINE_NS + CELL_NS * (double)length));
}

static void plan_level(plan *job, logits *op) {
    static phase_function *const runs[MOST_LEVELS] = {summarize_0, summarize_1, summarize_2,
                                                      summarize_3};
    assert(op->levels < MOST_LEVELS);
    axis_view shape = level_shape(op, op->levels);
    plan_blocks(job, runs[op->levels++], shape, op->block, smaller(shape.length, op->block.length));
    job->workspace_bytes = cells_before(op, op->levels + 1) * ELEMENT_BYTES;
}

void plan_summaries(plan *job, logits *op) {
    op->shape = view_along(&op->x, op->axis);
    op->block = choose_block(op->shape);
    op->turned = op->shape.inner == 1 ? op->shape.length < SHORT_ROW
                                      : op->shape.inner < LANES && op->block.outer == 1;
    while (op->block.length < op->shape.length && level_shape(op, op->levels).length > 1)
        plan_level(job, op);
}

void plan_normalizing(plan *job, logits *op) {
    plan_same_shape(job, &op->x);
    if (td_tensor_count(&op->x) == 0)
        return;
    /* Once a result has begun to stream, it is too late to refuse the call. */
    if (op->labels.dtype && job->streamed)
        plan_phase(job, check_labels, op->x.shape[0], 0.5);
    plan_summaries(job, op);

    axis_view shape = op->shape;
    bool too_wide = job->streamed && shape.length * shape.inner * ELEMENT_BYTES > GROUP_BYTES;
    if (too_wide && op->levels == 0 && shape.length > MOST_RECOMPUTED)
        plan_level(job, op);
    op->result_block = op->block;
    if (op->levels > 0)
        op->result_block =
            (axis_view){1, larger(BLOCK_CELLS / shape.inner, 1), smaller(shape.inner, BLOCK_CELLS)};
    else if (too_wide)
        op->result_block.length = 1;
    plan_blocks(job, normalize, shape, op->result_block,
                op->levels > 0 ? op->result_block.length : shape.length);
    job->groups.items = group_items(op);
    job->groups.start = group_start;
}
