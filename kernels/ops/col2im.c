/* An item is a box of the result: some channels, rows and columns. The grids of patches.h that
 * reach it are added up in scratch, in the order that they have in the matrix. */
#include "kernels/geometry/patches.h"
#include "kernels/loops/canvas.h"
#include "kernels/operator.h"
#include "kernels/simd/shuffle.h"

/* Where a cell has more addends than this, its sum moves to a double after so many grids. */
enum { BLOCK_GRIDS = 256 };

typedef struct {
    td_tensor cols;
    pair size;
    window_args shape;
    int layout;
    patches matrix;
    int64_t channels;
    int64_t channel_step, grid_step, cols_count; /* in cols */
    int64_t most_addends;
    bool transposed;
    window windows;
    int64_t spacing;   /* between the columns that are added together */
    extent box, boxes; /* the size of one, and how many an image has */
} col2im;

static const arg_spec col2im_args[] = {
    PLANES_ARG(col2im, cols, "matrices of patches, as im2col gives them"),
    ARG(col2im, size, ARG_PAIR, "the height and width of the images", REQUIRED),
    KERNEL_ARG(col2im),
    STRIDE_ARG(col2im),
    PADS_ARG(col2im),
    DILATION_ARG(col2im),
    LAYOUT_ARG(col2im),
};

typedef struct {
    int64_t image, channel, row, column;
    extent size;
    int64_t start; /* in the result */
} box;

static box box_at(const col2im *op, int64_t item) {
    box at = {.column = item % op->boxes.columns * op->box.columns};
    item /= op->boxes.columns;
    at.row = item % op->boxes.rows * op->box.rows;
    item /= op->boxes.rows;
    at.channel = item % op->boxes.planes * op->box.planes;
    at.image = item / op->boxes.planes;
    at.size = (extent){smaller(op->box.planes, op->channels - at.channel),
                       smaller(op->box.rows, op->size.height - at.row),
                       smaller(op->box.columns, op->size.width - at.column)};
    int64_t plane = at.image * op->channels + at.channel;
    at.start = (plane * op->size.height + at.row) * op->size.width + at.column;
    return at;
}

static int64_t box_start(const void *state, int64_t item) {
    return box_at(state, item).start;
}

/* Moves `tap` on to the first that is inside at any position, and gives those positions. */
static inline bool find_tap(const window_axis *axis, int64_t *tap, range *positions) {
    while (*tap < axis->kernel) {
        *positions = window_positions(axis, *tap);
        if (positions->first < positions->last)
            return true;
        if (positions->first == 0)
            return false;
        *tap += divide_up(-window_cell(axis, positions->first - 1, *tap), axis->dilation);
    }
    return false;
}

/* The part of the input that a box covers. */
static window window_within(const window *whole, const box *at) {
    return (window){axis_within(whole->down, at->row, at->size.rows),
                    axis_within(whole->across, at->column, at->size.columns)};
}

/* The box's first channel in its image's matrix. */
static const element *cols_of(const col2im *op, const box *at) {
    int64_t matrix = op->channels * op->matrix.taps * op->matrix.windows;
    return (const element *)op->cols.data + at->image * matrix + at->channel * op->channel_step;
}

/* Where the cells of a grid go, from those in `first` on. */
static inline block_target grid_target(const canvas *sums, const window *grids, pair grid,
                                       pair first) {
    int64_t place = canvas_place(sums, window_cell(&grids->down, first.height, grid.height),
                                 window_cell(&grids->across, first.width, grid.width));
    return (block_target){sums->cells + place, sums->plane_step,
                          smaller(grids->down.stride, sums->size.rows) * sums->row_step};
}

static void move_to_totals(const canvas *sums, double *totals) {
    for (int64_t i = 0; i < sums->count; i++) {
        totals[i] += sums->cells[i];
        sums->cells[i] = 0;
    }
}

