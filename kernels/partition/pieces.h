/* A window too large for one item is reduced piece by piece, in a phase of its own. A piece is some
 * whole rows of taps, or part of one, so pieces in order visit the taps in row-major order. */
#pragma once

#include "kernels/op_plan.h"

typedef struct {
    pair size;             /* of one piece, in taps */
    int64_t across, count; /* pieces in a row of them, and in a window */
} pieces;

/* Some of a window's taps, numbered from the first one that is inside the input. */
typedef struct {
    range rows, columns;
} piece;

/* For `windows` of up to `taps` each. Pieces grow as needed to keep their total to a few million,
 * or else to one a window. */
pieces cut_into_pieces(pair taps, int64_t windows);

/* Of a window that has `taps`. If those are fewer than were planned for, it may be empty. */
piece piece_at(const pieces *cut, int64_t number, pair taps);
