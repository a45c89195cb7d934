/* A vector of neighbouring windows moves down the plane. Each row is reduced once, and stays in a
 * register for as long as windows cover it. */
#include "kernels/pool/geometry.h"
#include "kernels/pool/tiles.h"
#include "kernels/pool/window_vector.h"
#include "kernels/simd/runs.h"

enum {
    WIDEST_KERNEL = 5,
    BLOCK_BYTES = 16 << 10, /* the input that neighbouring vectors find in the first-level cache */
    MIN_BAND_ROWS = 8,
};

/* These are compile-time constants in each copy of the loops. */
typedef struct {
    int kernel, stride;
    bool mean;
    bool edge; /* whether some taps may be outside their row, or some lanes outside the tile */
} specialization;

/* Some rows of the result in some planes, and the vector of columns that is next. */
typedef struct {
    const pooling_axis *down, *across;
    input_planes x;
    element *y, *y_end; /* the vector's first output, and the end of the tile */
    int64_t columns;    /* of the tile */
    range planes, rows;
    int64_t start; /* the column under the vector's first tap */
    /* The processor does not see that blocks go through memory in order, so each vector of columns
     * prefetches its share of the next block. */
    const element *x_ahead, *y_ahead;
} block;

ALWAYS_INLINE vec reduce_taps(specialization shape, const vec *values) {
    vec total = values[0];
    UNROLL
    for (int i = 1; i < shape.kernel; i++)
        total = shape.mean ? total + values[i] : vec_max(total, values[i]);
    /* vec_max keeps a NaN in the last place by itself. */
    UNROLL
    for (int i = 1; i < shape.kernel; i += 2)
        total = shape.mean ? total : with_nan(total, mask_unordered(values[i - 1], values[i]));
    return total;
}

/* Holds for the windows whose element at `start` + lane * stride is from 0 to size - 1. */
ALWAYS_INLINE mask lanes_inside(specialization shape, int64_t start, int64_t size) {
    range inside = indices_inside(start, shape.stride, LANES, size);
    mask windows = lane_windows(shape.stride);
    return (mask)((windows >= (lane_integer)inside.first) & (windows < (lane_integer)inside.last));
}

ALWAYS_INLINE vec reduce_row(specialization shape, const block *part, const mask *inside,
                             int64_t row, int64_t index) {
    vec padding = vec_splat(padding_in(shape.mean)), values[WIDEST_KERNEL];
    if (__builtin_expect((uint64_t)row >= (uint64_t)part->down->window.size, false))
        return padding;
    element spare[2 * LANES + WIDEST_KERNEL];
    const element *from =
        shape.edge ? readable_row(part->x, index, vector_span(shape.stride, shape.kernel), spare)
                   : part->x.data + index;
    UNROLL
    for (int tap = 0; tap < shape.kernel; tap++) {
        values[tap] = load_tap(from, shape.stride, tap);
        if (shape.edge)
            values[tap] = shape.mean ? (vec)((mask)values[tap] & inside[tap])
                                     : vec_select(inside[tap], values[tap], padding);
    }
    return reduce_taps(shape, values);
}

/* The elements that count towards a mean's divisor. */
ALWAYS_INLINE range counted_indices(const pooling_axis *axis) {
    return axis->count_pads ? (range){-axis->window.before, axis->window.size + axis->window.after}
                            : (range){0, axis->window.size};
}

ALWAYS_INLINE vec counted_columns(specialization shape, const block *part) {
    if (!shape.edge)
        return vec_splat((element)shape.kernel);
    range counted = counted_indices(part->across);
    vec count = {0};
    UNROLL
    for (int tap = 0; tap < shape.kernel; tap++) {
        mask inside = lanes_inside(shape, part->start + tap - counted.first, length_of(counted));
        count += (vec)(inside & (mask)vec_splat(1));
    }
    return count;
}

/* The means of the windows whose first tap is in `row`. */
ALWAYS_INLINE vec divided(specialization shape, vec sums, vec columns, range counted, int64_t row) {
    vec area = columns * (element)shape.kernel;
    uint64_t whole = (uint64_t)larger(length_of(counted) - shape.kernel + 1, 0);
    if (__builtin_expect((uint64_t)(row - counted.first) >= whole, false))
        area = columns *
               (element)(smaller(row + shape.kernel, counted.last) - larger(row, counted.first));
    return vec_plain_nan(sums / area);
}

