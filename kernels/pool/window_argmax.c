#include "kernels/pool/window_argmax.h"

#include "kernels/pool/geometry.h"
#include "kernels/simd/runs.h"

/* The taps of a run that is short enough to be counted in a lane. */
ALWAYS_INLINE argmax search_run(const element *plane, int64_t first, int64_t tap_stride,
                                int64_t count) {
    argmax found = NO_ARGMAX;
    if (count < LANES) {
        for (int64_t i = 0; i < count; i++)
            found = later_argmax(found,
                                 (argmax){plane[first + i * tap_stride], first + i * tap_stride});
        return found;
    }
    /* The last vector overlaps the one before it, which leaves each lane's taps in order. */
    const element *x = plane + first;
    lane_argmax lanes = {vec_splat(LOWEST), lane_numbers()};
    for (int64_t next = 0; next < count; next += LANES) {
        int64_t i = smaller(next, count - LANES);
        lanes = update_argmax(lanes, load_strided(x + i * tap_stride, tap_stride),
                              lane_numbers() + (lane_integer)i);
    }
    element best = max_of_lanes(lanes.best);
    mask ties = isnan(best) ? mask_unordered(lanes.best, lanes.best) : (mask)(lanes.best == best);
    vec places = __builtin_convertvector(lanes.where, vec) * (isnan(best) ? (element)1 : -1);
    element place = max_of_lanes(vec_select(ties, places, vec_splat(LOWEST)));
    return (argmax){best, first + (int64_t)fabs(place) * tap_stride};
}

argmax search_window(const window *fitted, const element *plane, int64_t row, int64_t column,
                     const rectangle *numbers) {
    enum { LONGEST_RUN = 1 << 20 };
    const window_axis *down = &fitted->down, *across = &fitted->across;
    range rows = window_taps(down, row), columns = window_taps(across, column);
    rectangle some = {{0, length_of(rows)}, {0, length_of(columns)}};
    if (numbers)
        some = (rectangle){overlap_of(some.rows, numbers->rows),
                           overlap_of(some.columns, numbers->columns)};
    argmax found = NO_ARGMAX;
    for (int64_t i = some.rows.first; i < some.rows.last; i++) {
        for (int64_t j = some.columns.first; j < some.columns.last; j += LONGEST_RUN) {
            int64_t first = window_index(down, row, rows.first + i) * across->size +
                            window_index(across, column, columns.first + j);
            int64_t count = smaller(LONGEST_RUN, some.columns.last - j);
            found = later_argmax(found, across->dilation == 1
                                            ? search_run(plane, first, 1, count)
                                            : search_run(plane, first, across->dilation, count));
        }
    }
    return found;
}

double search_window_ns(const window *fitted, int64_t tap_count) {
    enum { LINE_ELEMENTS = 64 / ELEMENT_BYTES, MISS_NS = 5 };
    const int lanes = LANES;
    int64_t dilation = fitted->across.dilation;
    double columns = (double)smaller(tap_count, window_most_taps(&fitted->across));
    double tap_ns = dilation == 1 ? 1.2 / lanes : dilation < LINE_ELEMENTS ? 0.5 : MISS_NS;
    return 10 + (double)tap_count / columns *
                    fmin(3 + fmax(1.5, tap_ns) * columns, 10 + tap_ns * columns);
}

/* The elements under a block must be few enough to count in a lane. */
bool fits_in_lanes(const window *fitted) {
    const window_axis *down = &fitted->down, *across = &fitted->across;
    return larger(window_reach(down), window_reach(across)) <= VECTOR_REACH &&
           across->stride <= VECTOR_REACH &&
           smaller(down->size, BLOCK_ROWS) * across->size < INT32_MAX / 2;
}

/* A block, and the vector of its columns that is next. */
typedef struct {
    const struct window_block *block;
    struct search_scratch *memory;
    input_planes x;
    int64_t top, rows, origin; /* the block's input rows, and the element that starts the first */
    int64_t column, start; /* the vector's first window in the block, and its first tap's column */
    const element *x_ahead, *grad_ahead;
} column_block;

/* One axis, with constants where they are known. */
ALWAYS_INLINE window_axis known_as(window_axis axis, int64_t kernel, int64_t stride) {
    return (window_axis){axis.size, kernel, stride, 1, axis.before};
}

