#include "kernels/loops/pooling/winners.h"

/* The best so far in each lane, and where it was. */
typedef struct {
    vec best;
    mask where;
} leaders;

/* Once a lane has a NaN, only another NaN takes its place. */
ALWAYS_INLINE leaders challenge(leaders now, vec cells, mask where) {
    mask wins = (mask)(cells > now.best) | mask_unordered(cells, cells);
    return (leaders){vec_select(wins, cells, now.best),
                     (mask)vec_select(wins, (vec)where, (vec)now.where)};
}

/* The taps of a run that is short enough to be counted in a lane. */
ALWAYS_INLINE winner search_run(const element *plane, int64_t first, int64_t step, int64_t count) {
    winner found = {0, -1};
    if (count < LANES) {
        for (int64_t i = 0; i < count; i++)
            found = better_of(found, (winner){plane[first + i * step], first + i * step});
        return found;
    }
    /* The last vector overlaps the one before it, which leaves each lane's taps in order. */
    const element *x = plane + first;
    leaders lanes = {vec_splat(LOWEST), lane_numbers()};
    for (int64_t next = 0; next < count; next += LANES) {
        int64_t i = smaller(next, count - LANES);
        lanes =
            challenge(lanes, strip_gather(x + i * step, step), lane_numbers() + (lane_integer)i);
    }
    element best = max_of_lanes(lanes.best);
    mask ties = isnan(best) ? mask_unordered(lanes.best, lanes.best) : (mask)(lanes.best == best);
    vec places = __builtin_convertvector(lanes.where, vec) * (isnan(best) ? (element)1 : -1);
    element place = max_of_lanes(vec_select(ties, places, vec_splat(LOWEST)));
    return (winner){best, first + (int64_t)fabs(place) * step};
}

winner search_window(const window *fitted, const element *plane, int64_t row, int64_t column,
                     const pieces *cut, int64_t number) {
    enum { LONGEST_RUN = 1 << 20 };
    const window_axis *down = &fitted->down, *across = &fitted->across;
    range rows = window_taps(down, row), columns = window_taps(across, column);
    piece some = {{0, rows.last - rows.first}, {0, columns.last - columns.first}};
    if (cut->count > 1)
        some = piece_at(cut, number, (pair){some.rows.last, some.columns.last});
    winner found = {0, -1};
    for (int64_t i = some.rows.first; i < some.rows.last; i++) {
        for (int64_t j = some.columns.first; j < some.columns.last; j += LONGEST_RUN) {
            int64_t first = window_cell(down, row, rows.first + i) * across->size +
                            window_cell(across, column, columns.first + j);
            int64_t count = smaller(LONGEST_RUN, some.columns.last - j);
            found = better_of(found, across->dilation == 1
                                         ? search_run(plane, first, 1, count)
                                         : search_run(plane, first, across->dilation, count));
        }
    }
    return found;
}

/* Offsets within a window must fit in a lane. */
bool fits_in_strips(const window *fitted) {
    const window_axis *down = &fitted->down, *across = &fitted->across;
    return larger(window_reach(down), window_reach(across)) <= STRIP_REACH &&
           across->stride <= STRIP_REACH && window_reach(down) * across->size < INT32_MAX / 2;
}

/* One strip of a block. */
typedef struct {
    planes x;
    int64_t index, rows; /* its first tap in its first input row, and the count of those */
    int64_t start;       /* the column of that tap */
    int64_t width, kernel, stride, dilation;
} strip;

/* Finds the winner within each row. Padding is as low as a cell can be, so it cannot win by
 * challenge, and the first tap that is a cell leads to begin with. */
ALWAYS_INLINE void search_rows(strip own, bool edge, strips_scratch *memory) {
    int64_t span = strip_span(own.stride, larger((own.kernel - 1) * own.dilation + 1, 2));
    mask columns = strip_windows(own.stride) * (lane_integer)own.stride + (lane_integer)own.start;
    mask first = {0};
    for (int64_t tap = 1; edge && tap < own.kernel; tap++)
        first += (mask)(columns + first < 0) & (lane_integer)own.dilation;

    for (int64_t row = 0; row < own.rows; row++, own.index += own.width) {
        const element *from =
            edge ? strip_row(own.x, own.index, span, memory->spare) : own.x.cells + own.index;
        leaders lanes = {.where = first};
        _Pragma("GCC unroll 3") for (int64_t tap = 0; tap < own.kernel; tap++) {
            mask where = mask_splat((lane_integer)(tap * own.dilation));
            vec cells = strip_tap(from, own.stride, tap * own.dilation);
            if (edge)
                cells = vec_select(
                    (mask)((columns + where >= 0) & (columns + where < (lane_integer)own.width)),
                    cells, vec_splat(LOWEST));
            lanes = tap == 0 ? (leaders){cells, first} : challenge(lanes, cells, where);
        }
        memory->row_best[row] = lanes.best;
        memory->row_offsets[row] = lanes.where;
    }
}

ALWAYS_INLINE void search_rows_as(strip own, int64_t kernel, int64_t stride, int64_t dilation,
                                  strips_scratch *memory) {
    own.kernel = kernel;
    own.stride = stride;
    own.dilation = dilation;
    int64_t span = strip_span(stride, larger((kernel - 1) * dilation + 1, 2));
    if (own.start < 0 || own.start + span > own.width)
        search_rows(own, true, memory);
    else
        search_rows(own, false, memory);
}

static void search_across(const window_axis *across, strip own, strips_scratch *memory) {
    bool halving = across->stride == 2 && across->dilation == 1;
    if (halving && across->kernel == 2)
        search_rows_as(own, 2, 2, 1, memory);
    else if (halving && across->kernel == 3)
        search_rows_as(own, 3, 2, 1, memory);
    else if (across->stride == 1)
        search_rows_as(own, across->kernel, 1, across->dilation, memory);
    else
        search_rows_as(own, across->kernel, across->stride, across->dilation, memory);
}

void search_strips(const window *fitted, planes x, int64_t plane, range rows, range columns,
                   strips_scratch *memory) {
    const window_axis down = fitted->down, *across = &fitted->across;
    int64_t width = across->size, pitch = round_up(columns.last - columns.first, LANES);
    int64_t top = larger(window_cell(&down, rows.first, 0), 0);
    int64_t bottom = smaller(window_cell(&down, rows.last - 1, down.kernel - 1) + 1, down.size);
    int64_t stride = across->stride, reach = window_reach(&down);
    mask row_step = mask_splat((lane_integer)(down.kernel > 1 ? down.dilation * width : 0));

    for (int64_t column = 0; column < pitch; column += LANES) {
        int64_t start = window_cell(across, columns.first + column, 0);
        search_across(
            across,
            (strip){x, (plane * down.size + top) * width + start, bottom - top, start, width},
            memory);
        lane_integer *offsets = memory->offsets + column;
        for (int64_t row = rows.first; row < rows.last; row++, offsets += pitch) {
            int64_t origin = window_cell(&down, row, 0), i = origin;
            while (i < 0)
                i += down.dilation;
            mask above = mask_splat((lane_integer)((i - origin) * width));
            leaders lanes = {memory->row_best[i - top], memory->row_offsets[i - top] + above};
            for (int64_t end = smaller(origin + reach, bottom); (i += down.dilation) < end;) {
                above += row_step;
                lanes = challenge(lanes, memory->row_best[i - top],
                                  memory->row_offsets[i - top] + above);
            }
            vec_store((element *)offsets, strip_in_order((vec)lanes.where, stride));
        }
    }
}
