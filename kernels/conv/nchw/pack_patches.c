#include "kernels/conv/nchw/pack_patches.h"

#include "kernels/simd/shuffle.h"

#include <stdlib.h>

/* Coordinates below this fit a lane, even when two are added. */
enum { NEAR = 1 << 28 };

/* Where each row of the im2col matrix reads, seen from a window's first tap. */
typedef struct {
    int64_t count;
    int64_t planes[KC], rows[KC], columns[KC];
    /* Only if `is_near`: the three as one offset, and the columns as lanes hold them. */
    bool is_near;
    int64_t offsets[KC], max_offset;
    lane_integer lane_columns[KC];
} offset_table;

/* Positions in one row. Their place is that of the first one's first tap. */
typedef struct {
    int64_t image_start, row, column, count;
    element *to;
    int64_t row_stride;
} segment;

static bool is_near(const window_axis *axis) {
    return axis->size < NEAR && llabs(axis->before) < NEAR && window_reach(axis) < NEAR &&
           capped_product(axis->count + LANES, axis->stride) < NEAR;
}

/* Counts through K as a number of three digits: the channel, and the two axes of the kernel. */
static void locate_rows(offset_table *table, const patch_source *source, int64_t first) {
    const window *fitted = &source->window;
    int64_t height = fitted->down.kernel, width = fitted->across.kernel;
    bool flipped = source->flipped_channels > 0;
    int64_t middles = flipped ? width : height, lows = flipped ? source->flipped_channels : width;
    int64_t high = first / lows / middles, middle = first / lows % middles, low = first % lows;
    for (int64_t k = 0; k < table->count; k++) {
        table->planes[k] = (flipped ? low : high) * window_pixel_count(fitted);
        table->rows[k] = (flipped ? height - 1 - high : middle) * fitted->down.dilation;
        table->columns[k] = (flipped ? width - 1 - middle : low) * fitted->across.dilation;
        if (++low == lows) {
            low = 0;
            middle = middle + 1 == middles ? 0 : middle + 1;
            high += middle == 0;
        }
    }
}

static void list_offsets(offset_table *table, const patch_source *source, range steps) {
    const window *fitted = &source->window;
    table->count = length_of(steps);

    table->is_near = is_near(&fitted->down) && is_near(&fitted->across);
    table->max_offset = 0;
    locate_rows(table, source, steps.first);
    for (int64_t k = 0; table->is_near && k < table->count; k++) {
        table->offsets[k] =
            table->planes[k] + table->rows[k] * fitted->across.size + table->columns[k];
        table->max_offset = larger(table->max_offset, table->offsets[k]);

        table->lane_columns[k] = (lane_integer)table->columns[k];
    }
}

/* For a vector that would reach outside the tensor. */
static __attribute__((noinline)) void
gather_row(const patch_source *source, const offset_table *table, const segment *at, int64_t k) {
    const window_axis *across = &source->window.across;
    element *to = at->to + k * at->row_stride;
    int64_t row = at->row + table->rows[k], column = at->column + table->columns[k];
    vec_store(to, vec_splat(0));
    if (row < 0 || row >= source->window.down.size)
        return;
    const element *from = source->data;
    from += at->image_start + table->planes[k] + row * across->size;
    for (int64_t i = 0; i < smaller(at->count, LANES); i++, column += across->stride) {
        if (column >= 0 && column < across->size)
            to[i] = from[column];
    }
}

/* Reads within LANES * stride elements. */
ALWAYS_INLINE vec load_every(const element *from, int64_t stride) {
    if (__builtin_constant_p(stride) && stride == 1)
        return vec_load(from);
    if (__builtin_constant_p(stride) && stride == 2)
        return vec_evens(vec_load(from), vec_load(from + LANES));
    return vec_load_strided(from, stride);
}

