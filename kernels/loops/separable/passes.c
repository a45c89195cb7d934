/* A filter as two passes over tables of taps. Both blend whole vectors by one weight: the vertical
 * pass has neighbouring columns in its lanes, and the horizontal pass has neighbouring rows, which
 * it gets by transposing. Rows run on from one plane to the next, so small planes fill the lanes
 * too. The horizontal pass costs more, and goes wherever there are fewer rows. */
#include "kernels/loops/separable/cells.h"

enum {
    MOST_TAPS = 1024, /* which keeps the sums short */
    MOST_TARGETS = 1024,
    MOST_WEIGHTS = 16384,
    MOST_SPAN = 2048,           /* source columns under a strip of targets */
    ROWS_CELLS = 64 << 10,      /* room for the rows between the passes */
    NEAR_ROWS_BYTES = 24 << 10, /* as much of it as stays in the first-level cache */
    STREAMS = 4,
};

typedef struct {
    int64_t count, step, pitch;
    range sources; /* that the taps lie in; `found` counts from the first */
    taps found[MOST_TARGETS];
    element weights[MOST_WEIGHTS];
} table;

typedef struct {
    vec turned[MOST_SPAN + LANES], blended[MOST_TARGETS + LANES];
    element rows[ROWS_CELLS];
    table down, across;
    double exact_weights[MOST_WEIGHTS];
} passes_scratch;

_Static_assert(sizeof(passes_scratch) <= SCRATCH_BYTES, "the passes fit in scratch");

/* Rows of a tensor or of scratch. Vectors may run past a row's last cell, but not past `end`. */
typedef struct {
    void *first;
    int64_t pitch;
    const void *end;
} rows;

/* What lies under the two tables, in some planes. */
typedef struct {
    const separable *filter;
    passes_scratch *memory;
    rows source, result;
    int64_t planes;
} patch;

static void fill_table(table *made, const axis_map *map, range targets, blend how, double *exact) {
    int64_t count = targets.last - targets.first, pitch = map->most_taps;
    map->find(map, targets, made->found);
    if (how != BLEND_MAXIMUM)
        map->weigh(map, targets, made->found, exact);
    range sources = {map->sources - 1, 0};
    for (int64_t i = 0; i < count; i++) {
        taps own = made->found[i];
        if (own.count > 0)
            sources = (range){smaller(sources.first, own.first),
                              larger(sources.last, own.first + (own.count - 1) * map->step + 1)};
        for (int64_t tap = 0; how != BLEND_MAXIMUM && tap < own.count; tap++)
            made->weights[i * pitch + tap] = (element)exact[i * pitch + tap];
    }
    for (int64_t i = 0; i < count; i++)
        made->found[i].first = made->found[i].count > 0 ? made->found[i].first - sources.first : 0;
    made->count = count;
    made->step = map->step;
    made->pitch = pitch;
    made->sources = (range){sources.first, larger(sources.last, sources.first + 1)};
}

/* One target's taps: `count` runs of cells, `pitch` apart. They are in a tensor, or in scratch. */
typedef struct {
    const void *first;
    int64_t pitch, count;
    const element *weights;
} runs;

ALWAYS_INLINE vec load_run(const runs *from, bool in_tensor, int64_t index, int64_t few) {
    if (!in_tensor)
        return vec_load((const element *)from->first + index);
    const stored *cells = (const stored *)from->first + index;
    return few ? load_first_cells(cells, few) : load_cells(cells);
}

/* Blends `width` vectors from `column` on; or, if `few` is not 0, that many cells. */
ALWAYS_INLINE void blend_vectors(bool maximum, const runs *from, bool in_tensor, int64_t column,
                                 int width, int64_t few, vec *totals) {
    UNROLL
    for (int64_t i = 0; i < width; i++)
        totals[i] = maximum ? load_run(from, in_tensor, column + i * LANES, few) : vec_splat(0);
    for (int64_t tap = maximum; tap < from->count; tap++) {
        UNROLL
        for (int64_t i = 0; i < width; i++) {
            vec cells = load_run(from, in_tensor, tap * from->pitch + column + i * LANES, few);
            totals[i] = maximum ? max_or_nan(totals[i], cells)
                                : vec_fma(cells, vec_splat(from->weights[tap]), totals[i]);
        }
    }
    UNROLL
    for (int i = 0; i < width; i++)
        totals[i] = maximum ? totals[i] : with_one_nan(totals[i]);
}

/* The vertical pass goes from a tensor to scratch, or the other way. */
ALWAYS_INLINE void blend_and_store(bool maximum, const runs *from, bool in_tensor, int64_t column,
                                   int width, void *to) {
    vec totals[STREAMS];
    blend_vectors(maximum, from, in_tensor, column, width, 0, totals);
    UNROLL
    for (int64_t i = 0; i < width; i++) {
        if (in_tensor)
            vec_store((element *)to + column + i * LANES, totals[i]);
        else
            store_cells((stored *)to + column + i * LANES, totals[i]);
    }
}