/* `totals` is NULL if the sums are short. */
static void add_grids(const col2im *op, const box *at, const canvas *sums, double *totals) {
    window grids = window_within(&op->matrix.grids, at);
    const element *cols = cols_of(op, at);
    int64_t before = cols - (const element *)op->cols.data, width = grids.across.count;
    int64_t reach = (at->size.planes - 1) * op->channel_step + grids.down.count * width + LANES;
    int64_t block = 0;
    range rows, columns;
    for (int64_t i = 0; find_tap(&grids.down, &i, &rows); i++) {
        for (int64_t j = 0; find_tap(&grids.across, &j, &columns); j++) {
            int64_t grid = i * grids.across.kernel + j, start = grid * op->grid_step;
            if (totals && grid / BLOCK_GRIDS != block) {
                move_to_totals(sums, totals);
                block = grid / BLOCK_GRIDS;
            }
            block_target to =
                grid_target(sums, &grids, (pair){i, j}, (pair){rows.first, columns.first});
            int64_t first = start + rows.first * width + columns.first;
            block_source from = {cols + first, op->channel_step, width, 1};
            extent size = {at->size.planes, rows.last - rows.first, columns.last - columns.first};
            canvas_add(&to, &from, &size,
                       before + first >= LANES && before + start + reach <= op->cols_count);
        }
    }
}

static void add_grids_in_blocks(const col2im *op, const box *at, const canvas *sums) {
    double *totals = (void *)(sums->cells + sums->count);
    memset(totals, 0, (size_t)sums->count * sizeof *totals);
    add_grids(op, at, sums, totals);
    for (int64_t i = 0; i < sums->count; i++)
        sums->cells[i] = (element)(totals[i] + sums->cells[i]);
}

/* In the layout `rows`, grids narrower than a vector are first transposed into those of `columns`,
 * some windows and channels at a time. A cell still gets its addends in the order of the matrix. */
enum { STAGE_WINDOWS = 64, STAGE_ENTRIES = (18 << 10) / ELEMENT_BYTES / STAGE_WINDOWS };

typedef struct {
    range rows, columns;       /* of windows: whole rows, or part of one */
    int64_t channel, channels; /* in the box */
    element *cells;            /* STAGE_WINDOWS for each entry of a patch */
} stage;

/* There are LANES entries at least, and as many windows. */
static void transpose_patches(element *to, const element *from, int64_t patch, int64_t windows,
                              int64_t entries) {
    for (int64_t done = 0; done < windows; done += LANES) {
        int64_t first = smaller(done, windows - LANES);
        for (int64_t next = 0; next < entries; next += LANES) {
            int64_t entry = smaller(next, entries - LANES);
            const element *x = from + first * patch + entry;
            vec square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++) {
                square[i] = vec_load(x + i * patch);
            }
            /* Two squares share a cache line, so each fetches half of the rows two squares down. */
            const element *ahead = x + (LANES + LANES + next / LANES % 2) * patch;
            UNROLL
            for (int i = 0; i < LANES; i += 2)
                __builtin_prefetch(ahead + i * patch);
            vec_transpose(square);
            UNROLL
            for (int i = 0; i < LANES; i++)
                vec_store(to + (entry + i) * STAGE_WINDOWS + first, square[i]);
        }
    }
}

static void add_stage(const window *windows, const stage *staged, const canvas *sums) {
    pair kernel = {windows->down.kernel, windows->across.kernel};
    int64_t width = length_of(staged->columns);
    for (int64_t i = kernel.height - 1; i >= 0; i--) {
        range rows = overlap_of(window_positions(&windows->down, i), staged->rows);
        for (int64_t j = kernel.width - 1; j >= 0 && length_of(rows) > 0; j--) {
            range columns = overlap_of(window_positions(&windows->across, j), staged->columns);
            if (length_of(columns) == 0)
                continue;
            block_target to =
                grid_target(sums, windows, (pair){i, j}, (pair){rows.first, columns.first});
            to.cells += staged->channel * to.plane_step;
            const element *x = staged->cells + (i * kernel.width + j) * STAGE_WINDOWS +
                               (rows.first - staged->rows.first) * width + columns.first -
                               staged->columns.first;
            block_source from = {x, kernel.height * kernel.width * STAGE_WINDOWS, width, 1};
            canvas_add(&to, &from, &(extent){staged->channels, length_of(rows), length_of(columns)},
                       true);
        }
    }
}

