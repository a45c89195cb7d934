#include "kernels/pool/winners.h"

#include "kernels/pool/geometry.h"
#include "kernels/simd/runs.h"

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
    piece some = {{0, length_of(rows)}, {0, length_of(columns)}};
    if (cut->count > 1)
        some = piece_at(cut, number, (pair){some.rows.last, some.columns.last});
    winner found = {0, -1};
    for (int64_t i = some.rows.first; i < some.rows.last; i++) {
        for (int64_t j = some.columns.first; j < some.columns.last; j += LONGEST_RUN) {
            int64_t first = window_index(down, row, rows.first + i) * across->size +
                            window_index(across, column, columns.first + j);
            int64_t count = smaller(LONGEST_RUN, some.columns.last - j);
            found = better_of(found, across->dilation == 1
                                         ? search_run(plane, first, 1, count)
                                         : search_run(plane, first, across->dilation, count));
        }
    }
    return found;
}

/* The cells under a block must be few enough to count in a lane. */
bool fits_in_strips(const window *fitted) {
    const window_axis *down = &fitted->down, *across = &fitted->across;
    return larger(window_reach(down), window_reach(across)) <= STRIP_REACH &&
           across->stride <= STRIP_REACH &&
           smaller(down->size, BLOCK_ROWS) * across->size < INT32_MAX / 2;
}

/* A block, and the strip of it that is next. */
typedef struct {
    const window_block *block;
    strips_scratch *memory;
    planes x;
    int64_t top, rows, origin; /* the block's input rows, and the cell that starts the first */
    int64_t column, start; /* the strip's first window in the block, and its first tap's column */
    const element *x_ahead, *grad_ahead;
} strip;

/* One axis, with constants where they are known. */
ALWAYS_INLINE window_axis known_as(window_axis axis, int64_t kernel, int64_t stride) {
    return (window_axis){axis.size, kernel, stride, 1, axis.before};
}

ALWAYS_INLINE int64_t span_of(window_axis across) {
    return strip_span(across.stride, larger(window_reach(&across), 2));
}

/* Finds the winner within each row. Padding is as low as a cell can be, so it cannot win by
 * challenge, and the first tap that is a cell leads to begin with. */
ALWAYS_INLINE void search_rows(window_axis across, bool edge, strip *own) {
    strips_scratch *memory = own->memory;
    mask columns =
        strip_windows(across.stride) * (lane_integer)across.stride + (lane_integer)own->start;
    mask first = {0}, row_cells = columns, width = mask_splat((lane_integer)across.size);
    for (int64_t tap = 1; edge && tap < across.kernel; tap++)
        first += (mask)(columns + first < 0) & (lane_integer)across.dilation;

    int64_t index = own->origin + own->start;
    for (int64_t row = 0; row < own->rows; row++, index += across.size, row_cells += width) {
        const element *from =
            edge ? strip_row(own->x, index, span_of(across), memory->spare) : own->x.cells + index;
        leaders lanes = {.where = first};
        _Pragma("GCC unroll 3") for (int64_t tap = 0; tap < across.kernel; tap++) {
            mask where = mask_splat((lane_integer)(tap * across.dilation));
            vec cells = strip_tap(from, across.stride, tap * across.dilation);
            if (edge)
                cells = vec_select((mask)((columns + where >= 0) & (columns + where < width)),
                                   cells, vec_splat(LOWEST));
            lanes = tap == 0 ? (leaders){cells, first} : challenge(lanes, cells, where);
        }
        memory->row_best[row] = lanes.best;
        memory->row_cells[row] = row_cells + lanes.where;
        prefetch_bytes(own->x_ahead += across.stride * LANES, VECTOR_BYTES);
    }
}

ALWAYS_INLINE mask search_column(const strips_scratch *memory, int64_t row, int64_t step,
                                 int64_t count) {
    leaders lanes = {memory->row_best[row], memory->row_cells[row]};
    _Pragma("GCC unroll 2") for (int64_t tap = 1; tap < count; tap++) lanes =
        challenge(lanes, memory->row_best[row + tap * step], memory->row_cells[row + tap * step]);
    return lanes.where;
}

