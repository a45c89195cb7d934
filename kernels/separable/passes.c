/* Rows run on from one plane to the next, so that small planes fill the lanes too. */
#include "kernels/separable/stored.h"

#include "kernels/separable/horizontal.h"
#include "kernels/separable/passes.h"
#include "kernels/separable/vertical.h"

#include <assert.h>

enum {
    BUFFER_ELEMENTS = 64 << 10,   /* room for the rows between the passes */
    NEAR_BUFFER_BYTES = 16 << 10, /* as much of it as stays in the first-level cache */
};

struct passes_scratch {
    element buffer[BUFFER_ELEMENTS];
    struct vertical_pass down;
    struct horizontal_pass across;
};

_Static_assert(sizeof(struct passes_scratch) <= SCRATCH_BYTES, "the passes fit in scratch");

static strided_rows from_row(strided_rows all, int64_t row) {
    return (strided_rows){(stored *)all.first + row * all.row_stride, all.row_stride, all.end};
}

/* Rows are an odd number of vectors apart, so that a column spreads over the sets of the cache. */
static strided_rows buffer_rows(struct passes_scratch *memory, int64_t columns, int64_t row) {
    int64_t row_stride = (divide_up(columns, LANES) | 1) * LANES;
    return (strided_rows){memory->buffer + row * row_stride, row_stride,
                          memory->buffer + BUFFER_ELEMENTS};
}

static void down_then_across(struct passes_scratch *memory, strided_rows source,
                             strided_rows result, int64_t planes) {
    const struct tap_table *down = &memory->down.table;
    int64_t span = memory->across.table.span, filled = 0;
    strided_rows filtered = buffer_rows(memory, span, 0);
    for (int64_t plane = 0; plane < planes; plane++) {
        strided_rows from = from_row(source, plane * down->map->sources);
        for (range next = {0}; next.last < down->count;) {
            next = (range){next.last, smaller(next.last + LANES - filled, down->count)};
            strided_rows to = buffer_rows(memory, span, filled);
            vertical_from_tensor(&memory->down, next, &from, &to, span);
            filled += length_of(next);
            if (filled == LANES || (plane + 1 == planes && next.last == down->count)) {
                horizontal_to_tensor(&memory->across, &filtered, &result, filled);
                result = from_row(result, filled);
                filled = 0;
            }
        }
    }
}

/* Whether the tile is part of a lone row, which would fill one lane of the horizontal pass. */
static bool is_one_row(const struct separable *filter, const struct tile *tile) {
    return tile->planes * filter->down.targets == 1 && filter->how != FILTER_MAX;
}

static void filter_one_row(struct passes_scratch *memory, strided_rows source, stored *result) {
    int64_t span = memory->across.table.span;
    strided_rows filtered = buffer_rows(memory, span, 0);
    vertical_from_tensor(&memory->down, (range){0, 1}, &source, &filtered, span);
    horizontal_row(&memory->across.table, filtered.first, result);
}

/* Makes room for LANES more source rows after those `held`, of which only the ones from `needed` on
 * will be read again. */
static range with_room(struct passes_scratch *memory, range held, int64_t needed) {
    int64_t columns = memory->across.table.count,
            row_bytes = buffer_rows(memory, columns, 0).row_stride * ELEMENT_BYTES;
    int64_t count = length_of(held), kept = larger(held.last - needed, 0);
    if ((count + LANES) * row_bytes <= NEAR_BUFFER_BYTES || count < 2 * kept)
        return held;
    memcpy(memory->buffer, buffer_rows(memory, columns, count - kept).first,
           (size_t)(kept * row_bytes));
    return (range){held.last - kept, held.last};
}

static void across_then_down(struct passes_scratch *memory, strided_rows source,
                             strided_rows result, int64_t planes) {
    const struct tap_table *down = &memory->down.table;
    int64_t columns = memory->across.table.count, height = down->map->sources;
    int64_t last_row = (planes - 1) * height + down->span;
    strided_rows filtered = buffer_rows(memory, columns, 0);
    range held = {0};
    for (int64_t top = 0; top < planes * height; top += height) {
        for (range ready = {0};;) {
            const taps *next = down->found + (ready.first = ready.last);
            for (; ready.last < down->count && top + next->first + next->count <= held.last; next++)
                ready.last++;
            if (ready.last > ready.first)
                vertical_to_tensor(&memory->down, ready, &filtered, held.first - top, &result,
                                   columns);
            result = from_row(result, length_of(ready));
            if (ready.last == down->count)
                break;

            held = with_room(memory, held, top + next->first);
            int64_t count = smaller(LANES, last_row - held.last);
            strided_rows from = from_row(source, held.last),
                         to = buffer_rows(memory, columns, length_of(held));
            horizontal_from_tensor(&memory->across, &from, &to, count);
            held.last += count;
        }
    }
}

/* The most target columns that go through the passes together; 0 if not even one can. */
static int64_t max_block_columns(const struct separable *filter) {
    const axis_map *across = &filter->across;
    if (larger(filter->down.max_taps, across->max_taps) > MAX_TAPS || across->reach >= MAX_SPAN)
        return 0;
    int64_t widest = tap_table_capacity(across);
    if (across->sources > MAX_SPAN)
        widest = smaller(widest,
                         (int64_t)((double)(MAX_SPAN - 1 - across->reach) / across->advance) + 1);
    if (goes_across_first(&filter->down))
        widest =
            clamp(BUFFER_ELEMENTS / (2 * filter->down.max_taps + LANES) - 2L * LANES, 0, widest);
    return widest;
}