ALWAYS_INLINE void pool_columns(specialization shape, block *part) {
    int64_t height = part->down->window.size, width = part->across->window.size;
    mask inside[WIDEST_KERNEL];
    UNROLL
    for (int tap = 0; tap < shape.kernel; tap++)
        inside[tap] = lanes_inside(shape, part->start + tap, width);
    vec columns = counted_columns(shape, part), rows[WIDEST_KERNEL];
    range counted = counted_indices(part->down);
    int kept = shape.kernel - shape.stride, consumed = shape.stride * shape.stride * LANES;
    int64_t top = part->rows.first * shape.stride - part->down->window.before;
    int64_t bottom = part->rows.last * shape.stride - part->down->window.before;
    element *y = part->y;

    for (int64_t plane = part->planes.first; plane < part->planes.last; plane++) {
        int64_t index = (plane * height + top) * width + part->start;
        UNROLL
        for (int i = 0; i < kept; i++, index += width)
            rows[i] = reduce_row(shape, part, inside, top + i, index);
        for (int64_t row = top; row < bottom; row += shape.stride, y += part->columns) {
            UNROLL
            for (int i = kept; i < shape.kernel; i++, index += width)
                rows[i] = reduce_row(shape, part, inside, row + i, index);
            vec total = reduce_taps(shape, rows);
            total = windows_in_order(
                shape.mean ? divided(shape, total, columns, counted, row) : total, shape.stride);
            /* A narrow row runs on into the next, which is yet to be written. */
            if (!shape.edge || __builtin_expect(part->y_end - y >= LANES, true))
                vec_store(y, total);
            else
                vec_store_first(y, total, part->columns);
            UNROLL
            for (int i = 0; i < kept; i++)
                rows[i] = rows[i + shape.stride];
            prefetch_bytes(part->x_ahead += consumed, consumed * ELEMENT_BYTES);
            prefetch_bytes(part->y_ahead += LANES, VECTOR_BYTES);
        }
    }
}

ALWAYS_INLINE void pool_tile(const struct separable *filter, const struct tile *tile, int kernel,
                             int stride, bool mean) {
    const pooling_axis down = filter->down.pooling, across = filter->across.pooling;
    int64_t height = down.window.size, width = across.window.size;
    int64_t band = larger(BLOCK_BYTES / ELEMENT_BYTES / (width * stride), MIN_BAND_ROWS);
    int64_t batch = larger(band / tile->rows, 1);
    band = divide_up(tile->rows, divide_up(tile->rows, band));
    element *y = tile->output;
    block next = {&down, &across,         {tile->sources[0], tile->planes * height * width},
                  y,     y + tile->count, tile->columns};

    for (int64_t plane = 0; plane < tile->planes; plane += batch) {
        next.planes = (range){plane, smaller(plane + batch, tile->planes)};
        for (int64_t row = 0; row < tile->rows; row += band) {
            next.rows = (range){tile->row + row, tile->row + smaller(row + band, tile->rows)};
            int64_t last = next.planes.last - 1;
            next.x_ahead = next.x.data + (last * height + next.rows.last * stride) * width;
            next.y_ahead = y + (last * tile->rows + next.rows.last - tile->row) * tile->columns;
            for (int64_t done = 0; done < tile->columns; done += LANES) {
                int64_t column = clamp(tile->columns - LANES, 0, done);
                next.y = y + (plane * tile->rows + row) * tile->columns + column;
                next.start = (tile->column + column) * stride - across.window.before;
                if (next.start < 0 || next.start + vector_span(stride, kernel) > width ||
                    tile->columns < LANES)
                    pool_columns((specialization){kernel, stride, mean, true}, &next);
                else
                    pool_columns((specialization){kernel, stride, mean, false}, &next);
            }
        }
    }
}

#define DEFINE_TILE(kernel, stride)                                                           \
    static void pool_##kernel##_stride_##stride(const void *state, const struct tile *tile) { \
        if (is_mean(state))                                                                   \
            pool_tile(state, tile, kernel, stride, true);                                     \
        else                                                                                  \
            pool_tile(state, tile, kernel, stride, false);                                    \
    }

DEFINE_TILE(2, 2)
DEFINE_TILE(3, 1)
DEFINE_TILE(3, 2)
DEFINE_TILE(5, 1)

tile_function *small_window_tile(const window *fitted) {
    if (is_square_window(fitted, 2, 2))
        return pool_2_stride_2;
    if (is_square_window(fitted, 3, 1))
        return pool_3_stride_1;
    if (is_square_window(fitted, 3, 2))
        return pool_3_stride_2;
    return is_square_window(fitted, 5, 1) ? pool_5_stride_1 : NULL;
}
