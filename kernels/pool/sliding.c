/* Any window that moves along a row by one or two cells. Its rows are blended into a padded row in
 * scratch, and that row with shifted copies of itself. Neighbouring columns fill the lanes in both,
 * so there is neither a table nor a transposition. */
#include "kernels/pool/pooling.h"

#include "kernels/pool/strip.h"
#include "kernels/simd/runs.h"

enum {
    STREAMS = 4,
    MOST_COLUMNS = 2048,
    MOST_SPAN = 2 * MOST_COLUMNS + SLIDING_REACH + 2 * LANES,
    /* A row is read back only after some others, when its stores have reached the cache. */
    ROWS_AT_ONCE = 4,
    LEAD_CELLS = 2048 / ELEMENT_BYTES,
};

typedef struct {
    element rows[ROWS_AT_ONCE][MOST_SPAN];
    element counted_columns[MOST_COLUMNS + LANES];
} sliding_scratch;

/* Windows `stride` apart, each of `count` taps that are `step` apart. */
typedef struct {
    const element *first;
    int64_t stride, step, count;
    /* For means: what each window's sum is divided by, in two factors. */
    const element *columns;
    element rows;
} comb;

/* Blends `width` vectors of windows from `column` on, none of which starts after `last`. */
ALWAYS_INLINE void blend_vectors(bool mean, comb from, int64_t column, int width, int64_t last,
                                 element *to) {
    vec totals[STREAMS];
    int64_t at[STREAMS];
    UNROLL
    for (int64_t i = 0; i < width; i++) {
        at[i] = width == STREAMS ? column + i * LANES : smaller(column + i * LANES, last);
        totals[i] = strip_tap(from.first + at[i] * from.stride, from.stride, 0);
    }
    for (int64_t offset = from.step; offset < from.count * from.step; offset += from.step) {
        if (offset <= 0) /* which spares strip_tap a test */
            __builtin_unreachable();
        UNROLL
        for (int i = 0; i < width; i++)
            totals[i] = sum_or_max(
                mean, totals[i], strip_tap(from.first + at[i] * from.stride, from.stride, offset));
    }
    UNROLL
    for (int i = 0; i < width; i++) {
        vec total = strip_in_order(totals[i], from.stride);
        if (mean && from.columns)
            total = mean_of(total, vec_load(from.columns + at[i]) * from.rows);
        vec_store(to + at[i], total);
    }
}

/* Reads and writes at least a vector of windows. `ahead` is worth prefetching, at the same pace. */
ALWAYS_INLINE void blend_run(bool mean, comb from, int64_t count, element *to,
                             const element *ahead) {
    int64_t column = 0, last = larger(count - LANES, 0);
    for (; column + (int64_t)STREAMS * LANES <= count; column += (int64_t)STREAMS * LANES) {
        prefetch_bytes(ahead + column, STREAMS * VECTOR_BYTES);
        blend_vectors(mean, from, column, STREAMS, last, to);
    }
    for (; column < count; column += 2L * LANES) {
        prefetch_bytes(ahead + column, 2 * VECTOR_BYTES);
        blend_vectors(mean, from, column, 2, last, to);
    }
}

/* Some columns of a tile. */
typedef struct {
    window_axis down, across;
    planes x;
    int64_t columns;
    int64_t start; /* the column under the first tap, and so under a scratch row's first cell */
    range inside;  /* the columns of the input under any tap */
} strip;

ALWAYS_INLINE void blend_down(bool mean, const strip *own, int64_t plane, int64_t row,
                              element *to) {
    int64_t width = own->across.size, count = length_of(own->inside);
    range rows = window_taps(&own->down, row);
    int64_t top = plane * own->down.size + window_index(&own->down, row, rows.first);
    int64_t index = top * width + own->inside.first;
    comb from = {own->x.cells + index, 1, smaller(own->down.dilation, own->down.size) * width,
                 length_of(rows)};
    to += own->inside.first - own->start;
    if (count >= LANES) {
        const element *bottom = from.first + (from.count - 1) * from.step;
        blend_run(mean, from, count, to,
                  bottom + (own->down.size > 1 ? larger(width, LEAD_CELLS) : LEAD_CELLS));
        return;
    }
    element spare[LANES];
    vec total = vec_load(strip_row(own->x, index, LANES, spare));
    for (int64_t tap = 1; tap < from.count; tap++)
        total = sum_or_max(mean, total,
                           vec_load(strip_row(own->x, index + tap * from.step, LANES, spare)));
    vec_store(to, vec_select(mask_first(count), total, vec_splat(padding_in(mean))));
}

