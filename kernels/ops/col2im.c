/* An item is a box of the result: some channels, rows and columns. The grids of patches.h that
 * reach it are added up in scratch, in the order that they have in the matrix. */
#include "kernels/geometry/patches.h"
#include "kernels/loops/blocks.h"
#include "kernels/operator.h"
#include "kernels/simd/runs.h"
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

/* The sums of a box. Each row is sorted into strands, by column modulo the step between a grid's
 * cells, so that those touch. Every strand has room to add a whole vector at its last cell. */
typedef struct {
    element *cells;
    int64_t strands, strand_step, row_step, plane_step, count;
} canvas;

static canvas canvas_for(const col2im *op, extent size, void *scratch) {
    int64_t strands = smaller(op->matrix.grids.across.stride, size.columns);
    int64_t strand = round_up(divide_up(size.columns, strands) + LANES - 1, LANES);
    /* An odd count of vectors spreads the planes over the sets of the cache. */
    int64_t plane = (size.rows * strands * strand) | LANES;
    return (canvas){scratch, strands, strand, strands * strand, plane, size.planes * plane};
}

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

/* With `roomy`, a whole vector may be read at any cell of the source. */
ALWAYS_INLINE void add_rows(block_target to, block_source from, extent size, bool roomy) {
    int64_t whole = (size.columns - 1) / LANES * LANES, rest = size.columns - whole;
    mask wanted = mask_first(rest);
    for (int64_t plane = 0; plane < size.planes; plane++) {
        element *y = to.cells + plane * to.plane_step;
        const element *x = from.cells + plane * from.plane_step;
        for (int64_t row = 0; row < size.rows; row++) {
            element *sums = y + row * to.row_step;
            const element *addends = x + row * from.row_step;
            for (int64_t i = 0; i < whole; i += LANES)
                vec_store(sums + i, vec_load(sums + i) + vec_load(addends + i));
            vec last = roomy ? (vec)((mask)vec_load(addends + whole) & wanted)
                             : vec_load_first(addends + whole, rest);
            vec_store(sums + whole, vec_load(sums + whole) + last);
        }
    }
}

static void add_block(block_target to, block_source from, extent size, const element *end) {
    int64_t reach = (size.planes - 1) * from.plane_step + (size.rows - 1) * from.row_step;
    if (end - from.cells < reach + size.columns + LANES) {
        add_rows(to, from, size, false);
    } else if (size.columns > LANES) {
        add_rows(to, from, size, true);
    } else {
        if (size.planes > size.rows) {
            to = (block_target){to.cells, to.row_step, to.plane_step};
            from = (block_source){from.cells, from.row_step, from.plane_step, 1};
            size = (extent){size.rows, size.planes, size.columns};
        }
        add_rows(to, from, size, true);
    }
}

static void move_to_totals(const canvas *sums, double *totals) {
    for (int64_t i = 0; i < sums->count; i++) {
        totals[i] += sums->cells[i];
        sums->cells[i] = 0;
    }
}

/* `totals` is NULL if the sums are short. */
static void add_grids(const col2im *op, const box *at, const canvas *sums, double *totals) {
    window_axis down = axis_within(op->matrix.grids.down, at->row, at->size.rows);
    window_axis across = axis_within(op->matrix.grids.across, at->column, at->size.columns);
    const element *cols = op->cols.data, *end = cols + op->cols_count;
    cols += at->image * op->channels * op->matrix.taps * op->matrix.windows +
            at->channel * op->channel_step;
    int64_t block = 0;
    range rows, columns;
    for (int64_t i = 0; find_tap(&down, &i, &rows); i++) {
        element *first_row = sums->cells + window_cell(&down, rows.first, i) * sums->row_step;
        for (int64_t j = 0; find_tap(&across, &j, &columns); j++) {
            int64_t grid = i * across.kernel + j, column = window_cell(&across, columns.first, j);
            if (totals && grid / BLOCK_GRIDS != block) {
                move_to_totals(sums, totals);
                block = grid / BLOCK_GRIDS;
            }
            if (sums->strands > 1)
                column = column % sums->strands * sums->strand_step + column / sums->strands;
            const element *x = cols + grid * op->grid_step + rows.first * across.count;
            add_block(
                (block_target){first_row + column, sums->plane_step,
                               smaller(down.stride, down.size) * sums->row_step},
                (block_source){x + columns.first, op->channel_step, across.count, 1},
                (extent){at->size.planes, rows.last - rows.first, columns.last - columns.first},
                end);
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

/* Puts a row's columns back in order. */
ALWAYS_INLINE void merge_strands(element *y, const element *row, const canvas *sums,
                                 int64_t count) {
    int64_t i = 0;
    if (sums->strands == 1) {
        copy_run(y, row, count);
        return;
    }
    for (; sums->strands == 2 && 2 * (i + LANES) <= count; i += LANES) {
        vec evens = vec_load(row + i), odds = vec_load(row + sums->strand_step + i);
        vec_store(y + 2 * i, vec_zip_low(evens, odds));
        vec_store(y + 2 * i + LANES, vec_zip_high(evens, odds));
    }
    for (int64_t strand = 0; strand < sums->strands; strand++) {
        const element *x = row + strand * sums->strand_step + i;
        for (int64_t column = i * sums->strands + strand; column < count; column += sums->strands)
            y[column] = *x++;
    }
}

static void write_box(const col2im *op, extent size, canvas sums, element *y) {
    for (int64_t i = 0; i < sums.count; i += LANES)
        vec_store(sums.cells + i, vec_plain_nan(vec_load(sums.cells + i)));
    for (int64_t plane = 0; plane < size.planes; plane++) {
        for (int64_t row = 0; row < size.rows; row++)
            merge_strands(y + (plane * op->size.height + row) * op->size.width,
                          sums.cells + plane * sums.plane_step + row * sums.row_step, &sums,
                          size.columns);
    }
}

static void col2im_boxes(const void *state, const task *work) {
    const col2im *op = state;
    for (int64_t item = work->first; item < work->last; item++) {
        box at = box_at(op, item);
        canvas sums = canvas_for(op, at.size, work->scratch);
        memset(sums.cells, 0, (size_t)sums.count * ELEMENT_BYTES);
        if (op->most_addends > BLOCK_GRIDS)
            add_grids_in_blocks(op, &at, &sums);
        else
            add_grids(op, &at, &sums, NULL);
        write_box(op, at.size, sums, task_output(work, at.start));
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
    int64_t row = canvas_for(op, size, NULL).row_step;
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
