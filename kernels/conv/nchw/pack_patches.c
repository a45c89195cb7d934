#include "kernels/conv/nchw/pack_patches.h"

#include "kernels/simd/arithmetic.h"
#include "kernels/simd/shuffle.h"

#include <stdlib.h>

/* Coordinates below this fit a lane, even when two are added. */
enum { NEAR = 1 << 28 };

/* Where each row of the im2col matrix reads, seen from a window's first tap. */
typedef struct {
    int64_t count;
    int64_t planes[KC], rows[KC], columns[KC];
    /* Only if `is_near`: the three as one offset, and the last two as lanes hold them. */
    bool is_near;
    int64_t offsets[KC], max_offset;
    lane_integer lane_rows[KC], lane_columns[KC];
} offset_table;

/* Positions in one row, which fill some lanes. Their place is that of the first one's first tap. */
typedef struct {
    int64_t image_start, row, column;
    range lanes;
} segment;

/* Up to a vector of consecutive positions, which may run on through several rows and images. */
typedef struct {
    int64_t count;
    segment segments[LANES];
} position_vector;

/* How to read those as whole vectors, one for each segment. Offsets are those of the first tap. */
typedef struct {
    mask rows, columns;    /* of each lane. A spare one lies in the padding. */
    mask lanes[LANES];     /* of each segment */
    int64_t starts[LANES]; /* where a load begins that puts a segment in its lanes */
    range readable;        /* the taps' offsets that keep all the loads within the tensor */
    bool is_interior;      /* no lane meets the padding */
} vector_loads;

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
        table->lane_rows[k] = (lane_integer)table->rows[k];
        table->lane_columns[k] = (lane_integer)table->columns[k];
    }
}

