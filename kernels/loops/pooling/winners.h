/* Which cell of a window has its maximum: the first in row-major order, or else the last NaN. The
 * answer is always one of the window's cells, even if the input changes meanwhile. */
#pragma once

#include "kernels/geometry/pieces.h"
#include "kernels/geometry/window.h"
#include "kernels/loops/pooling/strip.h"

typedef struct {
    double value;
    int64_t cell; /* in its plane; -1 for an empty piece */
} winner;

/* Of two, the second of which comes later in the window. */
static inline winner better_of(winner a, winner b) {
    return b.cell >= 0 && (a.cell < 0 || b.value > a.value || isnan(b.value)) ? b : a;
}

/* Searches one piece of one window, with vectors along its rows. */
winner search_window(const window *fitted, const element *plane, int64_t row, int64_t column,
                     const pieces *cut, int64_t number) PER_VARIANT(search_window);

/* Many small windows are better searched side by side, a block at a time. */
enum { BLOCK_WINDOWS = 2048, BLOCK_ROWS = 512, STRIP_REACH = 128 };

typedef struct {
    /* From each window's first tap to its winner. Rows of windows are a multiple of LANES apart. */
    lane_integer offsets[BLOCK_WINDOWS];
    vec row_best[BLOCK_ROWS];
    mask row_offsets[BLOCK_ROWS];
    element spare[(LANES + 1) * STRIP_REACH];
} strips_scratch;

bool fits_in_strips(const window *fitted) PER_VARIANT(fits_in_strips);

/* The block has BLOCK_WINDOWS at most, over BLOCK_ROWS of input. */
void search_strips(const window *fitted, planes x, int64_t plane, range rows, range columns,
                   strips_scratch *memory) PER_VARIANT(search_strips);