/* Too few windows or entries for a square are read together with some of their neighbours. */
static range at_least_a_vector(int64_t first, int64_t count, int64_t end) {
    count = larger(count, LANES);
    first = smaller(first, end - count);
    return (range){first, first + count};
}

static void add_windows(const col2im *op, const box *at, const window *windows, stage staged,
                        const canvas *sums) {
    int64_t taps = op->matrix.taps, patch = op->grid_step, most = larger(STAGE_ENTRIES / taps, 1);
    int64_t first = staged.rows.first * windows->across.count + staged.columns.first;
    range read = at_least_a_vector(first, length_of(staged.rows) * length_of(staged.columns),
                                   op->matrix.windows);
    const element *cols = cols_of(op, at) - at->channel * taps + read.first * patch;
    element *cells = sums->cells + sums->count + LANES;
    for (staged.channel = 0; staged.channel < at->size.planes; staged.channel += most) {
        staged.channels = smaller(most, at->size.planes - staged.channel);
        int64_t entry = (at->channel + staged.channel) * taps;
        range entries = at_least_a_vector(entry, staged.channels * taps, patch);
        transpose_patches(cells, cols + entries.first, patch, length_of(read), length_of(entries));
        staged.cells = cells + (entry - entries.first) * STAGE_WINDOWS + first - read.first;
        add_stage(windows, &staged, sums);
    }
}

static void add_transposed(const col2im *op, const box *at, const canvas *sums) {
    window windows = window_within(&op->windows, at);
    range rows = windows_spanning(&windows.down, (range){0, at->size.rows});
    range columns = windows_spanning(&windows.across, (range){0, at->size.columns});
    int64_t across = windows.across.count, height = larger(STAGE_WINDOWS / across, 1);
    if (height > 1)
        columns = (range){0, across};
    stage staged = {0};
    for (int64_t row = rows.first; row < rows.last; row += height) {
        staged.rows = (range){row, smaller(row + height, rows.last)};
        for (int64_t column = columns.first; column < columns.last; column += STAGE_WINDOWS) {
            staged.columns = (range){column, smaller(column + STAGE_WINDOWS, columns.last)};
            add_windows(op, at, &windows, staged, sums);
        }
    }
}

static void col2im_boxes(const void *state, const task *work) {
    const col2im *op = state;
    for (int64_t item = work->first; item < work->last; item++) {
        box at = box_at(op, item);
        canvas sums = canvas_for(at.size, op->spacing, work->scratch);
        memset(sums.cells, 0, (size_t)sums.count * ELEMENT_BYTES);
        if (op->transposed)
            add_transposed(op, &at, &sums);
        else if (op->most_addends > BLOCK_GRIDS)
            add_grids_in_blocks(op, &at, &sums);
        else
            add_grids(op, &at, &sums, NULL);
        canvas_write(sums, (block_target){task_output(work, at.start),
                                          op->size.height * op->size.width, op->size.width});
    }
}

/* The layout `rows` interleaves channels, so its boxes are deep, unless the result is streamed and
 * a box must be consecutive. `columns` goes over a box once for each tap, so its boxes are small.
 */
