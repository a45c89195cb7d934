/* A tile starts from zeros, and adds the gradient of each window that reaches into it to that
 * window's winner. Windows go in row-major order, so a cell's sum is the same in any tile. */
#include "kernels/geometry/pooling.h"
#include "kernels/loops/pooling/winners.h"
#include "kernels/operator.h"

enum {
    /* Tiles that share a window each search it. Past this many taps over a cell, a phase does. */
    MOST_SHARED_TAPS = 1 << 14,
    /* Past this many windows over a cell, gradients add up in doubles, a patch at a time. */
    MOST_PLAIN_TERMS = 128,
    PATCH_CELLS = 128 << 10,
};

typedef enum { SEARCH_STRIPS, SEARCH_EACH, SEARCH_BEFORE } search;

typedef struct {
    td_tensor x, grad;
    window_args shape;
    bool ceil_mode;
    window fitted;
    search how;
    pieces cut;
    bool long_sums;
} max_pool_backward;

static const arg_spec max_pool_backward_args[] = {
    PLANES_ARG(max_pool_backward, x, "max_pool's input"),
    PLANES_ARG(max_pool_backward, grad, "the gradient of max_pool's result"),
    POOLING_ARGS(max_pool_backward),
};

typedef struct {
    strips_scratch strips;
    double sums[PATCH_CELLS];
} backward_scratch;

_Static_assert(sizeof(backward_scratch) <= SCRATCH_BYTES, "a patch fits in scratch");

/* Consecutive cells of one plane, and the windows that reach into them. */
typedef struct {
    int64_t first, count;
    range rows, columns;
    const element *grad;
    element *y;
    double *sums; /* NULL, unless they stand in for y */
} patch;

ALWAYS_INLINE void add_gradient(const patch *to, int64_t cell, element gradient) {
    uint64_t index = (uint64_t)(cell - to->first);
    if (index >= (uint64_t)to->count)
        return;
    if (to->sums)
        to->sums[index] += gradient;
    else
        to->y[index] += gradient;
}

static void scatter_block(const window *fitted, patch to, range rows, range columns,
                          const lane_integer *offsets) {
    int64_t count = columns.last - columns.first, stride = fitted->across.stride;
    for (int64_t row = rows.first; row < rows.last; row++, offsets += round_up(count, LANES)) {
        const element *grad = to.grad + row * fitted->across.count + columns.first;
        int64_t origin = window_cell(&fitted->down, row, 0) * fitted->across.size +
                         window_cell(&fitted->across, columns.first, 0);
        for (int64_t i = 0; i < count; i++, origin += stride)
            add_gradient(&to, origin + offsets[i], grad[i]);
    }
}

static void scatter_strips(const window *fitted, planes x, int64_t plane, const patch *to,
                           strips_scratch *memory) {
    int64_t pitch = round_up(larger(to->columns.last - to->columns.first, 1), LANES);
    int64_t band =
        clamp(BLOCK_WINDOWS / pitch, 1, (BLOCK_ROWS - STRIP_REACH) / fitted->down.stride + 1);
    for (int64_t row = to->rows.first; row < to->rows.last; row += band) {
        range rows = {row, smaller(row + band, to->rows.last)};
        for (int64_t left = to->columns.first; left < to->columns.last; left += BLOCK_WINDOWS) {
            range columns = {left, smaller(left + BLOCK_WINDOWS, to->columns.last)};
            search_strips(fitted, x, plane, rows, columns, memory);
            scatter_block(fitted, *to, rows, columns, memory->offsets);
        }
    }
}

static void scatter_each(const max_pool_backward *op, const element *x, const winner *winners,
                         const patch *to) {
    for (int64_t row = to->rows.first; row < to->rows.last; row++) {
        for (int64_t column = to->columns.first; column < to->columns.last; column++) {
            int64_t index = row * op->fitted.across.count + column;
            winner found = winners ? winners[index * op->cut.count]
                                   : search_window(&op->fitted, x, row, column, &op->cut, 0);
            add_gradient(to, found.cell, to->grad[index]);
        }
    }
}

static void run_patch(const max_pool_backward *op, const tile *part, int64_t plane, patch to) {
    const window *fitted = &op->fitted;
    backward_scratch *memory = part->scratch;
    int64_t cells = fitted->down.size * fitted->across.size;
    int64_t windows = fitted->down.count * fitted->across.count;
    planes x = {part->sources[0], part->planes * cells};
    to.grad = (const element *)part->sources[1] + plane * windows;
    to.y = (element *)part->output + (plane * cells + to.first - part->within);
    if (op->long_sums)
        to.sums = memset(memory->sums, 0, (size_t)to.count * sizeof *to.sums);
    else
        memset(to.y, 0, (size_t)to.count * ELEMENT_BYTES);

    const winner *winners = part->workspace;
    if (op->how == SEARCH_STRIPS)
        scatter_strips(fitted, x, plane, &to, &memory->strips);
    else if (op->how == SEARCH_EACH)
        scatter_each(op, x.cells + plane * cells, NULL, &to);
    else
        scatter_each(op, NULL, winners + (part->plane + plane) * windows * op->cut.count, &to);

    for (int64_t i = 0; to.sums && i < to.count; i++)
        to.y[i] = (element)to.sums[i];
}