/* For a vector that would reach outside the tensor. */
static __attribute__((noinline)) void gather_row(element *to, const patch_source *source,
                                                 const offset_table *table,
                                                 const position_vector *positions, int64_t k) {
    const window_axis *across = &source->window.across;
    vec_store(to, vec_splat(0));
    for (const segment *at = positions->segments; at < positions->segments + positions->count;
         at++) {
        int64_t row = at->row + table->rows[k], column = at->column + table->columns[k];
        if (row < 0 || row >= source->window.down.size)
            continue;
        const element *from = source->data;
        from += at->image_start + table->planes[k] + row * across->size;
        for (int64_t i = at->lanes.first; i < at->lanes.last; i++, column += across->stride) {
            if (column >= 0 && column < across->size)
                to[i] = from[column];
        }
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

ALWAYS_INLINE mask lanes_inside(mask indices, int64_t size) {
    return (mask)((unsigned_vec)indices < (unsigned_vec)mask_splat((lane_integer)size));
}

ALWAYS_INLINE mask pixels_inside(const window *fitted, mask rows, mask columns) {
    return lanes_inside(rows, fitted->down.size) & lanes_inside(columns, fitted->across.size);
}

static void prepare_loads(vector_loads *loads, const patch_source *source,
                          const position_vector *positions) {
    const window *fitted = &source->window;
    int64_t stride = fitted->across.stride;
    mask rows = mask_splat(-NEAR), columns = {0};
    loads->readable = (range){INT64_MIN, INT64_MAX};
    for (int64_t i = 0; i < positions->count; i++) {
        const segment *at = &positions->segments[i];
        int64_t column = at->column - at->lanes.first * stride;
        int64_t start = loads->starts[i] = at->image_start + at->row * fitted->across.size + column;
        mask own = loads->lanes[i] = mask_first(at->lanes.last) & ~mask_first(at->lanes.first);
        rows = (own & (lane_integer)at->row) | (~own & rows);
        columns |= own & (lane_numbers() * (lane_integer)stride + (lane_integer)column);
        loads->readable.first = larger(loads->readable.first, -start);
        loads->readable.last =
            smaller(loads->readable.last, source->elements - LANES * stride + 1 - start);
    }
    loads->rows = rows;
    loads->columns = columns;
    mask last_taps = pixels_inside(fitted, rows + (lane_integer)(window_reach(&fitted->down) - 1),
                                   columns + (lane_integer)(window_reach(&fitted->across) - 1));
    loads->is_interior = !mask_any(~(pixels_inside(fitted, rows, columns) & last_taps));
}

/* Some rows of the packed block, for one vector of positions. */
typedef struct {
    element *to; /* in row 0 */
    int64_t row_stride;
    range k;
} packed_column;

/* Padding is read too, as whatever lies there in the tensor, and then masked. */
ALWAYS_INLINE void pack_segments(packed_column column, const patch_source *source,
                                 const offset_table *table, const vector_loads *restrict loads,
                                 int64_t segments, int64_t stride) {
    const window fitted = source->window;
    const element *data = source->data;
    element *restrict to = column.to + column.k.first * column.row_stride;
    for (int64_t k = column.k.first; k < column.k.last; k++, to += column.row_stride) {
        int64_t offset = table->offsets[k];
        vec pixels = load_every(data + (loads->starts[0] + offset), stride);
#pragma GCC unroll 2
        for (int64_t i = 1; i < segments; i++)
            pixels = vec_select(loads->lanes[i],
                                load_every(data + (loads->starts[i] + offset), stride), pixels);
        if (!loads->is_interior)
            pixels = (vec)((mask)pixels & pixels_inside(&fitted, loads->rows + table->lane_rows[k],
                                                        loads->columns + table->lane_columns[k]));
        vec_store(to, pixels);
    }
}

ALWAYS_INLINE void pack_strided(packed_column column, const patch_source *source,
                                const offset_table *table, const vector_loads *loads,
                                int64_t segments, int64_t stride) {
    if (segments == 1)
        pack_segments(column, source, table, loads, 1, stride);
    else if (segments == 2)
        pack_segments(column, source, table, loads, 2, stride);
    else if (LANES > 2 && segments == 3)
        pack_segments(column, source, table, loads, 3, stride);
    else
        pack_segments(column, source, table, loads, segments, stride);
}

/* The first row from `k` on whose loads would reach outside the tensor. */
static int64_t next_unreadable(const offset_table *table, range readable, int64_t k) {
    if (readable.first <= 0 && table->max_offset < readable.last)
        return table->count;
    while (k < table->count && table->offsets[k] >= readable.first &&
           table->offsets[k] < readable.last)
        k++;
    return k;
}

static void pack_vector(element *to, int64_t row_stride, const patch_source *source,
                        const offset_table *table, const position_vector *positions) {
    if (!table->is_near) {
        for (int64_t k = 0; k < table->count; k++)
            gather_row(to + k * row_stride, source, table, positions, k);
        return;
    }
    vector_loads loads;
    prepare_loads(&loads, source, positions);
    int64_t stride = source->window.across.stride;
    for (int64_t k = 0; k < table->count; k++) {
        packed_column column = {to, row_stride, {k, next_unreadable(table, loads.readable, k)}};
        if (stride == 1)
            pack_strided(column, source, table, &loads, positions->count, 1);
        else if (stride == 2)
            pack_strided(column, source, table, &loads, positions->count, 2);
        else
            pack_segments(column, source, table, &loads, positions->count, stride);
        k = column.k.last;
        if (k < table->count)
            gather_row(to + k * row_stride, source, table, positions, k);
    }
}

void pack_patches(element *to, const patch_source *source, range steps, range positions) {
    const window *fitted = &source->window;
    offset_table table;
    list_offsets(&table, source, steps);
    int64_t total = length_of(positions), width = fitted->across.count;
    int64_t image = positions.first / window_position_count(fitted);
    int64_t row = positions.first / width % fitted->down.count, column = positions.first % width;

    for (int64_t done = 0; done < total && table.count > 0; done += LANES) {
        position_vector next;
        next.count = 0;
        for (range lanes = {0}, all = {0, smaller(total - done, LANES)}; lanes.last < all.last;) {
            lanes = next_block(lanes, width - column, all);
            next.segments[next.count++] = (segment){
                source->start + image * source->image_stride, window_index(&fitted->down, row, 0),
                window_index(&fitted->across, column, 0), lanes};
            column += length_of(lanes);
            if (column == width) {
                column = 0;
                row = row + 1 == fitted->down.count ? 0 : row + 1;
                image += row == 0;
            }
        }
        pack_vector(to + done, odd_stride(total), source, &table, &next);
    }
}

double patches_ns(int64_t stride, double rows, int64_t columns) {
    const double table_ns = 2;
    double vector_ns =
        stride <= 2 ? 0.6 + 0.4 * (double)stride : 0.4 * VECTOR_BYTES / ELEMENT_BYTES;
    return rows * (double)divide_up(columns, LANES) * vector_ns + table_ns;
}
