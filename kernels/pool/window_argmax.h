/* Which element of a window has its maximum: the first in row-major order, or else the last NaN.
 * The answer is always one of the window's elements, even if the input changes meanwhile. */
#pragma once

#include "kernels/geometry/rectangles.h"
#include "kernels/geometry/window.h"
#include "kernels/pool/window_vector.h"

typedef struct {
    double value;
    int64_t index; /* in its plane */
} argmax;

/* That of no taps at all. */
#define NO_ARGMAX ((argmax){0, -1})

/* The argmax of two parts of a window, of which `b` comes later. */
static inline argmax later_argmax(argmax a, argmax b) {
    return b.index >= 0 && (a.index < 0 || b.value > a.value || isnan(b.value)) ? b : a;
}

/* The maximum so far in each lane, and its index. */
typedef struct {
    vec best;
    mask where;
} lane_argmax;

/* A NaN always replaces the maximum. It then counts as infinity, so that only another NaN can
 * replace it. */
ALWAYS_INLINE lane_argmax update_argmax(lane_argmax now, vec values, mask where) {
    mask stays = (mask)(values <= vec_min(now.best, vec_splat((element)INFINITY)));
    return (lane_argmax){vec_select(stays, now.best, values),
                         (mask)vec_select(stays, (vec)now.where, (vec)where)};
}

/* Searches one window, with vectors along its rows. `numbers` may pick some of its taps, counted
 * from the first that is inside the input, or be NULL for all. */
argmax search_window(const window *fitted, const element *plane, int64_t row, int64_t column,
                     const rectangle *numbers) PER_VARIANT(search_window);

/* An estimate of its time for so many taps. */
double search_window_ns(const window *fitted, int64_t tap_count) PER_VARIANT(search_window_ns);

/* Many small windows are better searched side by side, a block at a time. */
enum { BLOCK_WINDOWS = 1024, BLOCK_ROWS = 512, VECTOR_REACH = 128 };

/* Up to BLOCK_WINDOWS, over up to BLOCK_ROWS of input. With several planes, it has all of each. */
struct window_block {
    range planes, rows, columns;
    const element *grad; /* which the caller will read next, to be prefetched meanwhile */
};

struct search_scratch {
    lane_integer indices[BLOCK_WINDOWS + LANES];
    vec row_best[BLOCK_ROWS];
    mask row_indices[BLOCK_ROWS];
    element spare[(LANES + 1) * VECTOR_REACH];
};

bool fits_in_lanes(const window *fitted) PER_VARIANT(fits_in_lanes);

/* For a window that fits in lanes. Writes each window's argmax to `indices`, counted from the
 * element of x that it returns. */
int64_t search_lanes(const window *fitted, input_planes x, const struct window_block *block,
                     struct search_scratch *memory) PER_VARIANT(search_lanes);
