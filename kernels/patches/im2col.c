/* The planes of the tiles are the grids of patches.h. */
#include "kernels/movement/blocks.h"
#include "kernels/operator.h"
#include "kernels/patches/patches.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

struct im2col {
    td_tensor x;
    window_args shape;
    int layout;
    struct patches matrix;
    int64_t channels;
    pair max_staged; /* the windows that fit in scratch; zeros if staging does not pay */
};

static const arg_spec im2col_args[] = {
    PLANES_ARG(struct im2col, x, "images, as [..., channels, height, width]"),
    KERNEL_ARG(struct im2col),
    STRIDE_ARG(struct im2col),
    PADS_ARG(struct im2col),
    DILATION_ARG(struct im2col),
    LAYOUT_ARG(struct im2col),
};

static const element *channel_at(const struct im2col *op, const struct tile *tile,
                                 int64_t channel) {
    const window *grids = &op->matrix.grids;
    return (const element *)tile->inputs[0] + channel * grids->down.size * grids->across.size;
}

/* Fills part of a grid, for some channels from x on. `start` is the place in a channel of that
 * part's first element, which may be padding. */
static void copy_grid(const window *grids, const element *x, pair start, block_target to,
                      extent size) {
    const window_axis *down = &grids->down, *across = &grids->across;
    range rows = indices_inside(start.height, down->stride, size.rows, down->size);
    range columns = indices_inside(start.width, across->stride, size.columns, across->size);
    extent inside = {size.planes, length_of(rows), length_of(columns)};
    if (inside.rows <= 0 || inside.columns <= 0) {
        clear_block(to, size);
        return;
    }
    x += (start.height + rows.first * down->stride) * across->size + start.width +
         columns.first * across->stride;
    block_source from = {x, down->size * across->size,
                         inside.rows > 1 ? down->stride * across->size : 0, across->stride};
    /* Rows that lie as they do in the input are one run, and what lands in the padding is cleared
     * next. */
    extent copied = inside;
    if (from.column_stride == 1 && from.row_stride == size.columns && to.row_stride == size.columns)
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
    return (pair){window_index(&grids->down, row, grid / grids->across.kernel),
                  window_index(&grids->across, column, grid % grids->across.kernel)};
}

/* Each tap is gathered for all the channels of a band at once. */
static void columns_tile(const void *state, const struct tile *tile) {
    const struct im2col *op = state;
    const window *grids = &op->matrix.grids;
    int64_t taps = op->matrix.taps;
    for (band at = {0}; next_band(tile, 2 * (int64_t)BAND_ELEMENTS, &at);) {
        for (int64_t i = 0; i < smaller(at.size.planes, taps); i++) {
            int64_t plane = tile->plane + at.plane + i;
            block_target to = {at.output.data + i * at.output.plane_stride,
                               taps * at.output.plane_stride, at.output.row_stride};
            copy_grid(grids, channel_at(op, tile, plane / taps),
                      start_of(grids, plane % taps, at.row, at.column), to,
                      (extent){divide_up(at.size.planes - i, taps), at.size.rows, at.size.columns});
        }
    }
}

/* Short rows of taps are better moved by transposing. For that, the input under some windows is
 * staged with its padding. Each row is split into subrows, by column modulo the stride, so that a
 * tap's elements in neighbouring windows are contiguous. */
typedef struct {
    int64_t rows, subrows, subrow_stride, row_stride, plane_stride;
} staging;

enum { STAGING_ELEMENTS = (256 << 10) / ELEMENT_BYTES, LONGEST_STAGED_PATCH = 1 << 15 };

static staging staging_for(const struct im2col *op, pair windows) {
    const window_axis *down = &op->matrix.grids.down, *across = &op->matrix.grids.across;
    int64_t reach = (across->count - 1) * across->stride;
    staging made = {(windows.height - 1) * down->dilation + (down->count - 1) * down->stride + 1,
                    smaller(across->dilation, reach + 1), windows.width + reach / across->dilation};
    made.row_stride = capped_product(made.subrows, made.subrow_stride);
    made.plane_stride = capped_product(made.rows, made.row_stride);
    /* Planes a whole number of cache ways apart would all compete for the same sets. */
    made.plane_stride += made.plane_stride % (512 / ELEMENT_BYTES) == 0 ? 64 / ELEMENT_BYTES : 0;
    return made;
}

/* Where each entry of the first window's patch is. */
static void list_entries(const struct im2col *op, const staging *staged, int32_t *entries) {
    const window_axis *down = &op->matrix.grids.down, *across = &op->matrix.grids.across;
    int64_t taps = op->matrix.taps;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t row = tap / across->count * down->stride;
        int64_t column = tap % across->count * across->stride;
        int64_t place = row * staged->row_stride +
                        column % across->dilation * staged->subrow_stride +
                        column / across->dilation;
        for (int64_t channel = 0; channel < op->channels; channel++)
            entries[channel * taps + tap] = (int32_t)(place + channel * staged->plane_stride);
    }
    for (int64_t i = op->channels * taps; i < LANES; i++)
        entries[i] = 0;
}

/* Writes the patches of `windows` neighbours, LANES at most. A patch shorter than a vector runs
 * over into the next, as far as the tile's `end` allows. */