/* Runs the tables on some planes. Their first target is `offset` elements after the tile's. */
static void run_tables(const struct separable *filter, const struct tile *tile, int64_t offset,
                       range planes) {
    struct passes_scratch *memory = tile->scratch;
    const struct tap_table *down = &memory->down.table, *across = &memory->across.table;
    int64_t width = filter->across.sources, height = filter->down.sources;
    int64_t count = length_of(planes), row_stride = filter->across.targets;
    stored *x = (stored *)tile->sources[0];
    stored *y = (stored *)tile->output + planes.first * tile->rows * row_stride + offset;
    strided_rows source = {x + (planes.first * height + down->first) * width + across->first, width,
                           x + tile->planes * height * width};
    strided_rows result = {y, row_stride,
                           (stored *)tile->output + (tile->planes * tile->rows - 1) * row_stride +
                               tile->columns};
    /* A narrow row's store may run on into the next row, but only if that is yet to be written. */
    if (across->count < LANES)
        result.end = y + (across->count == row_stride ? count * down->count * row_stride : 0);
    if (is_one_row(filter, tile))
        filter_one_row(memory, source, y);
    else if (goes_across_first(&filter->down))
        across_then_down(memory, source, result, count);
    else
        down_then_across(memory, source, result, count);
}

void divide_sums(const struct separable *filter, const struct tile *tile) {
    const pooling_axis *across = &filter->across.pooling;
    range interior = window_interior(&across->window);
    element *divisors = tile->scratch;
    for (int64_t left = 0; left < tile->columns; left += BUFFER_ELEMENTS) {
        int64_t first = tile->column + left, count = smaller(tile->columns - left, BUFFER_ELEMENTS);
        fill_run(divisors, (element)across->window.kernel, count + LANES);
        for (int64_t i = first; i < smaller(interior.first, first + count); i++)
            divisors[i - first] = (element)pooling_divisor(across, i);
        for (int64_t i = larger(interior.last, first); i < first + count; i++)
            divisors[i - first] = (element)pooling_divisor(across, i);
        for (int64_t row = 0; row < tile->rows; row++) {
            element rows = (element)pooling_divisor(&filter->down.pooling, tile->row + row);
            for (int64_t at = row; at < tile->planes * tile->rows; at += tile->rows) {
                element *y = (element *)tile->output + at * filter->across.targets + left;
                for (int64_t i = 0; i < count; i += LANES) {
                    vec means = vec_load_up_to(y + i, count - i) / (vec_load(divisors + i) * rows);
                    vec_store_up_to(y + i, vec_plain_nan(means), count - i);
                }
            }
        }
    }
}

void passes_tile(const void *state, const struct tile *tile) {
    const struct separable *filter = state;
    struct passes_scratch *memory = tile->scratch;
    int64_t widest = max_block_columns(filter);
    assert(widest > 0);
    bool maximum = filter->how == FILTER_MAX;
    int64_t block_columns = divide_up(tile->columns, divide_up(tile->columns, widest));
    int64_t band = tap_table_capacity(&filter->down);
    int64_t batch = tile->rows <= band ? tile->planes : 1;
    for (int64_t left = 0; left < tile->columns; left += block_columns) {
        range columns = {tile->column + left,
                         tile->column + smaller(left + block_columns, tile->columns)};
        tap_table_fill(&memory->across.table, &filter->across, columns, maximum);
        if (!is_one_row(filter, tile))
            prepare_horizontal(&memory->across);
        for (int64_t top = 0; top < tile->rows; top += band) {
            range targets = {tile->row + top, tile->row + smaller(top + band, tile->rows)};
            tap_table_fill(&memory->down.table, &filter->down, targets, maximum);
            prepare_vertical(&memory->down);
            for (int64_t plane = 0; plane < tile->planes; plane += batch)
                run_tables(filter, tile, top * filter->across.targets + left,
                           (range){plane, plane + batch});
        }
    }
    if (filter->how == FILTER_MEAN)
        divide_sums(filter, tile);
}

double passes_column_ns(const struct separable *filter) {
    return tap_table_ns(&filter->across, filter->how == FILTER_MAX) +
           fmin(filter->across.advance, MAX_SPAN);
}

double passes_row_ns(const struct separable *filter) {
    int64_t columns = clamp(max_block_columns(filter), 1, filter->across.targets);
    return tap_table_ns(&filter->down, filter->how == FILTER_MAX) / (double)columns;
}

double passes_element_ns(const struct separable *filter) {
    const int lanes = LANES;
    const double tap_ns = 0.4 / lanes, transpose_ns = 1.0 / lanes, row_ns = 6;
    const axis_map *down = &filter->down, *across = &filter->across;
    double block_columns = (double)smaller(max_block_columns(filter), across->targets);
    if (block_columns == 0)
        return INFINITY;
    /* The source columns and the rows to transpose, for each target. */
    double span = fmin((block_columns - 1) * across->advance + (double)across->reach,
                       (double)across->sources) /
                  block_columns;
    double transposed =
        goes_across_first(&filter->down) ? (double)down->sources / (double)down->targets : 1;
    double across_ns = (span + 1) * transpose_ns + (double)across->max_taps * tap_ns;
    double down_ns =
        (double)(down->max_taps + 1) * tap_ns * (goes_across_first(&filter->down) ? 1 : span);
    return down_ns + transposed * across_ns + row_ns / block_columns;
}
