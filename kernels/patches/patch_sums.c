#include "kernels/patches/patch_sums.h"

#include "kernels/movement/transpose.h"
#include "kernels/simd/runs.h"

/* Where an element has more addends than this, its sum moves to a double after so many grids. */
enum { BLOCK_GRIDS = 256 };

/* Moves `tap` on to the first that is inside at any position, and gives those positions. */
static inline bool find_tap(const window_axis *axis, int64_t *tap, range *positions) {
    while (*tap < axis->kernel) {
        *positions = window_positions(axis, *tap);
        if (positions->first < positions->last)
            return true;
        if (positions->first == 0)
            return false;
        *tap += divide_up(-window_index(axis, positions->first - 1, *tap), axis->dilation);
    }
    return false;
}

/* The part of the input that is wanted. */
static window window_within(const window *whole, const struct image_part *at) {
    return (window){axis_within(whole->down, at->row, at->size.rows),
                    axis_within(whole->across, at->column, at->size.columns)};
}

/* The part's first channel in its image's matrix. */
static const element *cols_of(const struct patch_sums *op, const struct image_part *at) {
    int64_t matrix = op->channels * op->matrix.taps * op->matrix.windows;
    return at->cols + at->image * matrix + at->channel * op->channel_stride;
}

/* Where the elements of a grid go, from those in `first` on. */
static inline block_target grid_target(const accumulator *sums, const window *grids, pair grid,
                                       pair first) {
    int64_t place = accumulator_offset(sums, window_index(&grids->down, first.height, grid.height),
                                       window_index(&grids->across, first.width, grid.width));
    return (block_target){sums->data + place, sums->plane_stride,
                          smaller(grids->down.stride, sums->size.rows) * sums->row_stride};
}

static void move_to_totals(const accumulator *sums, double *totals) {
    for (int64_t i = 0; i < sums->count; i++) {
        totals[i] += sums->data[i];
        sums->data[i] = 0;
    }
}

/* `totals` is NULL if the sums are short. */
static void add_grids(const struct patch_sums *op, const struct image_part *at,
                      const accumulator *sums, double *totals) {
    window grids = window_within(&op->matrix.grids, at);
    const element *cols = cols_of(op, at);
    int64_t before = cols - at->cols, width = grids.across.count;
    int64_t reach = (at->size.planes - 1) * op->channel_stride + grids.down.count * width + LANES;
    int64_t block = 0;
    range rows, columns;
    int64_t kernel = grids.across.kernel;
    grids.down.kernel = divide_up(at->grids.last, kernel);
    for (int64_t i = at->grids.first / kernel; find_tap(&grids.down, &i, &rows); i++) {
        grids.across.kernel = smaller(kernel, at->grids.last - i * kernel);
        for (int64_t j = larger(at->grids.first - i * kernel, 0);
             find_tap(&grids.across, &j, &columns); j++) {
            int64_t grid = i * kernel + j, start = grid * op->grid_stride;
            if (totals && grid / BLOCK_GRIDS != block) {
                move_to_totals(sums, totals);
                block = grid / BLOCK_GRIDS;
            }
            block_target to =
                grid_target(sums, &grids, (pair){i, j}, (pair){rows.first, columns.first});
            int64_t first = start + rows.first * width + columns.first;
            block_source from = {cols + first, op->channel_stride, width, 1};
            extent size = {at->size.planes, length_of(rows), length_of(columns)};
            accumulator_add(&to, &from, &size,
                            before + first >= LANES && before + start + reach <= op->count);
        }
    }
}

static void add_grids_in_blocks(const struct patch_sums *op, const struct image_part *at,
                                const accumulator *sums) {
    double *totals = (void *)(sums->data + sums->count);
    memset(totals, 0, (size_t)sums->count * sizeof *totals);
    add_grids(op, at, sums, totals);
    for (int64_t i = 0; i < sums->count; i++)
        sums->data[i] = (element)(totals[i] + sums->data[i]);
}

/* In the layout `rows`, narrow grids are first transposed into those of `columns`, some windows and
 * channels at a time. Taking the taps backwards then keeps the order of the matrix. */
enum { BLOCK_WINDOWS = 80, BLOCK_ENTRIES = 288 / ELEMENT_BYTES };

typedef struct {
    range rows, columns;       /* of windows: whole rows, or part of one */
    int64_t channel, channels; /* in the part */
    element *data;             /* BLOCK_WINDOWS for each entry of a patch */
} transposed_patches;

static void add_block(const window *windows, const transposed_patches *block,
                      const accumulator *sums) {
    pair kernel = {windows->down.kernel, windows->across.kernel};
    int64_t width = length_of(block->columns);
    for (int64_t i = kernel.height - 1; i >= 0; i--) {
        range rows = overlap_of(window_positions(&windows->down, i), block->rows);
        for (int64_t j = kernel.width - 1; j >= 0 && length_of(rows) > 0; j--) {
            range columns = overlap_of(window_positions(&windows->across, j), block->columns);
            if (length_of(columns) == 0)
                continue;
            block_target to =
                grid_target(sums, windows, (pair){i, j}, (pair){rows.first, columns.first});
            to.data += block->channel * to.plane_stride;
            const element *x = block->data + (i * kernel.width + j) * BLOCK_WINDOWS +
                               (rows.first - block->rows.first) * width + columns.first -
                               block->columns.first;
            block_source from = {x, kernel.height * kernel.width * BLOCK_WINDOWS, width, 1};
            accumulator_add(&to, &from,
                            &(extent){block->channels, length_of(rows), length_of(columns)}, true);
        }
    }
}