ALWAYS_INLINE void blend_across(bool mean, const strip *own, comb from, element *y) {
    element few[LANES], *to = own->columns < LANES ? few : y;
    if (own->across.stride == 1)
        blend_run(mean, (comb){from.first, 1, from.step, from.count, from.columns, from.rows},
                  own->columns, to, y + LEAD_CELLS);
    else
        blend_run(mean, (comb){from.first, 2, from.step, from.count, from.columns, from.rows},
                  own->columns, to, y + LEAD_CELLS);
    if (to == few)
        copy_few(y, few, own->columns);
}

ALWAYS_INLINE void pool_strip(bool mean, const separable *filter, const struct tile *tile,
                              strip own, element *y) {
    sliding_scratch *memory = tile->scratch;
    int64_t plane = 0, row = tile->row;
    for (int64_t left = tile->planes * tile->rows; left > 0; left -= ROWS_AT_ONCE) {
        int64_t count = smaller(left, ROWS_AT_ONCE);
        element counted_rows[ROWS_AT_ONCE];
        for (int64_t i = 0; i < count; i++) {
            blend_down(mean, &own, plane, row, memory->rows[i]);
            counted_rows[i] = mean ? (element)pooling_divisor(&filter->down.pooling, row) : 1;
            if (++row == tile->row + tile->rows) {
                row = tile->row;
                plane++;
            }
        }
        for (int64_t i = 0; i < count; i++, y += tile->columns) {
            comb from = {memory->rows[i],   own.across.stride,       own.across.dilation,
                         own.across.kernel, memory->counted_columns, counted_rows[i]};
            blend_across(mean, &own, from, y);
        }
    }
}

static void count_columns(const pooling_axis *across, range columns, element *counted) {
    range interior = window_interior(&across->window);
    fill_run(counted, (element)across->window.kernel, length_of(columns) + LANES);
    for (int64_t i = columns.first; i < smaller(interior.first, columns.last); i++)
        counted[i - columns.first] = (element)pooling_divisor(across, i);
    for (int64_t i = larger(interior.last, columns.first); i < columns.last; i++)
        counted[i - columns.first] = (element)pooling_divisor(across, i);
}

void sliding_pooling_tile(const void *state, const struct tile *tile) {
    const separable *filter = state;
    sliding_scratch *memory = tile->scratch;
    bool mean = is_mean(filter);
    strip own = {filter->down.pooling.window, filter->across.pooling.window};
    own.x = (planes){tile->sources[0], tile->planes * own.down.size * own.across.size};
    for (int64_t done = 0; done < tile->columns; done += MOST_COLUMNS) {
        int64_t first = tile->column + done;
        own.columns = smaller(MOST_COLUMNS, tile->columns - done);
        own.start = window_index(&own.across, first, 0);
        int64_t end =
            own.start + larger(own.columns, LANES) * own.across.stride + window_reach(&own.across);
        own.inside = (range){larger(own.start, 0), smaller(end, own.across.size)};
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
            fill_run(memory->rows[i], padding_in(mean), own.inside.first - own.start);
            fill_run(memory->rows[i] + (own.inside.last - own.start), padding_in(mean),
                     end - own.inside.last);
        }
        if (mean) {
            count_columns(&filter->across.pooling, (range){first, first + own.columns},
                          memory->counted_columns);
            pool_strip(true, filter, tile, own, (element *)tile->output + done);
        } else {
            pool_strip(false, filter, tile, own, (element *)tile->output + done);
        }
    }
}