/* Finds the winner among each window's rows. A narrow row of them runs on into the next. */
ALWAYS_INLINE void search_columns(window_axis down, int64_t stride_across, strip *own) {
    const window_block block = *own->block;
    lane_integer *cells = own->memory->cells + own->column;
    uint64_t whole = (uint64_t)larger(down.size - window_reach(&down) + 1, 0);
    for (int64_t plane = 0; plane < length_of(block.planes); plane++) {
        int64_t above = plane * down.size - own->top;
        for (int64_t row = block.rows.first; row < block.rows.last; row++) {
            int64_t first = window_index(&down, row, 0);
            mask found;
            if (__builtin_expect((uint64_t)first < whole, true)) {
                found = search_column(own->memory, above + first, down.dilation, down.kernel);
            } else {
                range inside = window_taps(&down, row);
                found = search_column(own->memory, above + window_index(&down, row, inside.first),
                                      down.dilation, length_of(inside));
            }
            vec_store((element *)cells, strip_in_order((vec)found, stride_across));
            cells += length_of(block.columns);
            prefetch_bytes(own->grad_ahead += LANES, VECTOR_BYTES);
        }
    }
}

ALWAYS_INLINE void search_block(window_axis down, window_axis across, strip own) {
    range columns = own.block->columns;
    for (int64_t next = 0; next < length_of(columns); next += LANES) {
        own.column = clamp(length_of(columns) - LANES, 0, next);
        own.start = window_index(&across, columns.first + own.column, 0);
        if (own.start < 0 || own.start + span_of(across) > across.size)
            search_rows(across, true, &own);
        else
            search_rows(across, false, &own);
        search_columns(down, across.stride, &own);
    }
}

/* For global pooling, the lanes are planes instead. Spare ones repeat the last. */
static void search_small_planes(const element *x, int64_t cells, const window_block *block,
                                lane_integer *found) {
    int64_t count = length_of(block->planes);
    for (int64_t first = 0; first < count; first += LANES) {
        mask starts = (lane_numbers() + (lane_integer)first) * (lane_integer)cells;
        leaders lanes = {vec_splat(LOWEST), starts};
        /* The last square overlaps the one before it, and no cell wins for being seen twice. */
        for (int64_t next = 0; next < cells; next += LANES) {
            int64_t column = smaller(next, cells - LANES), done = first * cells + column * LANES;
            prefetch_bytes(x + count * cells + done, LANES * VECTOR_BYTES);
            prefetch_bytes(block->y + done, LANES * VECTOR_BYTES);
            vec square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] = vec_load(x + smaller(first + i, count - 1) * cells + column);
            vec_transpose(square);
            mask where = starts + (lane_integer)column;
            UNROLL
            for (int i = 0; i < LANES; i++, where += 1)
                lanes = challenge(lanes, square[i], where);
        }
        vec_store((element *)(found + first), (vec)lanes.where);
    }
}

int64_t search_strips(const window *fitted, planes x, const window_block *block,
                      strips_scratch *memory) {
    window_axis down = fitted->down, across = fitted->across;
    int64_t top = larger(window_index(&down, block->rows.first, 0), 0);
    int64_t bottom =
        smaller(window_index(&down, block->rows.last - 1, down.kernel - 1) + 1, down.size);
    int64_t rows = (block->planes.last - 1 - block->planes.first) * down.size + bottom - top;
    int64_t origin = (block->planes.first * down.size + top) * across.size;
    strip own = {
        block,      memory, x, top, rows, origin, .x_ahead = x.cells + origin + rows * across.size,
        block->grad};

    if (is_small_global_window(fitted, LANES))
        search_small_planes(x.cells + origin, across.size, block, memory->cells);
    else if (is_square_window(fitted, 2, 2))
        search_block(known_as(down, 2, 2), known_as(across, 2, 2), own);
    else if (is_square_window(fitted, 3, 2))
        search_block(known_as(down, 3, 2), known_as(across, 3, 2), own);
    else if (is_square_window(fitted, 3, 1))
        search_block(known_as(down, 3, 1), known_as(across, 3, 1), own);
    else if (across.stride == 1 && across.dilation == 1)
        search_block(down, known_as(across, across.kernel, 1), own);
    else
        search_block(down, across, own);
    return origin;
}