static void transpose_block(const transposed_patches *block, const element *from, int64_t patch,
                            int64_t entries) {
    enum { AT_ONCE = 16 };
    int64_t windows = length_of(block->rows) * length_of(block->columns);
    for (int64_t done = 0; done < windows; done += AT_ONCE) {
        int64_t count = smaller(windows - done, AT_ONCE);
        /* The processor does not prefetch rows so far apart. */
        for (int64_t next = done + AT_ONCE; entries < patch && next < done + AT_ONCE + AT_ONCE;
             next++)
            prefetch_bytes(from + next * patch, (int)entries * ELEMENT_BYTES);
        transpose(&(transposition){block->data + done, from + done * patch, BLOCK_WINDOWS, patch,
                                   entries, count});
    }
}

static void add_windows(const struct patch_sums *op, const struct image_part *at,
                        const window *windows, transposed_patches block, const accumulator *sums) {
    int64_t taps = op->matrix.taps, patch = op->grid_stride, most = larger(BLOCK_ENTRIES / taps, 1);
    int64_t first = block.rows.first * windows->across.count + block.columns.first;
    const element *cols = cols_of(op, at) + first * patch;
    for (block.channel = 0; block.channel < at->size.planes; block.channel += most) {
        block.channels = smaller(most, at->size.planes - block.channel);
        transpose_block(&block, cols + block.channel * taps, patch, block.channels * taps);
        add_block(windows, &block, sums);
    }
}

static void add_transposed(const struct patch_sums *op, const struct image_part *at,
                           const accumulator *sums) {
    window windows = window_within(&op->matrix.sliding, at);
    range rows = windows_spanning(&windows.down, (range){0, at->size.rows});
    range columns = windows_spanning(&windows.across, (range){0, at->size.columns});
    int64_t across = windows.across.count, height = larger(BLOCK_WINDOWS / across, 1);
    if (height > 1)
        columns = (range){0, across};
    transposed_patches block = {.data = sums->data + sums->count + LANES};
    for (int64_t row = rows.first; row < rows.last; row += height) {
        block.rows = (range){row, smaller(row + height, rows.last)};
        for (int64_t column = columns.first; column < columns.last; column += BLOCK_WINDOWS) {
            block.columns = (range){column, smaller(column + BLOCK_WINDOWS, columns.last)};
            add_windows(op, at, &windows, block, sums);
        }
    }
}

void sum_patches(const struct patch_sums *op, const struct image_part *at, block_target to,
                 void *scratch) {
    accumulator sums = accumulator_for(at->size, op->spacing, scratch);
    memset(sums.data, 0, (size_t)sums.count * ELEMENT_BYTES);
    if (op->transposed)
        add_transposed(op, at, &sums);
    else if (op->max_addends > BLOCK_GRIDS)
        add_grids_in_blocks(op, at, &sums);
    else
        add_grids(op, at, &sums, NULL);
    accumulator_write(sums, to);
}

static int64_t max_addends(const window_axis *axis) {
    return smaller(window_overlap(axis), axis->kernel);
}

/* Windows that reach far would be transposed again for each of many parts. */
static bool pays_to_transpose(const struct patches *matrix) {
    enum { WIDEST_KERNEL = 4, LONGEST_REACH = 32 };
    const window *sliding = &matrix->sliding;
    return matrix->layout == LAYOUT_ROWS && matrix->windows >= LANES &&
           sliding->across.kernel < LANES && sliding->across.kernel <= WIDEST_KERNEL &&
           window_reach(&sliding->down) <= LONGEST_REACH &&
           window_reach(&sliding->across) <= LONGEST_REACH;
}

void prepare_patch_sums(struct patch_sums *op) {
    enum { MANY_ADDENDS = 4096, GRID_NS = 25 };
    const struct patches *matrix = &op->matrix;
    bool rows = matrix->layout == LAYOUT_ROWS;
    op->count = td_tensor_count(&op->cols);
    op->channel_stride = rows ? matrix->taps : matrix->taps * matrix->windows;
    op->grid_stride = rows ? op->channels * matrix->taps : matrix->windows;
    op->max_addends = max_addends(&matrix->sliding.down) * max_addends(&matrix->sliding.across);
    op->transposed = pays_to_transpose(matrix);
    const window_axis *across = op->transposed ? &matrix->sliding.across : &matrix->grids.across;
    op->spacing = across->stride;
    op->addend_ns = (op->transposed ? 0.06 : 0.025) * ELEMENT_BYTES + 2.0 / (double)across->count;
    /* With many addends, an item is narrow. If it is narrower than a few of a grid's strides, each
     * addend costs a grid and a cache miss. */
    if (op->max_addends > 1 && capped_product(op->max_addends, op->spacing) > MANY_ADDENDS)
        op->addend_ns += GRID_NS;
    op->element_ns = (double)op->max_addends * op->addend_ns + 0.06 * ELEMENT_BYTES;
}
