#include "kernels/pool/backward_2x2.h"

#include "kernels/pool/window_argmax.h"
#include "kernels/simd/runs.h"

/* A row that a tile has only some of is computed whole, in scratch. */
enum { WIDEST_ROW = 16384 };

#define PAIR_AT(lane, odd) ((lane) / 2 * 2 + (odd))

static bool falls_into_pairs(const window_axis *axis) {
    return axis->before == 0 && axis->size == 2 * axis->count;
}

bool is_tiled_2x2(const window *fitted) {
    return is_square_window(fitted, 2, 2) && falls_into_pairs(&fitted->down) &&
           falls_into_pairs(&fitted->across) && fitted->across.size >= LANES &&
           fitted->across.size <= WIDEST_ROW;
}

/* Both lanes of a window find its argmax, which they number from 0 to 3. */
ALWAYS_INLINE mask find_argmax(vec upper, vec lower) {
    lane_argmax lanes = {SHUFFLE(upper, upper, PAIR_AT, 0), mask_splat(0)};
    lanes = update_argmax(lanes, SHUFFLE(upper, upper, PAIR_AT, 1), mask_splat(1));
    lanes = update_argmax(lanes, SHUFFLE(lower, lower, PAIR_AT, 0), mask_splat(2));
    return update_argmax(lanes, SHUFFLE(lower, lower, PAIR_AT, 1), mask_splat(3)).where;
}

ALWAYS_INLINE void route_row(element *upper, element *lower, const element *x, const element *grad,
                             int64_t width) {
    const mask own = lane_numbers() & 1;
    for (int64_t next = 0; next < width; next += LANES) {
        int64_t i = smaller(next, width - LANES);
        /* The processor does not see that two rows side by side make one stream. */
        prefetch_ahead(x + 2 * next);
        prefetch_ahead(upper + 2 * next);
        mask argmaxes = find_argmax(vec_load(x + i), vec_load(x + width + i));
        vec few = vec_load_first(grad + i / 2, LANES / 2);
        mask gradients = (mask)vec_zip_low(few, few);
        vec_store(upper + i, (vec)(gradients & (mask)(argmaxes == own)));
        vec_store(lower + i, (vec)(gradients & (mask)(argmaxes == own + 2)));
    }
}

/* Planes follow each other like rows, so a tile is one stack of rows. */
void max_pool_backward_2x2(const window *fitted, const struct tile *tile) {
    const element *x = tile->sources[0], *grad = tile->sources[1];
    int64_t width = fitted->across.size, end = tile->row + tile->planes * tile->rows;
    element *spare = tile->scratch, *y = tile->output;
    bool is_partial = tile->columns < width;
    for (int64_t row = tile->row / 2 * 2; row < end; row += 2) {
        element *upper = is_partial || row < tile->row ? spare : y + (row - tile->row) * width;
        element *lower =
            is_partial || row + 1 == end ? spare + width : y + (row + 1 - tile->row) * width;
        route_row(upper, lower, x + row * width, grad + row / 2 * (width / 2), width);
    }
    if (is_partial)
        memcpy(y, spare + tile->row % 2 * width + tile->column, tile->bytes);
}
