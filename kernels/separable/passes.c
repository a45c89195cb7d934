/* Runs a tile through the two passes. Rows run on from one plane to the next, so that small planes
 * fill the lanes too. The horizontal pass costs more, and goes wherever there are fewer rows. */
#include "kernels/separable/passes.h"

#include <assert.h>

enum {
    BETWEEN_CELLS = 64 << 10,      /* room for the rows between the passes */
    NEAR_BETWEEN_BYTES = 16 << 10, /* as much of it as stays in the first-level cache */
};

typedef struct {
    element between[BETWEEN_CELLS];
    down_pass down;
    across_pass across;
} passes_scratch;

_Static_assert(sizeof(passes_scratch) <= SCRATCH_BYTES, "the passes fit in scratch");

static void fill_table(table *made, const axis_map *map, range targets, blend how) {
    made->map = map;
    made->maximum = how == BLEND_MAXIMUM;
    made->count = length_of(targets);
    map->find(map, targets, made->found);
    if (!made->maximum)
        map->weigh(map, targets, made->found, made->weights);

    int64_t first = map->sources - 1, last = 0;
    for (const taps *own = made->found; own < made->found + made->count; own++) {
        if (own->count > 0) {
            first = smaller(first, own->first);
            last = larger(last, own->first + (own->count - 1) * map->step);
        }
    }
    for (taps *own = made->found; own < made->found + made->count; own++)
        own->first = own->count > 0 ? own->first - first : 0;
    made->first = first;
    made->span = larger(last - first, 0) + 1;
}

static rows from_row(rows all, int64_t row) {
    return (rows){(stored *)all.first + row * all.pitch, all.pitch, all.end};
}

/* Rows are an odd number of vectors apart, so that a column spreads over the sets of the cache. */
static rows between(passes_scratch *memory, int64_t columns, int64_t row) {
    int64_t pitch = (divide_up(columns, LANES) | 1) * LANES;
    return (rows){memory->between + row * pitch, pitch, memory->between + BETWEEN_CELLS};
}

static void down_then_across(passes_scratch *memory, rows source, rows result, int64_t planes) {
    const table *down = &memory->down.own;
    int64_t span = memory->across.own.span, filled = 0;
    rows blended = between(memory, span, 0);
    for (int64_t plane = 0; plane < planes; plane++) {
        rows from = from_row(source, plane * down->map->sources);
        for (range next = {0}; next.last < down->count;) {
            next = (range){next.last, smaller(next.last + LANES - filled, down->count)};
            rows to = between(memory, span, filled);
            down_from_tensor(&memory->down, next, &from, &to, span);
            filled += length_of(next);
            if (filled == LANES || (plane + 1 == planes && next.last == down->count)) {
                across_to_tensor(&memory->across, &blended, &result, filled);
                result = from_row(result, filled);
                filled = 0;
            }
        }
    }
}

/* Makes room for LANES more source rows after those `held`, of which only the ones from `needed` on
 * will be read again. */
static range with_room(passes_scratch *memory, range held, int64_t needed) {
    int64_t columns = memory->across.own.count,
            row_bytes = between(memory, columns, 0).pitch * ELEMENT_BYTES;
    int64_t count = length_of(held), kept = larger(held.last - needed, 0);
    if ((count + LANES) * row_bytes <= NEAR_BETWEEN_BYTES || count < 2 * kept)
        return held;
    memcpy(memory->between, between(memory, columns, count - kept).first,
           (size_t)(kept * row_bytes));
    return (range){held.last - kept, held.last};
}

static void across_then_down(passes_scratch *memory, rows source, rows result, int64_t planes) {
    const table *down = &memory->down.own;
    int64_t columns = memory->across.own.count, height = down->map->sources;
    int64_t last_row = (planes - 1) * height + down->span;
    rows blended = between(memory, columns, 0);
    range held = {0};
    for (int64_t top = 0; top < planes * height; top += height) {
        for (range ready = {0};;) {
            const taps *next = down->found + (ready.first = ready.last);
            for (; ready.last < down->count && top + next->first + next->count <= held.last; next++)
                ready.last++;
            if (ready.last > ready.first)
                down_to_tensor(&memory->down, ready, &blended, held.first - top, &result, columns);
            result = from_row(result, length_of(ready));
            if (ready.last == down->count)
                break;

            held = with_room(memory, held, top + next->first);
            int64_t count = smaller(LANES, last_row - held.last);
            rows from = from_row(source, held.last), to = between(memory, columns, length_of(held));
            across_from_tensor(&memory->across, &from, &to, count);
            held.last += count;
        }
    }
}

