/* The planes of the tiles are the grids of patches.h. */
#include "kernels/geometry/patches.h"
#include "kernels/loops/blocks.h"
#include "kernels/operator.h"

typedef struct {
    td_tensor x;
    window_args shape;
    int layout;
    patches matrix;
    int64_t channels;
    int64_t most_staged; /* neighbouring windows that fit in scratch; 0 if staging does not pay */
} im2col;

static const arg_spec im2col_args[] = {
    PLANES_ARG(im2col, x, "images, as [..., channels, height, width]"),
    KERNEL_ARG(im2col),
    STRIDE_ARG(im2col),
    PADS_ARG(im2col),
    DILATION_ARG(im2col),
    LAYOUT_ARG(im2col),
};

static const element *channel_at(const im2col *op, int64_t channel) {
    const window *grids = &op->matrix.grids;
    return (const element *)op->x.data + channel * grids->down.size * grids->across.size;
}

/* Fills part of a grid, for some channels from x on. `start` is the place in a channel of that
 * part's first cell, which may be padding. */
static void gather(const window *grids, const element *x, pair start, block_target to,
                   extent size) {
    const window_axis *down = &grids->down, *across = &grids->across;
    range rows = steps_inside(start.height, down->stride, size.rows, down->size);
    range columns = steps_inside(start.width, across->stride, size.columns, across->size);
    extent inside = {size.planes, rows.last - rows.first, columns.last - columns.first};
    if (inside.rows <= 0 || inside.columns <= 0) {
        clear_block(to, size);
        return;
    }
    x += (start.height + rows.first * down->stride) * across->size + start.width +
         columns.first * across->stride;
    block_source from = {x, down->size * across->size,
                         inside.rows > 1 ? down->stride * across->size : 0, across->stride};
    /* Rows that lie as they do in the input are one run, with stray cells that are cleared next. */
    extent copied = inside;
    if (from.column_step == 1 && from.row_step == size.columns && to.row_step == size.columns)
        copied = (extent){size.planes, 1, (inside.rows - 1) * size.columns + inside.columns};
    copy_block(target_at(to, rows.first, columns.first), from, copied);

    clear_block(to, (extent){size.planes, rows.first, size.columns});
    clear_block(target_at(to, rows.last, 0),
                (extent){size.planes, size.rows - rows.last, size.columns});
    clear_block(target_at(to, rows.first, 0), (extent){size.planes, inside.rows, columns.first});
    clear_block(target_at(to, rows.first, columns.last),
                (extent){size.planes, inside.rows, size.columns - columns.last});
}

static pair start_of(const window *grids, int64_t grid, int64_t row, int64_t column) {
    return (pair){window_cell(&grids->down, row, grid / grids->across.kernel),
                  window_cell(&grids->across, column, grid % grids->across.kernel)};
}

/* Each tap is gathered for all the channels of a band at once. */
static void columns_tile(const void *state, const tile *part) {
    const im2col *op = state;
    const window *grids = &op->matrix.grids;
    int64_t taps = op->matrix.taps;
    for (band at = {0}; next_band(part, 2 * (int64_t)BAND_CELLS, &at);) {
        for (int64_t i = 0; i < smaller(at.size.planes, taps); i++) {
            int64_t plane = part->plane + at.plane + i;
            block_target to = {at.output.cells + i * at.output.plane_step,
                               taps * at.output.plane_step, at.output.row_step};
            gather(grids, channel_at(op, plane / taps),
                   start_of(grids, plane % taps, at.row, at.column), to,
                   (extent){divide_up(at.size.planes - i, taps), at.size.rows, at.size.columns});
        }
    }
}

/* The rows under some neighbouring windows, with their padding: a line for each channel and kernel
 * row. A line is sorted by column modulo the dilation, so that a window's taps touch. */
typedef struct {
    element *cells;
    int64_t lines, line_step, strand_step;
} stage;

static stage stage_for(const im2col *op, int64_t windows) {
    const window_axis *across = &op->matrix.grids.across;
    int64_t strand = (windows - 1) * across->dilation / across->stride + across->count;
    return (stage){NULL, op->channels * op->shape.kernel.height,
                   capped_product(strand, across->stride), strand};
}

/* Each move runs over into cells that the next one writes. */
ALWAYS_INLINE void copy_lines(element *to, const element *from, const stage *staged, int64_t taps,
                              size_t move_bytes) {
    int64_t lines = staged->lines, step = staged->line_step;
    _Pragma("GCC unroll 4") for (int64_t line = 0; line < lines; line++)
        memcpy(to + line * taps, from + line * step, move_bytes);
}

