/* A window's rows are reduced into a padded row
 * in scratch, and that row with shifted copies of itself. Neighbouring columns fill the lanes in
 * both, so there is neither a table nor a transposition. */
#include "kernels/pool/sliding.h"

#include "kernels/pool/window_vector.h"
#include "kernels/simd/runs.h"

enum {
    UNROLLED = 4,
    MAX_COLUMNS = 2048,
    MAX_SPAN = 2 * MAX_COLUMNS + SLIDING_REACH + 2 * LANES,
    /* A row is read back only after some others, when its stores have reached the cache. */
    ROWS_AT_ONCE = 4,
    PREFETCH_ELEMENTS = 2048 / ELEMENT_BYTES,
};

struct sliding_scratch {
    element rows[ROWS_AT_ONCE][MAX_SPAN];
    element counted_columns[MAX_COLUMNS + LANES];
};

/* Windows `stride` apart, each of `count` taps that are `tap_stride` apart. */
typedef struct {
    const element *first;
    int64_t stride, tap_stride, count;
    /* For means: what each tap is multiplied by, and what the sum is divided by, in two factors. */
    element scale;
    const element *columns;
    element rows;
} window_run;

/* Reduces `width` vectors of windows from `column` on, none of which starts after `last`. */
ALWAYS_INLINE void reduce_vectors(bool mean, window_run from, int64_t column, int width,
                                  int64_t last, element *to) {
    vec totals[UNROLLED];
    int64_t at[UNROLLED];
    UNROLL
    for (int64_t i = 0; i < width; i++) {
        at[i] = width == UNROLLED ? column + i * LANES : smaller(column + i * LANES, last);
        totals[i] = first_tap(!mean, load_tap(from.first + at[i] * from.stride, from.stride, 0),
                              from.scale);
    }
    for (int64_t offset = from.tap_stride; offset < from.count * from.tap_stride;
         offset += from.tap_stride) {
        if (offset <= 0) /* which spares load_tap a test */
            __builtin_unreachable();
        UNROLL
        for (int i = 0; i < width; i++)
            totals[i] = next_tap(!mean, totals[i],
                                 load_tap(from.first + at[i] * from.stride, from.stride, offset),
                                 from.scale);
    }
    UNROLL
    for (int i = 0; i < width; i++) {
        vec total = windows_in_order(totals[i], from.stride);
        if (mean && from.columns)
            total = mean_of(total, vec_load(from.columns + at[i]) * from.rows);
        vec_store(to + at[i], total);
    }
}

/* Reads and writes at least a vector of windows. `ahead` is worth prefetching, at the same pace. */
ALWAYS_INLINE void reduce_run(bool mean, window_run from, int64_t count, element *to,
                              const element *ahead) {
    int64_t column = 0, last = larger(count - LANES, 0);
    for (; column + (int64_t)UNROLLED * LANES <= count; column += (int64_t)UNROLLED * LANES) {
        prefetch_bytes(ahead + column, UNROLLED * VECTOR_BYTES);
        reduce_vectors(mean, from, column, UNROLLED, last, to);
    }
    for (; column < count; column += 2L * LANES) {
        prefetch_bytes(ahead + column, 2 * VECTOR_BYTES);
        reduce_vectors(mean, from, column, 2, last, to);
    }
}

/* Some columns of a tile. */
typedef struct {
    window_axis down, across;
    input_planes x;
    int64_t columns;
    int64_t start; /* the column under the first tap, and so under a scratch row's first element */
    range inside;  /* the columns of the input under any tap */
    element scale; /* see mean_scale */
} column_block;

ALWAYS_INLINE void reduce_down(bool mean, const column_block *own, int64_t plane, int64_t row,
                               element *to) {
    int64_t width = own->across.size, count = length_of(own->inside);
    range rows = window_taps(&own->down, row);
    int64_t top = plane * own->down.size + window_index(&own->down, row, rows.first);
    int64_t index = top * width + own->inside.first;
    window_run from = {own->x.data + index, 1, smaller(own->down.dilation, own->down.size) * width,
                       length_of(rows), own->scale};
    to += own->inside.first - own->start;
    if (count >= LANES) {
        const element *bottom = from.first + (from.count - 1) * from.tap_stride;
        reduce_run(mean, from, count, to,
                   bottom +
                       (own->down.size > 1 ? larger(width, PREFETCH_ELEMENTS) : PREFETCH_ELEMENTS));
        return;
    }
    element spare[LANES];
    vec total = first_tap(!mean, vec_load(readable_row(own->x, index, LANES, spare)), from.scale);
    for (int64_t tap = 1; tap < from.count; tap++)
        total =
            next_tap(!mean, total,
                     vec_load(readable_row(own->x, index + tap * from.tap_stride, LANES, spare)),
                     from.scale);
    vec_store(to, vec_select(mask_first(count), total, vec_splat(padding_in(mean))));
}

ALWAYS_INLINE void reduce_across(bool mean, const column_block *own, window_run from, element *y) {
    element few[LANES], *to = own->columns < LANES ? few : y;
    if (own->across.stride == 1)
        reduce_run(
            mean,
            (window_run){from.first, 1, from.tap_stride, from.count, 1, from.columns, from.rows},
            own->columns, to, y + PREFETCH_ELEMENTS);
    else
        reduce_run(
            mean,
            (window_run){from.first, 2, from.tap_stride, from.count, 1, from.columns, from.rows},
            own->columns, to, y + PREFETCH_ELEMENTS);
    if (to == few)
        copy_few(y, few, own->columns);
}

ALWAYS_INLINE void pool_columns(bool mean, const struct separable *filter, const struct tile *tile,
                                column_block own, element *y) {
    struct sliding_scratch *memory = tile->scratch;
    int64_t plane = 0, row = tile->row;
    for (int64_t left = tile->planes * tile->rows; left > 0; left -= ROWS_AT_ONCE) {
        int64_t count = smaller(left, ROWS_AT_ONCE);
        element counted_rows[ROWS_AT_ONCE];
        for (int64_t i = 0; i < count; i++) {
            reduce_down(mean, &own, plane, row, memory->rows[i]);
            counted_rows[i] = mean ? (element)pooling_divisor(&filter->down.pooling, row) : 1;
            if (++row == tile->row + tile->rows) {
                row = tile->row;
                plane++;
            }
        }
        for (int64_t i = 0; i < count; i++, y += tile->columns) {
            window_run from = {memory->rows[i],
                               own.across.stride,
                               own.across.dilation,
                               own.across.kernel,
                               1,
                               memory->counted_columns,
                               (element)(counted_rows[i] * own.scale)};
            reduce_across(mean, &own, from, y);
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
    const struct separable *filter = state;
    struct sliding_scratch *memory = tile->scratch;
    bool mean = is_mean(filter);
    column_block own = {filter->down.pooling.window, filter->across.pooling.window,
                        .scale = (element)mean_scale(filter)};
    own.x = (input_planes){tile->sources[0], tile->planes * own.down.size * own.across.size};
    for (int64_t done = 0; done < tile->columns; done += MAX_COLUMNS) {
        int64_t first = tile->column + done;
        own.columns = smaller(MAX_COLUMNS, tile->columns - done);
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
            pool_columns(true, filter, tile, own, (element *)tile->output + done);
        } else {
            pool_columns(false, filter, tile, own, (element *)tile->output + done);
        }
    }
}
