#include "kernels/conv/nchw/padded_planes.h"

#include "kernels/simd/shuffle.h"

enum {
    /* With more filters than this to share them, packed patches are quicker. */
    MAX_OUTPUTS = 8,
    /* A filter of more weights than this has so few channels that a GEMM would be thinner still. */
    MAX_DEEP_WEIGHTS = 1024,
    FEW_CHANNELS = 4,
    MAX_COLUMNS = 256,
    GOOD_BYTES = 64 << 10,
};

static int64_t pixels_under(const window_axis *axis, int64_t positions) {
    return (positions - 1) * axis->stride + window_reach(axis);
}

/* A row has `stride` parts, each with room for the zeros that fill up the last vectors. */
static int64_t part_length(const window_axis *across, int64_t spread, int64_t positions) {
    return round_up(divide_up(pixels_under(across, positions), across->stride) + spread * LANES,
                    LANES);
}

static bool suits_stencil(const window_axis *axis, int64_t spread) {
    return axis->stride <= 2 && spread <= 2 && window_reach(axis) <= STENCIL_REACH;
}

pair stencil_limits(const conv_shape *shape, pair spread) {
    const window_axis *down = &shape->window.down, *across = &shape->window.across;
    int64_t taps = window_tap_count(&shape->window), weights = shape->in_channels * taps;
    /* Spread pixels are mostly zeros, which cost as much as any others. */
    int64_t waste = smaller(spread.height, 2) * smaller(spread.width, 2);
    if (!suits_stencil(down, spread.height) || !suits_stencil(across, spread.width) ||
        shape->out_channels * waste > MAX_OUTPUTS ||
        weights > (shape->in_channels <= FEW_CHANNELS ? STENCIL_WEIGHTS : MAX_DEEP_WEIGHTS) ||
        weights == 0 || (taps == 1 && weights > 1))
        return (pair){0, 0};
    int64_t columns = round_up(even_block_size(across->count, MAX_COLUMNS), LANES);
    int64_t row_bytes = part_length(across, spread.width, columns) * across->stride *
                        shape->in_channels * ELEMENT_BYTES;
    if (pixels_under(down, STENCIL_ROWS) * row_bytes > PADDED_BYTES)
        return (pair){0, 0};
    int64_t rows = (GOOD_BYTES / row_bytes - pixels_under(down, 0)) / down->stride;
    return (pair){larger(rows / STENCIL_ROWS, 1) * STENCIL_ROWS, columns};
}

void prepare_padded_planes(padded_planes *padded, element *data, const window *fitted, pair spread,
                           int64_t planes) {
    const window_axis *down = &fitted->down, *across = &fitted->across;
    int64_t part = part_length(across, spread.width, across->count),
            row_stride = part * across->stride;
    int64_t shift = across->stride - 1;
    padded->data = data;
    padded->plane_stride = pixels_under(down, round_up(down->count, STENCIL_ROWS)) * row_stride;
    padded->position_stride = down->stride * row_stride;
    padded->kernel = (pair){down->kernel, across->kernel};
    padded->taps_follow_positions = down->stride == down->dilation;
    padded->tap_count = window_tap_count(fitted);
    padded->tap_row_stride = down->dilation * row_stride;
    for (int64_t column = 0; column < across->kernel; column++) {
        int64_t x = column * across->dilation;
        padded->tap_columns[column] = (int32_t)((x & shift) * part + (x >> shift));
    }
    padded->rows =
        indices_inside(down->before, spread.height, down->size, pixels_under(down, down->count));
    padded->columns = indices_inside(across->before, spread.width, across->size,
                                     pixels_under(across, across->count));
    if (length_of(padded->columns) == 0)
        padded->rows = (range){0, 0};
    padded->width = across->size;
    padded->row_stride = spread.height * row_stride;
    padded->stride = across->stride;
    padded->spread = spread.width;
    for (int i = 0; i < 2; i++) {
        int64_t x = padded->columns.first * spread.width + across->before + i;
        padded->starts[i] = (padded->rows.first * spread.height + down->before) * row_stride +
                            (x & shift) * part + (x >> shift);
    }
    memset(data, 0, (size_t)(planes * padded->plane_stride) * ELEMENT_BYTES);
}

/* Takes `count` pixels, up to `stride` vectors. The zeros after the last fall on padding. */
ALWAYS_INLINE void copy_pixels(element *to, int64_t to_odds, const element *from, int64_t count,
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

ALWAYS_INLINE void copy_rows(const padded_planes *padded, element *to, const element *from,
                             int stride, int spread) {
    int64_t step = (int64_t)stride * LANES, to_odds = padded->starts[1] - padded->starts[0];
    int64_t rest = length_of(padded->columns) % step, whole = length_of(padded->columns) - rest;
    int64_t width = padded->width, row_stride = padded->row_stride;
    for (int64_t rows = length_of(padded->rows); rows > 0;
         rows--, from += width, to += row_stride) {
        element *next = to;
        for (int64_t x = 0; x < whole; x += step, next += (int64_t)spread * LANES)
            copy_pixels(next, to_odds, from + x, step, stride, spread);
        if (rest > 0)
            copy_pixels(next, to_odds, from + whole, rest, stride, spread);
    }
}

void copy_padded_plane(const padded_planes *padded, int64_t number, const element *plane) {
    if (length_of(padded->rows) == 0)
        return;
    element *to = padded->data + number * padded->plane_stride + padded->starts[0];
    const element *from = plane + padded->rows.first * padded->width + padded->columns.first;
    if (padded->stride == 2)
        copy_rows(padded, to, from, 2, 1);
    else if (padded->spread == 2)
        copy_rows(padded, to, from, 1, 2);
    else
        copy_rows(padded, to, from, 1, 1);
}

double stencil_ns(const window *fitted, pair size, int64_t inputs, int64_t outputs) {
    const double fma_ns = 0.25, plane_ns = 15;
    double vectors = (double)divide_up(size.width, LANES);
    double copied = (double)(pixels_under(&fitted->down, size.height) * fitted->across.stride);
    double sums = (double)(outputs * round_up(size.height, STENCIL_ROWS));
    return (double)inputs * (plane_ns + copied * (vectors + 1) * PACK_VECTOR_NS / 2) +
           sums * vectors * ((double)(inputs * window_tap_count(fitted)) * fma_ns + 1);
}