/* `end` is that of the tensor, whichever side it is on. */
ALWAYS_INLINE void blend_down(bool maximum, runs from, bool in_tensor, void *to, int64_t columns,
                              const stored *end) {
    if (columns < LANES) {
        vec total;
        if (in_tensor && end - (const stored *)from.first < (from.count - 1) * from.pitch + LANES)
            blend_vectors(maximum, &from, in_tensor, 0, 1, columns, &total);
        else
            blend_vectors(maximum, &from, in_tensor, 0, 1, 0, &total);
        if (in_tensor)
            vec_store(to, total);
        else
            store_cells_before(end, to, total, columns);
        return;
    }
    int64_t column = 0;
    for (; column + (int64_t)STREAMS * LANES <= columns; column += (int64_t)STREAMS * LANES)
        blend_and_store(maximum, &from, in_tensor, column, STREAMS, to);
    for (; column < columns; column += LANES)
        blend_and_store(maximum, &from, in_tensor, smaller(column, columns - LANES), 1, to);
}

/* The horizontal pass, between its two transpositions. */
ALWAYS_INLINE void blend_across_as(bool maximum, passes_scratch *memory) {
    const table *across = &memory->across;
    int64_t count = across->count, pitch = across->pitch, step = across->step * LANES;
    for (int64_t i = 0; i < count; i++) {
        runs from = {memory->turned + across->found[i].first, step, across->found[i].count,
                     across->weights + i * pitch};
        vec total;
        blend_vectors(maximum, &from, false, 0, 1, 0, &total);
        memory->blended[i] = total;
    }
}

static void blend_across(const patch *work) {
    if (work->filter->how == BLEND_MAXIMUM)
        blend_across_as(true, work->memory);
    else
        blend_across_as(false, work->memory);
}

/* Turns `count` rows into a vector for each column. Spare lanes repeat the last row. */
ALWAYS_INLINE void turn_in(rows from, bool in_tensor, int64_t count, int64_t columns, vec *to) {
    for (int64_t next = 0; next < columns; next += LANES) {
        int64_t column = clamp(columns - LANES, 0, next);
        vec square[LANES];
        UNROLL
        for (int64_t i = 0; i < LANES; i++) {
            int64_t index = smaller(i, count - 1) * from.pitch + column;
            square[i] = in_tensor
                            ? load_cells_before(from.end, (stored *)from.first + index, columns)
                            : vec_load((element *)from.first + index);
        }
        vec_transpose(square);
        UNROLL
        for (int i = 0; i < LANES; i++)
            to[column + i] = square[i];
    }
}