ALWAYS_INLINE int64_t span_of(window_axis across) {
    return vector_span(across.stride, larger(window_reach(&across), 2));
}

/* Finds the argmax within each row. It starts at the first tap inside the input, and padding is too
 * low to replace that. */
ALWAYS_INLINE void search_rows(window_axis across, bool edge, column_block *own) {
    struct search_scratch *memory = own->memory;
    mask columns =
        lane_windows(across.stride) * (lane_integer)across.stride + (lane_integer)own->start;
    mask first = {0}, row_indices = columns, width = mask_splat((lane_integer)across.size);
    for (int64_t tap = 1; edge && tap < across.kernel; tap++)
        first += (mask)(columns + first < 0) & (lane_integer)across.dilation;

    int64_t index = own->origin + own->start;
    for (int64_t row = 0; row < own->rows; row++, index += across.size, row_indices += width) {
        const element *from = edge ? readable_row(own->x, index, span_of(across), memory->spare)
                                   : own->x.data + index;
        lane_argmax lanes = {.where = first};
        _Pragma("GCC unroll 3") for (int64_t tap = 0; tap < across.kernel; tap++) {
            mask where = mask_splat((lane_integer)(tap * across.dilation));
            vec values = load_tap(from, across.stride, tap * across.dilation);
            if (edge)
                values = vec_select((mask)((columns + where >= 0) & (columns + where < width)),
                                    values, vec_splat(LOWEST));
            lanes = tap == 0 ? (lane_argmax){values, first} : update_argmax(lanes, values, where);
        }
        memory->row_best[row] = lanes.best;
        memory->row_indices[row] = row_indices + lanes.where;
        prefetch_bytes(own->x_ahead += across.stride * LANES, VECTOR_BYTES);
    }
}

ALWAYS_INLINE mask search_column(const struct search_scratch *memory, int64_t row,
                                 int64_t tap_stride, int64_t count) {
    lane_argmax lanes = {memory->row_best[row], memory->row_indices[row]};
    _Pragma("GCC unroll 2") for (int64_t tap = 1; tap < count; tap++) lanes =
        update_argmax(lanes, memory->row_best[row + tap * tap_stride],
                      memory->row_indices[row + tap * tap_stride]);
    return lanes.where;
}

/* Finds the argmax among each window's rows. A narrow row of them runs on into the next. */
ALWAYS_INLINE void search_columns(window_axis down, int64_t stride_across, column_block *own) {
    const struct window_block block = *own->block;
    lane_integer *indices = own->memory->indices + own->column;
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
            vec_store((element *)indices, windows_in_order((vec)found, stride_across));
            indices += length_of(block.columns);
            prefetch_bytes(own->grad_ahead += LANES, VECTOR_BYTES);
        }
    }
}

ALWAYS_INLINE void search_block(window_axis down, window_axis across, column_block own) {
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

int64_t search_lanes(const window *fitted, input_planes x, const struct window_block *block,
                     struct search_scratch *memory) {
    window_axis down = fitted->down, across = fitted->across;
    int64_t top = larger(window_index(&down, block->rows.first, 0), 0);
    int64_t bottom =
        smaller(window_index(&down, block->rows.last - 1, down.kernel - 1) + 1, down.size);
    int64_t rows = (block->planes.last - 1 - block->planes.first) * down.size + bottom - top;
    int64_t origin = (block->planes.first * down.size + top) * across.size;
    column_block own = {
        block,      memory, x, top, rows, origin, .x_ahead = x.data + origin + rows * across.size,
        block->grad};

    if (is_square_window(fitted, 2, 2))
        search_block(known_as(down, 2, 2), known_as(across, 2, 2), own);
    else if (is_square_window(fitted, 3, 2))
        search_block(known_as(down, 3, 2), known_as(across, 3, 2), own);
    else if (is_square_window(fitted, 3, 1))
        search_block(known_as(down, 3, 1), known_as(across, 3, 1), own);
    else if (is_square_window(fitted, 3, 3))
        search_block(known_as(down, 3, 3), known_as(across, 3, 3), own);
    else if (is_square_window(fitted, 4, 4))
        search_block(known_as(down, 4, 4), known_as(across, 4, 4), own);
    else if (across.stride == 1 && across.dilation == 1)
        search_block(down, known_as(across, across.kernel, 1), own);
    else
        search_block(down, across, own);
    return origin;
}
