#include "kernels/conv/stage.h"

#include "kernels/simd/shuffle.h"

enum {
    /* With more filters than this to share them, packed patches are quicker. */
    MOST_OUTPUTS = 8,
    MOST_REACH = 128,
    MOST_COLUMNS = 256,
    GOOD_BYTES = 64 << 10,
};

static int64_t cells_under(const window_axis *axis, int64_t positions) {
    return (positions - 1) * axis->stride + window_reach(axis);
}

/* A row has `stride` parts, each with room for the zeros that fill up the last vectors. */
static int64_t part_length(const window_axis *across, int64_t spread, int64_t positions) {
    return round_up(divide_up(cells_under(across, positions), across->stride) + spread * LANES,
                    LANES);
}

static bool suits_stage(const window_axis *axis, int64_t spread) {
    return axis->stride <= 2 && spread <= 2 && window_reach(axis) <= MOST_REACH;
}

pair stage_limits(const layer *shape, pair spread) {
    const window_axis *down = &shape->window.down, *across = &shape->window.across;
    int64_t taps = window_tap_count(&shape->window), terms = shape->inputs * taps;
    /* Spread cells are mostly zeros, which cost as much as any others. */
    int64_t waste = smaller(spread.height, 2) * smaller(spread.width, 2);
    if (!suits_stage(down, spread.height) || !suits_stage(across, spread.width) ||
        shape->outputs * waste > MOST_OUTPUTS || terms > STENCIL_TERMS || terms == 0 ||
        (taps == 1 && terms > 1))
        return (pair){0, 0};
    int64_t columns = round_up(even_block_size(across->count, MOST_COLUMNS), LANES);
    int64_t row_bytes =
        part_length(across, spread.width, columns) * across->stride * shape->inputs * ELEMENT_BYTES;
    if (cells_under(down, STENCIL_ROWS) * row_bytes > STAGE_BYTES)
        return (pair){0, 0};
    int64_t rows = (GOOD_BYTES / row_bytes - cells_under(down, 0)) / down->stride;
    return (pair){larger(rows / STENCIL_ROWS, 1) * STENCIL_ROWS, columns};
}

void prepare_stage(stage *room, element *data, const window *fitted, pair spread, int64_t planes) {
    const window_axis *down = &fitted->down, *across = &fitted->across;
    int64_t part = part_length(across, spread.width, across->count), pitch = part * across->stride;
    int64_t shift = across->stride - 1;
    room->data = data;
    room->plane_stride = cells_under(down, round_up(down->count, STENCIL_ROWS)) * pitch;
    room->position_step = down->stride * pitch;
    room->kernel = (pair){down->kernel, across->kernel};
    room->taps_follow_positions = down->stride == down->dilation;
    room->tap_count = 0;
    for (int64_t row = 0; row < down->kernel; row++) {
        for (int64_t column = 0; column < across->kernel; column++) {
            int64_t x = column * across->dilation;
            room->taps[room->tap_count++] =
                (int32_t)(row * down->dilation * pitch + (x & shift) * part + (x >> shift));
        }
    }
    room->rows =
        indices_inside(down->before, spread.height, down->size, cells_under(down, down->count));
    room->columns = indices_inside(across->before, spread.width, across->size,
                                   cells_under(across, across->count));
    if (length_of(room->columns) == 0)
        room->rows = (range){0, 0};
    room->width = across->size;
    room->row_stride = spread.height * pitch;
    room->stride = across->stride;
    room->spread = spread.width;
    for (int i = 0; i < 2; i++) {
        int64_t x = room->columns.first * spread.width + across->before + i;
        room->starts[i] = (room->rows.first * spread.height + down->before) * pitch +
                          (x & shift) * part + (x >> shift);
    }
    memset(data, 0, (size_t)(planes * room->plane_stride) * ELEMENT_BYTES);
}

/* Takes `count` cells, up to `stride` vectors. The zeros after the last fall on padding. */
ALWAYS_INLINE void stage_cells(element *to, int64_t to_odds, const element *from, int64_t count,
                               int stride, int spread) {
    vec first = vec_load_up_to(from, count), zeros = {0};
    if (stride == 2) {
        vec second = count == 2 * (int64_t)LANES ? vec_load(from + LANES)
                     : count > LANES             ? vec_load_first(from + LANES, count - LANES)
                                                 : zeros;
        vec_store(to, vec_evens(first, second));
        vec_store(to + to_odds, vec_odds(first, second));
    } else if (spread == 2) {
        vec_store(to, vec_zip_low(first, zeros));
        vec_store(to + LANES, vec_zip_high(first, zeros));
    } else {
        vec_store(to, first);
    }
}

ALWAYS_INLINE void stage_rows(const stage *room, element *to, const element *from, int stride,
                              int spread) {
    int64_t step = (int64_t)stride * LANES, to_odds = room->starts[1] - room->starts[0];
    int64_t rest = length_of(room->columns) % step, whole = length_of(room->columns) - rest;
    int64_t width = room->width, row_stride = room->row_stride;
    for (int64_t rows = length_of(room->rows); rows > 0; rows--, from += width, to += row_stride) {
        element *next = to;
        for (int64_t x = 0; x < whole; x += step, next += (int64_t)spread * LANES)
            stage_cells(next, to_odds, from + x, step, stride, spread);
        if (rest > 0)
            stage_cells(next, to_odds, from + whole, rest, stride, spread);
    }
}

void stage_plane(const stage *room, int64_t number, const element *plane) {
    if (length_of(room->rows) == 0)
        return;
    element *to = room->data + number * room->plane_stride + room->starts[0];
    const element *from = plane + room->rows.first * room->width + room->columns.first;
    if (room->stride == 2)
        stage_rows(room, to, from, 2, 1);
    else if (room->spread == 2)
        stage_rows(room, to, from, 1, 2);
    else
        stage_rows(room, to, from, 1, 1);
}

double stencil_ns(const window *fitted, pair size, int64_t inputs, int64_t outputs) {
    const double term_ns = 0.25, plane_ns = 15;
    double vectors = (double)divide_up(size.width, LANES);
    double staged = (double)(cells_under(&fitted->down, size.height) * fitted->across.stride);
    double sums = (double)(outputs * round_up(size.height, STENCIL_ROWS));
    return (double)inputs * (plane_ns + staged * (vectors + 1) * PACK_VECTOR_NS / 2) +
           sums * vectors * ((double)(inputs * window_tap_count(fitted)) * term_ns + 1);
}
