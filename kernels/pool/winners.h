/* Which cell of a window has its maximum: the first in row-major order, or else the last NaN. The
 * answer is always one of the window's cells, even if the input changes meanwhile. */
#pragma once

#include "kernels/geometry/window.h"
#include "kernels/partition/pieces.h"
#include "kernels/pool/strip.h"

typedef struct {
    double value;
    int64_t cell; /* in its plane; -1 for an empty piece */
} winner;

/* Of two, the second of which comes later in the window. */
static inline winner better_of(winner a, winner b) {
    return b.cell >= 0 && (a.cell < 0 || b.value > a.value || isnan(b.value)) ? b : a;
}

/* The best so far in each lane, and where it was. */
typedef struct {
    vec best;
    mask where;
} leaders;

/* A NaN always wins. As the leader it counts as infinity, so that only another NaN takes its
 * place. */
ALWAYS_INLINE leaders challenge(leaders now, vec cells, mask where) {
    mask stays = (mask)(cells <= vec_min(now.best, vec_splat((element)INFINITY)));
    return (leaders){vec_select(stays, now.best, cells),
                     (mask)vec_select(stays, (vec)now.where, (vec)where)};
}

/* Searches one piece of one window, with vectors along its rows. */
winner search_window(const window *fitted, const element *plane, int64_t row, int64_t column,
                     const pieces *cut, int64_t number) PER_VARIANT(search_window);

/* Many small windows are better searched side by side, a block at a time. */
enum { BLOCK_WINDOWS = 1024, BLOCK_ROWS = 512, STRIP_REACH = 128 };

/* Up to BLOCK_WINDOWS, over up to BLOCK_ROWS of input. With several planes, it has all of each. */
typedef struct {
    range planes, rows, columns;
    /* What the caller will touch next, to be prefetched meanwhile. */
    const element *grad, *y;
} window_block;

typedef struct {
    lane_integer cells[BLOCK_WINDOWS + LANES];
    vec row_best[BLOCK_ROWS];
    mask row_cells[BLOCK_ROWS];
    element spare[(LANES + 1) * STRIP_REACH];
} strips_scratch;

bool fits_in_strips(const window *fitted) PER_VARIANT(fits_in_strips);

/* For a window that fits in strips, or a small global one. Writes each window's winner to `cells`,
 * counted from the cell of x that it returns. */
int64_t search_strips(const window *fitted, planes x, const window_block *block,
                      strips_scratch *memory) PER_VARIANT(search_strips);