static extent choose_box(const col2im *op, bool streamed) {
    enum { ITEM_ADDENDS = 1 << 19, DEEP_CELLS = (128 << 10) / ELEMENT_BYTES, DEEP_PLANES = 32 };
    bool deep = op->layout == LAYOUT_ROWS && !streamed;
    int64_t most = deep ? DEEP_CELLS : 2 * (int64_t)BAND_CELLS;
    most = clamp(ITEM_ADDENDS / op->most_addends, 1, most);
    extent size = {deep ? smaller(smaller(op->channels, DEEP_PLANES), most) : 1, 1};
    size.columns = smaller(op->size.width, most / size.planes);
    int64_t row = canvas_for(size, op->spacing, NULL).row_step;
    if (size.columns == op->size.width)
        size.rows = clamp(most / (size.planes * row), 1, op->size.height);
    if (size.columns == op->size.width && size.rows == op->size.height)
        size.planes = clamp(most / (size.rows * row), size.planes, op->channels);
    return size;
}

static int64_t axis_addends(const window_axis *axis) {
    int64_t taps = divide_up((axis->count - 1) * axis->stride + 1, axis->dilation);
    int64_t positions = divide_up((axis->kernel - 1) * axis->dilation + 1, axis->stride);
    return smaller(smaller(axis->kernel, taps), smaller(axis->count, positions));
}

static void plan_boxes(col2im *op, plan *job) {
    const patches *matrix = &op->matrix;
    bool rows = op->layout == LAYOUT_ROWS;
    op->cols_count = td_tensor_count(&op->cols);
    op->channel_step = rows ? matrix->taps : matrix->taps * matrix->windows;
    op->grid_step = rows ? op->channels * matrix->taps : matrix->windows;
    op->most_addends = axis_addends(&matrix->grids.down) * axis_addends(&matrix->grids.across);
    window_fit(&op->shape, op->size, false, &op->windows, NULL);
    op->transposed = rows && op->shape.kernel.width < smaller(LANES, 5) &&
                     matrix->windows >= LANES && matrix->taps <= BLOCK_GRIDS &&
                     op->grid_step >= LANES;
    op->spacing = (op->transposed ? op->windows : matrix->grids).across.stride;
    op->box = choose_box(op, job->streamed);
    op->boxes =
        (extent){divide_up(op->channels, op->box.planes), divide_up(op->size.height, op->box.rows),
                 divide_up(op->size.width, op->box.columns)};
    int64_t images = td_axes_count(&op->cols, 0, op->cols.rank - 2);
    int64_t cells = op->box.planes * op->box.rows * op->box.columns;
    plan_phase(job, col2im_boxes, images * op->boxes.planes * op->boxes.rows * op->boxes.columns,
               100 + (double)(cells * (op->most_addends + 2)) * 0.04 * ELEMENT_BYTES);
    job->groups.items = 1;
    job->groups.start = box_start;
}

static bool plan_col2im(void *state, plan *job, td_error *error) {
    col2im *op = state;
    if (!patches_fit(&op->shape, op->size, (patch_layout)op->layout, &op->matrix, error))
        return false;
    pair given = plane_size(&op->cols);
    bool rows = op->layout == LAYOUT_ROWS;
    int64_t windows = rows ? given.height : given.width, patch = rows ? given.width : given.height;
    if (windows != op->matrix.windows || patch % op->matrix.taps != 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "cols: expected %" PRId64
                       " %s, one for each window, of a multiple of %" PRId64
                       " cells; got the shape %s",
                       op->matrix.windows, patch_layout_names[op->layout], op->matrix.taps,
                       td_shape_phrase(&op->cols).string);
    op->channels = patch / op->matrix.taps;
    integers axes = {3, {op->channels, op->size.height, op->size.width}};
    if (!plan_shape(job, &op->cols, op->cols.rank - 2, axes, error))
        return false;
    if (td_tensor_count(&job->output) > 0)
        plan_boxes(op, job);
    return true;
}

DEFINE_OPERATOR(col2im, col2im, col2im_args, plan_col2im,
                "The gradient of im2col: every patch added back onto the cells under its window.");