/* With a step between taps, targets would not need their rows in order. */
static bool goes_across_first(const separable *filter) {
    return filter->down.targets > filter->down.sources && filter->down.step == 1;
}

static int64_t targets_in_table(const axis_map *map) {
    return smaller(MOST_TARGETS, MOST_WEIGHTS / map->most_taps);
}

/* The most target columns that go through the passes together; 0 if not even one can. */
static int64_t widest_strip(const separable *filter) {
    const axis_map *across = &filter->across;
    if (larger(filter->down.most_taps, across->most_taps) > MOST_TAPS || across->reach >= MOST_SPAN)
        return 0;
    int64_t widest = targets_in_table(across);
    if (across->sources > MOST_SPAN)
        widest = smaller(widest,
                         (int64_t)((double)(MOST_SPAN - 1 - across->reach) / across->advance) + 1);
    if (goes_across_first(filter))
        widest =
            clamp(BETWEEN_CELLS / (2 * filter->down.most_taps + LANES) - 2L * LANES, 0, widest);
    return widest;
}

/* Runs the tables on some planes. Their first target is `offset` cells after the tile's. */
static void run_tables(const separable *filter, const struct tile *tile, int64_t offset,
                       range planes) {
    passes_scratch *memory = tile->scratch;
    const table *down = &memory->down.own, *across = &memory->across.own;
    int64_t width = filter->across.sources, height = filter->down.sources;
    int64_t count = length_of(planes), pitch = filter->across.targets;
    stored *x = (stored *)tile->sources[0];
    stored *y = (stored *)tile->output + planes.first * tile->rows * pitch + offset;
    rows source = {x + (planes.first * height + down->first) * width + across->first, width,
                   x + tile->planes * height * width};
    rows result = {
        y, pitch, (stored *)tile->output + (tile->planes * tile->rows - 1) * pitch + tile->columns};
    /* A narrow row's store may run on into the next row, but only if that is yet to be written. */
    if (across->count < LANES)
        result.end = y + (across->count == pitch ? count * down->count * pitch : 0);
    if (goes_across_first(filter))
        across_then_down(memory, source, result, count);
    else
        down_then_across(memory, source, result, count);
}

void passes_tile(const void *state, const struct tile *tile) {
    const separable *filter = state;
    passes_scratch *memory = tile->scratch;
    int64_t widest = widest_strip(filter);
    assert(widest > 0);
    int64_t strip = divide_up(tile->columns, divide_up(tile->columns, widest));
    int64_t band = targets_in_table(&filter->down);
    int64_t batch = tile->rows <= band ? tile->planes : 1;
    for (int64_t left = 0; left < tile->columns; left += strip) {
        range columns = {tile->column + left, tile->column + smaller(left + strip, tile->columns)};
        fill_table(&memory->across.own, &filter->across, columns, filter->how);
        prepare_across(&memory->across);
        for (int64_t top = 0; top < tile->rows; top += band) {
            range targets = {tile->row + top, tile->row + smaller(top + band, tile->rows)};
            fill_table(&memory->down.own, &filter->down, targets, filter->how);
            prepare_down(&memory->down);
            for (int64_t plane = 0; plane < tile->planes; plane += batch)
                run_tables(filter, tile, top * filter->across.targets + left,
                           (range){plane, plane + batch});
        }
    }
}

double passes_column_ns(const separable *filter) {
    const axis_map *across = &filter->across;
    double tap_ns = filter->how == BLEND_MAXIMUM ? 2 : 5;
    return 5 + tap_ns * (double)across->most_taps + across->advance;
}

double passes_cell_ns(const separable *filter) {
    const int lanes = LANES;
    const double tap_ns = 0.4 / lanes, turn_ns = 1.0 / lanes, row_ns = 6;
    const axis_map *down = &filter->down, *across = &filter->across;
    double strip = (double)smaller(widest_strip(filter), across->targets);
    if (strip == 0)
        return INFINITY;
    /* For each target cell, there are this many source columns, and this many rows to turn. */
    double span =
        fmin((strip - 1) * across->advance + (double)across->reach, (double)across->sources) /
        strip;
    double turned = goes_across_first(filter) ? (double)down->sources / (double)down->targets : 1;
    double across_ns = (span + 1) * turn_ns + (double)across->most_taps * tap_ns;
    double down_ns =
        (double)(down->most_taps + 1) * tap_ns * (goes_across_first(filter) ? 1 : span);
    return down_ns + turned * across_ns + row_ns / strip;
}
