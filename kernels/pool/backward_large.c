#include "kernels/pool/backward_large.h"

#include "kernels/pool/window_argmax.h"

enum {
    MAX_BOX_SIDE = 256,
    MAX_BOX_ELEMENTS = SCRATCH_BYTES / sizeof(double),
    MAX_SPLIT_WINDOWS = 1 << 18,
    WINDOW_NS = 3, /* to see whether a window's argmax is in a box */
};

static argmax search_split(const window *fitted, const element *plane, int64_t row, int64_t column,
                           range k) {
    argmax found = NO_ARGMAX;
    for (rectangle numbers; take_rectangle(&k, window_most_taps(&fitted->across), &numbers);)
        found = later_argmax(found, search_window(fitted, plane, row, column, &numbers));
    return found;
}

static void search_item(const void *state, const struct work_item *item) {
    const window *fitted = &((const struct window_reduction *)state)->fitted;
    const box *windows = &item->box;
    for (int64_t plane = windows->images.first; plane < windows->images.last; plane++) {
        const element *x =
            (const element *)item->inputs[0] + plane * fitted->down.size * fitted->across.size;
        for (int64_t row = windows->rows.first; row < windows->rows.last; row++) {
            argmax *to = (argmax *)(void *)item->output +
                         (plane - windows->images.first) * item->strides.images +
                         (row - windows->rows.first) * item->strides.rows;
            for (int64_t column = windows->columns.first; column < windows->columns.last; column++)
                *to++ = search_split(fitted, x, row, column, item->k);
        }
    }
}

DEFINE_MERGE(merge_argmaxes, argmax, later_argmax(total, next))

static double search_ns(const void *state, const extents *size, int64_t k) {
    const window *fitted = &((const struct window_reduction *)state)->fitted;
    return 50 + (double)extents_volume(size) * search_window_ns(fitted, k);
}

/* The search's phases run on its own state, and its own part of the workspace. */
static void run_search(const void *state, const struct work *work) {
    const struct backward_large *op = state;
    struct work own = *work;
    own.workspace = (char *)work->workspace + op->argmax_offset;
    op->search_phases[work->phase](&op->search, &own);
}

/* Adds the gradients of some windows of a plane to `sums`, which stand for the box's part of it. */
static void scatter_windows(const struct backward_large *op, const struct work_item *item,
                            int64_t plane, rectangle windows, double *sums) {
    const window_axis *down = &op->scatter.fitted.down, *across = &op->scatter.fitted.across;
    const argmax *argmaxes = (const void *)((char *)item->work->workspace + op->argmax_offset);
    const element *grad = item->inputs[1];
    range rows = item->box.rows, columns = item->box.columns;
    range under = {rows.first * across->size + columns.first,
                   (rows.last - 1) * across->size + columns.last};
    windows.rows = overlap_of(windows.rows, windows_spanning(down, rows));
    windows.columns = overlap_of(windows.columns, windows_spanning(across, columns));
    for (int64_t row = windows.rows.first; row < windows.rows.last; row++) {
        int64_t start = (plane * down->count + row) * across->count;
        for (int64_t i = start + windows.columns.first; i < start + windows.columns.last; i++) {
            int64_t offset = argmaxes[i].index - under.first;
            if (offset >= 0 && offset < length_of(under) &&
                offset % across->size < length_of(columns))
                sums[offset / across->size * length_of(columns) + offset % across->size] += grad[i];
        }
    }
}

/* K runs over a plane's windows, so an element's sum has the same order in any box. */
static void scatter_item(const void *state, const struct work_item *item) {
    const struct backward_large *op = state;
    const box *outputs = &item->box;
    int64_t rows = length_of(outputs->rows), columns = length_of(outputs->columns);
    double *sums = (void *)item->scratch;
    for (int64_t plane = outputs->images.first; plane < outputs->images.last; plane++) {
        memset(sums, 0, (size_t)(rows * columns) * sizeof *sums);
        rectangle windows;
        for (range k = item->k; take_rectangle(&k, op->scatter.fitted.across.count, &windows);)
            scatter_windows(op, item, plane, windows, sums);
        element *y = item->output + (plane - outputs->images.first) * item->strides.images;
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = 0; column < columns; column++)
                y[row * item->strides.rows + column] = (element)sums[row * columns + column];
        }
    }
}

static double scatter_ns(const void *state, const extents *size, int64_t k) {
    const window *fitted = &((const struct window_reduction *)state)->fitted;
    int64_t windows = window_most_spanning(&fitted->down, size->rows) *
                      window_most_spanning(&fitted->across, size->columns);
    return (double)size->images *
           (100 + (double)(size->rows * size->columns + smaller(windows, k) * WINDOW_NS));
}

static void plan_search(struct backward_large *op, int64_t planes, op_plan *plan) {
    const window_axis *down = &op->search.fitted.down, *across = &op->search.fitted.across;
    partition_spec grid = {.shape = {{planes, 1, 1, down->count, across->count}},
                           .k = window_most_taps(down) * window_most_taps(across),
                           .cost = search_ns};
    plan_split_k(&op->search.split_k, plan, &grid,
                 (split_k_spec){search_item, .merge = merge_argmaxes,
                                .partial_bytes = sizeof(argmax), .to_workspace = true});
    for (int i = 0; i < plan->phase_count; i++) {
        op->search_phases[i] = plan->phases[i].run;
        plan->phases[i].run = run_search;
    }
}

/* The windows are split only if those over a single element are too many for an item. */
static void plan_scatter(struct backward_large *op, int64_t planes, op_plan *plan) {
    const window_axis *down = &op->scatter.fitted.down, *across = &op->scatter.fitted.across;
    int64_t rows = smaller(down->size, MAX_BOX_SIDE), windows = down->count * across->count;
    bool is_long = window_overlap(down) * window_overlap(across) > MAX_SPLIT_WINDOWS;
    partition_spec grid = {.shape = {{planes, 1, 1, down->size, across->size}},
                           .max = {.rows = rows, .columns = MAX_BOX_ELEMENTS / rows},
                           .k = windows,
                           .splits = is_long ? divide_up(windows, MAX_SPLIT_WINDOWS) : 1,
                           .cost = scatter_ns};
    plan_split_k(FIRST_MEMBER(op, scatter.split_k), plan, &grid, (split_k_spec){scatter_item});
}

void plan_backward_large(struct backward_large *op, const window *fitted, op_plan *plan) {
    int64_t planes = td_tensor_count(&plan->results[0]) / (fitted->down.size * fitted->across.size);
    op->scatter.fitted = op->search.fitted = *fitted;
    plan_search(op, planes, plan);
    int64_t search_bytes = plan->workspace_bytes;
    plan->workspace_bytes = 0;
    plan_scatter(op, planes, plan);
    op->argmax_offset = round_up(plan->workspace_bytes, VECTOR_BYTES);
    plan->workspace_bytes = op->argmax_offset + search_bytes;
}