/* There are LANES cells of room after both. */
static void copy_patch(element *to, const element *from, const stage *staged, int64_t taps) {
    if (taps <= 16 / ELEMENT_BYTES) {
        copy_lines(to, from, staged, taps, 16);
    } else if (taps <= LANES) {
        copy_lines(to, from, staged, taps, VECTOR_BYTES);
    } else {
        copy_block((block_target){to, 0, taps}, (block_source){from, 0, staged->line_step, 1},
                   (extent){1, staged->lines, taps});
    }
}

static void write_staged(const im2col *op, const element *x, pair start, int64_t windows,
                         element *to, const tile *part) {
    const window *grids = &op->matrix.grids;
    int64_t stride = grids->across.dilation, dilation = grids->across.stride;
    pair kernel = op->shape.kernel;
    stage staged = stage_for(op, windows);
    staged.cells = part->scratch;
    block_target lines = {staged.cells, kernel.height * staged.line_step, staged.line_step};
    for (int64_t strand = 0; strand < dilation; strand++)
        gather(grids, x, (pair){start.height, start.width + strand},
               target_at(lines, 0, strand * staged.strand_step),
               (extent){op->channels, kernel.height, staged.strand_step});

    int64_t patch = staged.lines * kernel.width, room = (element *)part->output + part->count - to;
    for (int64_t i = 0; i < windows; i++) {
        int64_t column = i * stride;
        if (dilation > 1)
            column = column % dilation * staged.strand_step + column / dilation;
        if ((i + 1) * patch + LANES <= room)
            copy_patch(to + i * patch, staged.cells + column, &staged, kernel.width);
        else
            copy_block((block_target){to + i * patch, 0, kernel.width},
                       (block_source){staged.cells + column, 0, staged.line_step, 1},
                       (extent){1, staged.lines, kernel.width});
    }
}

static void rows_tile(const void *state, const tile *part) {
    const im2col *op = state;
    const window *grids = &op->matrix.grids;
    int64_t channels = op->channels, cells = part->rows * part->columns;
    for (int64_t done = 0, planes; done < part->planes; done += planes) {
        int64_t patch = (part->plane + done) / channels, channel = (part->plane + done) % channels;
        int64_t image = patch / op->matrix.windows, grid = patch % op->matrix.windows;
        const element *x = channel_at(op, image * channels + channel);
        pair start = start_of(grids, grid, part->row, part->column);
        element *to = (element *)part->output + done * cells;
        int64_t in_row = grids->across.kernel - grid % grids->across.kernel;
        int64_t windows =
            smaller(smaller((part->planes - done) / channels, in_row), op->most_staged);
        if (channel == 0 && windows > 1) {
            planes = windows * channels;
            write_staged(op, x, start, windows, to, part);
        } else {
            planes = smaller(channels - channel, part->planes - done);
            gather(grids, x, start, (block_target){to, cells, part->columns},
                   (extent){planes, part->rows, part->columns});
        }
    }
}

static int64_t most_staged(const im2col *op) {
    enum { STAGE_CELLS = (256 << 10) / ELEMENT_BYTES, MOST_WASTE = 4 };
    for (int64_t windows = smaller(op->matrix.grids.across.kernel, 256); windows > 1;
         windows /= 2) {
        stage staged = stage_for(op, windows);
        if (capped_product(staged.lines, staged.line_step) <= STAGE_CELLS)
            return staged.line_step <= MOST_WASTE * windows * op->shape.kernel.width ? windows : 0;
    }
    return 0;
}

static bool plan_im2col(void *state, plan *job, td_error *error) {
    im2col *op = state;
    if (!patches_fit(&op->shape, plane_size(&op->x), (patch_layout)op->layout, &op->matrix, error))
        return false;
    int leading = op->x.rank > 2 ? op->x.rank - 3 : 0;
    op->channels = op->x.rank > 2 ? op->x.shape[leading] : 1;
    int64_t windows = op->matrix.windows, patch = capped_product(op->channels, op->matrix.taps);
    bool rows = op->layout == LAYOUT_ROWS;
    integers axes = {2, {rows ? windows : patch, rows ? patch : windows}};
    if (!plan_shape(job, &op->x, leading, axes, error))
        return false;
    if (td_tensor_count(&job->output) == 0)
        return true;
    op->most_staged = rows ? most_staged(op) : 0;
    pair grid = window_counts(&op->matrix.grids);
    double cell_ns = 0.04 * ELEMENT_BYTES + (rows ? 0.4 : 2.0) / (double)grid.width;
    plan_tiles(job, (tiling){rows ? rows_tile : columns_tile, cell_ns, .rows = grid.height,
                             .columns = grid.width});
    return true;
}

DEFINE_OPERATOR(im2col, im2col, im2col_args, plan_im2col,
                "The cells under every window, as a matrix of patches: each is ordered by channel, "
                "kernel row and kernel column.");