/* Padding at the sides is read too, as whatever lies there in the tensor, and then masked. */
ALWAYS_INLINE void pack_masked(const patch_source *source, const offset_table *table,
                               const segment *at, int64_t stride) {
    const window *fitted = &source->window;
    const element *data = source->data;
    int64_t start = at->image_start + at->row * fitted->across.size + at->column;
    int64_t limit = source->elements - LANES * stride, row_stride = at->row_stride,
            count = table->count;

    mask columns = lane_numbers() * (lane_integer)stride + (lane_integer)at->column;
    lane_integer width = (lane_integer)fitted->across.size;
    element *to = at->to;
    for (int64_t k = 0; k < count; k++, to += row_stride) {
        int64_t offset = start + table->offsets[k], row = at->row + table->rows[k];
        if (row < 0 || row >= fitted->down.size) {
            vec_store(to, vec_splat(0));
            continue;
        }
        if (offset < 0 || offset > limit) {
            gather_row(source, table, at, k);
            continue;
        }
        mask column = columns + table->lane_columns[k];
        mask inside = (mask)(column < width) & (mask)(column >= 0);
        vec_store(to, (vec)((mask)load_every(data + offset, stride) & inside));
    }
}

/* Whether the first vector of positions meets no padding, and can be read whole. */
ALWAYS_INLINE bool is_interior(const patch_source *source, const offset_table *table,
                               const segment *at, int64_t stride) {
    const window_axis *down = &source->window.down, *across = &source->window.across;
    int64_t last = at->column + (smaller(at->count, LANES) - 1) * stride;
    int64_t start = at->image_start + at->row * across->size + at->column;
    return at->row >= 0 && at->row + window_reach(down) <= down->size && at->column >= 0 &&
           last + window_reach(across) <= across->size &&
           start + table->max_offset + LANES * stride <= source->elements;
}

ALWAYS_INLINE void pack_interior(const patch_source *source, const offset_table *table,
                                 const segment *at, int64_t stride) {
    const element *from = source->data;
    from += at->image_start + at->row * source->window.across.size + at->column;
    element *to = at->to;
    for (int64_t k = 0, count = table->count, row_stride = at->row_stride; k < count;
         k++, to += row_stride)
        vec_store(to, load_every(from + table->offsets[k], stride));
}

ALWAYS_INLINE void pack_strided(const patch_source *source, const offset_table *table, segment at,
                                int64_t stride) {
    for (; at.count > 0; at.count -= LANES, at.to += LANES, at.column += LANES * stride) {
        if (!table->is_near) {
            for (int64_t k = 0; k < table->count; k++)
                gather_row(source, table, &at, k);
        } else if (is_interior(source, table, &at, stride)) {
            pack_interior(source, table, &at, stride);
        } else {
            pack_masked(source, table, &at, stride);
        }
    }
}

static void pack_row(const patch_source *source, const offset_table *table, segment at) {
    int64_t stride = source->window.across.stride;
    if (stride == 1)
        pack_strided(source, table, at, 1);
    else if (stride == 2)
        pack_strided(source, table, at, 2);
    else
        pack_strided(source, table, at, stride);
}

/* Each segment writes whole vectors, and the next one overwrites what was too much. */
void pack_patches(element *to, const patch_source *source, range steps, range positions) {
    const window *fitted = &source->window;
    offset_table table;
    list_offsets(&table, source, steps);
    int64_t total = length_of(positions), row_stride = patch_stride(total),
            width = fitted->across.count;
    int64_t image = positions.first / window_position_count(fitted);
    int64_t row = positions.first / width % fitted->down.count, column = positions.first % width;

    for (int64_t done = 0; done < total && table.count > 0; column = 0) {
        segment at = {source->start + image * source->image_stride,
                      window_index(&fitted->down, row, 0),
                      window_index(&fitted->across, column, 0),
                      smaller(width - column, total - done),
                      to + done,
                      row_stride};
        pack_row(source, &table, at);
        done += at.count;
        row = row + 1 == fitted->down.count ? 0 : row + 1;
        image += row == 0;
    }
    for (int64_t k = 0; total % LANES != 0 && k < table.count; k++)
        vec_store(to + k * row_stride + total, vec_splat(0));
}

double patches_ns(int64_t stride, double rows, int64_t columns) {
    const double table_ns = 2;
    double vector_ns =
        stride <= 2 ? 0.6 + 0.4 * (double)stride : 0.4 * VECTOR_BYTES / ELEMENT_BYTES;
    return rows * (double)divide_up(columns, LANES) * vector_ns + table_ns;
}
