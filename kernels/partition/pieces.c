#include "kernels/partition/pieces.h"

#include <math.h>

enum { LEAST_PIECE_TAPS = 1 << 16, MOST_PIECES = 1 << 22 };

pieces cut_into_pieces(pair taps, int64_t windows) {
    int64_t area = taps.height * taps.width;
    /* With the square root, joining a window's pieces takes no longer than reducing one. */
    int64_t wanted = larger(LEAST_PIECE_TAPS, (int64_t)sqrt((double)area));
    wanted = larger(wanted, divide_up(area, larger(MOST_PIECES / windows, 1)));
    pair size = {clamp(wanted / taps.width, 1, taps.height), smaller(wanted, taps.width)};
    int64_t across = divide_up(taps.width, size.width);
    return (pieces){size, across, across * divide_up(taps.height, size.height)};
}

piece piece_at(const pieces *cut, int64_t number, pair taps) {
    return (piece){block_of(number / cut->across, cut->size.height, taps.height),
                   block_of(number % cut->across, cut->size.width, taps.width)};
}