ALWAYS_INLINE void turn_out(const vec *from, int64_t count, int64_t columns, rows to,
                            bool in_tensor) {
    for (int64_t next = 0; next < columns; next += LANES) {
        int64_t column = clamp(columns - LANES, 0, next);
        vec square[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            square[i] = from[column + i];
        vec_transpose(square);
        UNROLL
        for (int64_t i = 0; i < LANES; i++) {
            int64_t index = i * to.pitch + column;
            if (!in_tensor)
                vec_store((element *)to.first + index, square[i]);
            else if (i < count)
                store_cells_before(to.end, (stored *)to.first + index, square[i], columns);
        }
    }
}

static int64_t span_of(const table *axis) {
    return axis->sources.last - axis->sources.first;
}

static rows from_row(rows all, int64_t row) {
    return (rows){(stored *)all.first + row * all.pitch, all.pitch, all.end};
}

/* An odd number of vectors, so that a column does not fall into a few sets of the cache. */
static int64_t scratch_pitch(int64_t columns) {
    return (divide_up(columns, LANES) | 1) * LANES;
}

static void down_then_across(const patch *work) {
    passes_scratch *memory = work->memory;
    const table *down = &memory->down;
    int64_t span = span_of(&memory->across), total = work->planes * down->count;
    rows between = {memory->rows, scratch_pitch(span)};
    for (int64_t done = 0, row = 0, top = 0; done < total; done += LANES) {
        int64_t count = smaller(LANES, total - done);
        for (int64_t i = 0; i < count; i++) {
            runs from = {from_row(work->source, top + down->found[row].first).first,
                         down->step * work->source.pitch, down->found[row].count,
                         down->weights + row * down->pitch};
            element *to = memory->rows + i * between.pitch;
            if (work->filter->how == BLEND_MAXIMUM)
                blend_down(true, from, true, to, span, work->source.end);
            else
                blend_down(false, from, true, to, span, work->source.end);
            if (++row == down->count) {
                row = 0;
                top += work->filter->down.sources;
            }
        }
        turn_in(between, false, count, span, memory->turned);
        blend_across(work);
        turn_out(memory->blended, count, memory->across.count, from_row(work->result, done), true);
    }
}

/* Scratch holds a run of source rows that have been through the horizontal pass. When it is full,
 * the rows that are still needed move to its start. */
static void across_then_down(const patch *work) {
    passes_scratch *memory = work->memory;
    const table *down = &memory->down;
    int64_t columns = memory->across.count, pitch = scratch_pitch(columns);
    int64_t height = work->filter->down.sources;
    int64_t last_row = (work->planes - 1) * height + span_of(down);
    int64_t room = larger(NEAR_ROWS_BYTES / ELEMENT_BYTES / pitch, 2 * down->pitch + LANES);
    range held = {0, 0};
    for (int64_t plane = 0; plane < work->planes; plane++) {
        for (int64_t row = 0; row < down->count; row++) {
            taps own = down->found[row];
            int64_t first = plane * height + own.first;
            while (own.count > 0 && held.last < first + own.count) {
                if (held.last + LANES - held.first > room) {
                    int64_t kept = smaller(first, held.last);
                    memmove(memory->rows, memory->rows + (kept - held.first) * pitch,
                            (size_t)((held.last - kept) * pitch) * ELEMENT_BYTES);
                    held.first = kept;
                }
                int64_t count = smaller(LANES, last_row - held.last);
                turn_in(from_row(work->source, held.last), true, count, span_of(&memory->across),
                        memory->turned);
                blend_across(work);
                turn_out(memory->blended, count, columns,
                         (rows){memory->rows + (held.last - held.first) * pitch, pitch}, false);
                held.last += count;
            }
            runs from = {memory->rows + (own.count > 0 ? first - held.first : 0) * pitch, pitch,
                         own.count, down->weights + row * down->pitch};
            void *to = from_row(work->result, plane * down->count + row).first;
            if (work->filter->how == BLEND_MAXIMUM)
                blend_down(true, from, false, to, columns, work->result.end);
            else
                blend_down(false, from, false, to, columns, work->result.end);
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
        widest = clamp(ROWS_CELLS / (2 * filter->down.most_taps + LANES) - 2L * LANES, 0, widest);
    return widest;
}

/* Runs the tables on some planes. Their first target is the tile's cell number `offset`. */
static void run_patch(const separable *filter, const tile *part, int64_t offset, range planes) {
    passes_scratch *memory = part->scratch;
    int64_t width = filter->across.sources, height = filter->down.sources;
    int64_t count = planes.last - planes.first,
            top = planes.first * height + memory->down.sources.first;
    stored *x = (stored *)part->sources[0];
    stored *y = (stored *)part->output + planes.first * part->rows * part->columns + offset;
    /* Only where rows follow each other can a store run on into cells that are yet to come. */
    int64_t adjoining = memory->across.count == part->columns ? count * memory->down.count : 0;
    patch work = {
        filter,
        memory,
        {x + top * width + memory->across.sources.first, width, x + part->planes * height * width},
        {y, part->columns, y + adjoining * part->columns},
        count};
    if (memory->across.count >= LANES)
        work.result.end = (stored *)part->output + part->count;
    if (goes_across_first(filter))
        across_then_down(&work);
    else
        down_then_across(&work);
}

void passes_tile(const void *state, const tile *part) {
    const separable *filter = state;
    passes_scratch *memory = part->scratch;
    int64_t strip = divide_up(part->columns, divide_up(part->columns, widest_strip(filter)));
    int64_t band = targets_in_table(&filter->down);
    int64_t batch = part->rows <= band ? part->planes : 1;
    for (int64_t left = 0; left < part->columns; left += strip) {
        range columns = {part->column + left, part->column + smaller(left + strip, part->columns)};
        fill_table(&memory->across, &filter->across, columns, filter->how, memory->exact_weights);
        for (int64_t top = 0; top < part->rows; top += band) {
            range targets = {part->row + top, part->row + smaller(top + band, part->rows)};
            fill_table(&memory->down, &filter->down, targets, filter->how, memory->exact_weights);
            for (int64_t plane = 0; plane < part->planes; plane += batch)
                run_patch(filter, part, top * part->columns + left, (range){plane, plane + batch});
        }
    }
}

double passes_cell_ns(const separable *filter) {
    static const double tap_ns = 0.3 / LANES, turn_ns = 0.7 / LANES, row_ns = 5;
    const axis_map *down = &filter->down, *across = &filter->across;
    int64_t strip = smaller(widest_strip(filter), across->targets);
    if (strip == 0)
        return INFINITY;
    /* For each target cell, there are this many source columns, and this many rows to turn. */
    double span = fmin((double)(strip - 1) * across->advance + (double)across->reach,
                       (double)across->sources) /
                  (double)strip;
    bool across_first = goes_across_first(filter);
    double turned = across_first ? (double)down->sources / (double)down->targets : 1;
    double across_ns = (span + 1) * turn_ns + (double)(across->most_taps + 2) * tap_ns;
    double down_ns = (double)down->most_taps * tap_ns * (across_first ? 1 : span);
    /* A few long rows fill few lanes, and share their table with few others. */
    int64_t plane_cells = down->sources * across->sources;
    int64_t all_rows = td_tensor_count(filter->source) / plane_cells * down->targets;
    double alone_ns = (across_ns * LANES + 2 * (double)across->most_taps) / (double)all_rows;
    return down_ns + turned * across_ns + alone_ns + row_ns / (double)strip;
}