ALWAYS_INLINE void transpose_patches(element *to, const element *from, const int32_t *entries,
                                     int64_t patch, int64_t windows, const element *end) {
    for (int64_t done = 0; done < patch; done += LANES) {
        int64_t first = clamp(patch - LANES, 0, done);
        vec square[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            square[i] = vec_load(from + entries[first + i]);
        /* The next LANES patches are one stream, though the order of the stores hides that. */
        prefetch_bytes(to + (patch + done) * LANES, LANES * VECTOR_BYTES);
        vec_transpose(square);
        if (patch < LANES && end - to < windows * patch + LANES) {
            vec copy[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                copy[i] = square[i];
            copy_block((block_target){to, 0, patch}, (block_source){(element *)copy, 0, LANES, 1},
                       (extent){1, windows, patch});
            return;
        }
        UNROLL
        for (int i = 0; i < LANES; i++) {
            if (i < windows)
                vec_store(to + i * patch + first, square[i]);
        }
    }
}

static void write_staged(const struct im2col *op, const element *x, pair start, pair windows,
                         element *to, const struct tile *tile) {
    window sorted = op->matrix.grids;
    sorted.down.stride = 1;
    sorted.across.stride = sorted.across.dilation;
    staging staged = staging_for(op, windows);
    int32_t *entries = tile->scratch;
    list_entries(op, &staged, entries);
    block_target buffer = {(void *)(entries + LONGEST_STAGED_PATCH), staged.plane_stride,
                           staged.row_stride};
    for (int64_t subrow = 0; subrow < staged.subrows; subrow++)
        copy_grid(&sorted, x, (pair){start.height, start.width + subrow},
                  target_at(buffer, 0, subrow * staged.subrow_stride),
                  (extent){op->channels, staged.rows, staged.subrow_stride});

    int64_t patch = op->channels * op->matrix.taps;
    for (int64_t row = 0; row < windows.height; row++) {
        const element *from = buffer.data + row * sorted.down.dilation * staged.row_stride;
        for (int64_t i = 0; i < windows.width; i += LANES)
            transpose_patches(to + (row * windows.width + i) * patch, from + i, entries, patch,
                              smaller(windows.width - i, LANES),
                              (element *)tile->output + tile->count);
    }
}

/* As many of the `count` windows from `grid` on as can be staged: whole rows, or part of one. */
static pair next_windows(const struct im2col *op, int64_t grid, int64_t count) {
    int64_t across = op->matrix.grids.across.kernel;
    count = smaller(count, op->matrix.windows - grid);
    int64_t width = smaller(smaller(count, across - grid % across), op->max_staged.width);
    return (pair){width == across ? smaller(count / across, op->max_staged.height) : 1, width};
}

static void rows_tile(const void *state, const struct tile *tile) {
    const struct im2col *op = state;
    const window *grids = &op->matrix.grids;
    int64_t channels = op->channels, area = tile->rows * tile->columns;
    for (int64_t done = 0, planes; done < tile->planes; done += planes) {
        int64_t patch = (tile->plane + done) / channels, channel = (tile->plane + done) % channels;
        int64_t image = patch / op->matrix.windows, grid = patch % op->matrix.windows;
        const element *x = channel_at(op, tile, image * channels + channel);
        pair start = start_of(grids, grid, tile->row, tile->column);
        element *to = (element *)tile->output + done * area;
        pair windows = next_windows(op, grid, (tile->planes - done) / channels);
        if (channel == 0 && windows.height * windows.width > 1) {
            planes = windows.height * windows.width * channels;
            write_staged(op, x, start, windows, to, tile);
        } else {
            planes = smaller(channels - channel, tile->planes - done);
            copy_grid(grids, x, start, (block_target){to, area, tile->columns},
                      (extent){planes, tile->rows, tile->columns});
        }
    }
}

static pair max_staged(const struct im2col *op) {
    enum { MAX_WASTE = 4 };
    const window *grids = &op->matrix.grids;
    const pair none = {0};
    int64_t patch = op->channels * op->matrix.taps;
    if (patch > LONGEST_STAGED_PATCH || grids->across.count >= 2 * (int64_t)LANES)
        return none;
    pair windows = {grids->down.kernel, grids->across.kernel};
    while (windows.width > 0) {
        int64_t elements = capped_product(op->channels, staging_for(op, windows).plane_stride);
        if (elements <= STAGING_ELEMENTS)
            return elements / MAX_WASTE <= patch * windows.height * windows.width ? windows : none;
        if (windows.height > 1)
            windows.height /= 2;
        else
            windows.width /= 2;
    }
    return none;
}

static void plan_grids(struct im2col *op, op_plan *plan) {
    bool rows = op->matrix.layout == LAYOUT_ROWS;
    op->max_staged = rows ? max_staged(op) : (pair){0};
    pair grid = window_counts(&op->matrix.grids);
    double element_ns = (op->matrix.grids.across.stride > 1 ? 0.2 : 0) + 0.05 * ELEMENT_BYTES;
    if (op->max_staged.width == 0)
        element_ns += (1 + 30.0 / (double)(op->channels * grid.height)) / (double)grid.width;
    plan_tiles(plan, (tiling){rows ? rows_tile : columns_tile, element_ns, .rows = grid.height,
                              .columns = grid.width});
}

static bool plan_im2col(void *state, op_plan *plan, td_error *error) {
    struct im2col *op = state;
    if (!patches_fit(&op->shape, plane_size(&op->x), (patch_layout)op->layout, &op->matrix, error))
        return false;
    int leading = op->x.rank > 2 ? op->x.rank - 3 : 0;
    op->channels = op->x.rank > 2 ? op->x.shape[leading] : 1;
    int64_t windows = op->matrix.windows, patch = capped_product(op->channels, op->matrix.taps);
    bool rows = op->layout == LAYOUT_ROWS;
    integers axes = {2, {rows ? windows : patch, rows ? patch : windows}};
    if (!plan_shape(plan, &op->x, leading, axes, error))
        return false;
    if (td_tensor_count(&plan->results[0]) > 0)
        plan_grids(op, plan);
    return true;
}

DEFINE_OPERATOR(
    im2col, struct im2col, im2col_args, plan_im2col,
    "The elements under every window, as a matrix of patches: each is ordered by channel, "
    "kernel row and kernel column.");