static void max_pool_backward_tile(const void *state, const tile *part) {
    const max_pool_backward *op = state;
    int64_t band = larger(PATCH_CELLS / part->columns, 1);
    for (int64_t top = part->row; top < part->row + part->rows; top += band) {
        range rows = {top, smaller(top + band, part->row + part->rows)};
        for (int64_t left = part->column; left < part->column + part->columns;
             left += PATCH_CELLS) {
            range columns = {left, smaller(left + PATCH_CELLS, part->column + part->columns)};
            patch to = {top * op->fitted.across.size + left,
                        (rows.last - top) * (columns.last - left),
                        windows_spanning(&op->fitted.down, rows),
                        windows_spanning(&op->fitted.across, columns)};
            for (int64_t plane = 0; plane < part->planes; plane++)
                run_patch(op, part, plane, to);
        }
    }
}

static void search_pieces(const void *state, const task *work) {
    const max_pool_backward *op = state;
    const window_axis *down = &op->fitted.down, *across = &op->fitted.across;
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t index = item / op->cut.count, row = index / across->count;
        const element *x =
            (const element *)op->x.data + row / down->count * down->size * across->size;
        ((winner *)work->workspace)[item] =
            search_window(&op->fitted, x, row % down->count, index % across->count, &op->cut,
                          item % op->cut.count);
    }
}

/* Leaves each window's winner in the place of its first piece. */
static void join_pieces(const void *state, const task *work) {
    int64_t count = ((const max_pool_backward *)state)->cut.count;
    for (int64_t index = work->first; index < work->last; index++) {
        winner *found = (winner *)work->workspace + index * count;
        for (int64_t number = 1; number < count; number++)
            *found = better_of(*found, found[number]);
    }
}

/* Returns the time that a tile takes for a window. */
static double plan_search(max_pool_backward *op, plan *job) {
    const window_axis *down = &op->fitted.down, *across = &op->fitted.across;
    pair taps = {window_most_taps(down), window_most_taps(across)};
    double tap_ns = across->dilation == 1 ? 1.2 / LANES : 0.5;
    double each_ns =
        10 + (double)taps.height * fmin(1.5 * (double)taps.width, 10 + tap_ns * (double)taps.width);
    double row_ns = (double)across->kernel * (across->stride <= 2 ? 1 : 0.3 * LANES);
    double strips_ns =
        1 + ((double)smaller(down->stride, down->size) * row_ns + (double)down->kernel) /
                (double)smaller(across->count, LANES);
    op->cut.count = 1;
    op->how = fits_in_strips(&op->fitted) && strips_ns < each_ns ? SEARCH_STRIPS : SEARCH_EACH;
    if (op->how == SEARCH_STRIPS)
        return strips_ns;
    int64_t overlap = window_overlap(down) * window_overlap(across);
    if (capped_product(overlap, taps.height * taps.width) <= MOST_SHARED_TAPS)
        return each_ns;

    int64_t windows = td_tensor_count(&op->grad);
    op->how = SEARCH_BEFORE;
    op->cut = cut_into_pieces(taps, windows);
    job->workspace_bytes = windows * op->cut.count * (int64_t)sizeof(winner);
    plan_phase(job, search_pieces, windows * op->cut.count, each_ns / (double)op->cut.count);
    if (op->cut.count > 1)
        plan_phase(job, join_pieces, windows, (double)op->cut.count);
    return 1;
}

static bool plan_max_pool_backward(void *state, plan *job, td_error *error) {
    max_pool_backward *op = state;
    const window_axis *down = &op->fitted.down, *across = &op->fitted.across;
    if (!pooling_fit(&op->shape, plane_size(&op->x), op->ceil_mode, &op->fitted, error) ||
        !require_pooled(&op->grad, &op->x, &op->fitted, error))
        return false;
    plan_same_shape(job, &op->x);
    if (td_tensor_count(&op->x) == 0)
        return true;
    flatten_global_window(&op->fitted);
    op->long_sums = window_overlap(down) * window_overlap(across) > MOST_PLAIN_TERMS;
    double share = (double)(down->count * across->count) / (double)(down->size * across->size);
    double cell_ns = 0.05 * ELEMENT_BYTES + share * plan_search(op, job);
    plan_tiles(
        job,
        (tiling){max_pool_backward_tile, cell_ns, {&op->x, &op->grad}, down->size, across->size});
    return true;
}

DEFINE_OPERATOR(max_pool_backward, max_pool_backward, max_pool_backward_args,
                plan_max_pool_backward,
                "The gradient of max_pool: a window's goes to its first maximum in row-major "
                "order, or to its last NaN. Overlaps add up.");
