#include "kernels/geometry/pieces.h"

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

static range part_of(int64_t number, int64_t length, int64_t count) {
    return (range){smaller(number * length, count), smaller((number + 1) * length, count)};
}

piece piece_at(const pieces *cut, int64_t number, pair taps) {
    return (piece){part_of(number / cut->across, cut->size.height, taps.height),
                   part_of(number % cut->across, cut->size.width, taps.width)};
}

void lengthen_items(tiling *tiles, double setup_ns) {
    enum { SETUPS = 10, LEAST_ITEMS = 4, MOST_CELLS = GROUP_BYTES / sizeof(double) };
    int64_t plane = tiles->rows * tiles->columns;
    int64_t cells = (int64_t)(fmin(SETUPS * setup_ns, LENGTHENED_NS) / tiles->cell_ns);
    cells = smaller(smaller(cells, MOST_CELLS), tiles->planes * plane / LEAST_ITEMS);
    int64_t unit = cells >= plane ? plane : tiles->columns;
    tiles->grain = larger(tiles->grain, cells / unit * unit);
}
