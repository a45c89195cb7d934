/* A window's rows are reduced into a padded row in scratch, and that row with shifted copies of
 * itself. Neighbouring columns fill the lanes in both, so no table or transposition is needed. */
#include "kernels/pool/tiles.h"
#include "kernels/pool/window_vector.h"
#include "kernels/separable/passes.h"
#include "kernels/simd/runs.h"

enum {
    UNROLLED = 4,
    MAX_COLUMNS = 2048,
    MAX_SPAN = 2 * MAX_COLUMNS + SLIDING_REACH + 2 * LANES,
    /* A row is read back only after some others, when its stores have reached the cache. */
    ROWS_AT_ONCE = 4,
    PREFETCH_ELEMENTS = 2048 / ELEMENT_BYTES,
};

/* Windows `stride` apart, each of `count` taps that are `tap_stride` apart. */
typedef struct {
    const element *first;
    int64_t stride, tap_stride, count;
} window_run;

/* Reduces `width` vectors of windows from `column` on, none of which starts after `last`. */
ALWAYS_INLINE void reduce_vectors(bool sum, window_run from, int64_t column, int width,
                                  int64_t last, element *to) {
    vec totals[UNROLLED];
    int64_t at[UNROLLED];
    UNROLL
    for (int64_t i = 0; i < width; i++) {
        at[i] = width == UNROLLED ? column + i * LANES : smaller(column + i * LANES, last);
        totals[i] = load_tap(from.first + at[i] * from.stride, from.stride, 0);
    }
    for (int64_t offset = from.tap_stride; offset < from.count * from.tap_stride;
         offset += from.tap_stride) {
        if (offset <= 0) /* which spares load_tap a test */
            __builtin_unreachable();
        UNROLL
        for (int i = 0; i < width; i++)
            totals[i] = sum_or_max(sum, totals[i],
                                   load_tap(from.first + at[i] * from.stride, from.stride, offset));
    }
    UNROLL
    for (int i = 0; i < width; i++)
        vec_store(to + at[i], windows_in_order(totals[i], from.stride));
}

/* Reads and writes at least a vector of windows. `ahead` is worth prefetching, at the same pace. */
ALWAYS_INLINE void reduce_run(bool sum, window_run from, int64_t count, element *to,
                              const element *ahead) {
    int64_t column = 0, last = larger(count - LANES, 0);
    for (; column + (int64_t)UNROLLED * LANES <= count; column += (int64_t)UNROLLED * LANES) {
        prefetch_bytes(ahead + column, UNROLLED * VECTOR_BYTES);
        reduce_vectors(sum, from, column, UNROLLED, last, to);
    }
    for (; column < count; column += 2L * LANES) {
        prefetch_bytes(ahead + column, 2 * VECTOR_BYTES);
        reduce_vectors(sum, from, column, 2, last, to);
    }
}

/* Some columns of a tile. */
typedef struct {
    window_axis down, across;
    range interior; /* the rows of windows that hold no padding, which spares them two divisions */
    input_planes x;
    int64_t columns;
    int64_t start; /* the column under the first tap, and so under a scratch row's first element */
    range inside;  /* the columns of the input under any tap */
} column_block;

ALWAYS_INLINE void reduce_down(bool sum, const column_block *own, int64_t plane, int64_t row,
                               element *to) {
    int64_t width = own->across.size, count = length_of(own->inside);
    range rows = {0, own->down.kernel};
    if (row < own->interior.first || row >= own->interior.last)
        rows = window_taps(&own->down, row);
    int64_t top = plane * own->down.size + window_index(&own->down, row, rows.first);
    int64_t index = top * width + own->inside.first;
    window_run from = {own->x.data + index, 1, smaller(own->down.dilation, own->down.size) * width,
                       length_of(rows)};
    to += own->inside.first - own->start;
    if (count >= LANES) {
        int64_t ahead = own->down.size > 1 ? larger(width, PREFETCH_ELEMENTS) : PREFETCH_ELEMENTS;
        reduce_run(sum, from, count, to, from.first + (from.count - 1) * from.tap_stride + ahead);
        return;
    }
    element spare[LANES];
    vec total = vec_load(readable_row(own->x, index, LANES, spare));
    for (int64_t tap = 1; tap < from.count; tap++)
        total = sum_or_max(sum, total,
                           vec_load(readable_row(own->x, index += from.tap_stride, LANES, spare)));
    vec_store(to, vec_select(mask_first(count), total, vec_splat(padding_in(sum))));
}

ALWAYS_INLINE void reduce_across(bool sum, const column_block *own, const element *row,
                                 element *y) {
    element few[LANES], *to = own->columns < LANES ? few : y;
    int64_t dilation = own->across.dilation, kernel = own->across.kernel;
    const element *ahead = y + PREFETCH_ELEMENTS;
    if (own->across.stride == 1)
        reduce_run(sum, (window_run){row, 1, dilation, kernel}, own->columns, to, ahead);
    else
        reduce_run(sum, (window_run){row, 2, dilation, kernel}, own->columns, to, ahead);
    if (to == few)
        copy_few(y, few, own->columns);
}

ALWAYS_INLINE void pool_columns(bool sum, const struct tile *tile, column_block own, element *y) {
    element(*rows)[MAX_SPAN] = tile->scratch;
    int64_t plane = 0, row = tile->row;
    for (int64_t left = tile->planes * tile->rows; left > 0; left -= ROWS_AT_ONCE) {
        int64_t count = smaller(left, ROWS_AT_ONCE);
        for (int64_t i = 0; i < count; i++) {
            reduce_down(sum, &own, plane, row, rows[i]);
            if (++row == tile->row + tile->rows) {
                row = tile->row;
                plane++;
            }
        }
        for (int64_t i = 0; i < count; i++, y += tile->columns)
            reduce_across(sum, &own, rows[i], y);
    }
}

void sliding_pooling_tile(const void *state, const struct tile *tile) {
    const struct separable *filter = state;
    element(*rows)[MAX_SPAN] = tile->scratch;
    bool mean = is_mean(filter);
    column_block own = {filter->down.pooling.window, filter->across.pooling.window};
    own.interior = window_interior(&own.down);
    own.x = (input_planes){tile->sources[0], tile->planes * own.down.size * own.across.size};
    for (int64_t done = 0; done < tile->columns; done += MAX_COLUMNS) {
        own.columns = smaller(MAX_COLUMNS, tile->columns - done);
        own.start = window_index(&own.across, tile->column + done, 0);
        int64_t end =
            own.start + larger(own.columns, LANES) * own.across.stride + window_reach(&own.across);
        own.inside = (range){larger(own.start, 0), smaller(end, own.across.size)};
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
            fill_run(rows[i], padding_in(mean), own.inside.first - own.start);
            fill_run(rows[i] + (own.inside.last - own.start), padding_in(mean),
                     end - own.inside.last);
        }
        if (mean)
            pool_columns(true, tile, own, (element *)tile->output + done);
        else
            pool_columns(false, tile, own, (element *)tile->output + done);
    }
    if (mean)
        divide_sums(filter, tile);
}
