/* A vector holds one row of some whole windows. Each lane finds the argmax of its own column, and
 * the lanes of a window then agree on one of theirs. */
#include "kernels/pool/backward_disjoint.h"

#include "kernels/pool/geometry.h"
#include "kernels/pool/window_argmax.h"
#include "kernels/simd/runs.h"

enum {
    WIDEST_KERNEL =
        LANES >= 8 ? 4 : 2, /* With one window in a vector, the wider ones gain nothing. */
    PREFETCH_ELEMENTS = 2048 / ELEMENT_BYTES,
    WIDEST_ROW = 16384, /* A row that a tile has only some of is computed whole, in scratch. */
};

#define OF_WINDOW(lane, values) (values)[(lane) / kernel % (LANES / kernel)]
#define NEIGHBOUR(lane, by) (((lane) / kernel * kernel + ((lane) + (by)) % kernel) % LANES)
#define TAP_NUMBER(lane, row) (element)(1 + (row)*kernel + (lane) % kernel)

/* Gives each lane the merge of its window's lanes. One of them may count twice. */
ALWAYS_INLINE vec merge_window(vec v, int kernel, vec (*merge)(vec, vec)) {
    v = merge(v, vec_permute(v, (mask){EACH_LANE(NEIGHBOUR, 1)}));
    return kernel > 2 ? merge(v, vec_permute(v, (mask){EACH_LANE(NEIGHBOUR, 2)})) : v;
}

/* The taps of a window count from 1, in row-major order. */
ALWAYS_INLINE vec tap_numbers(int kernel, int row) {
    return (vec){EACH_LANE(TAP_NUMBER, row)};
}

/* The least number among the maxima wins. That of a NaN is negated, so that the last one does. */
ALWAYS_INLINE vec find_argmax(const vec *rows, int kernel) {
    const mask sign = (mask)vec_splat((element)-0.0);
    const vec infinity = vec_splat((element)INFINITY);
    lane_argmax columns = {rows[0], (mask)tap_numbers(kernel, 0)};
    UNROLL
    for (int row = 1; row < kernel; row++)
        columns = update_argmax(columns, rows[row], (mask)tap_numbers(kernel, row));
    vec numbers = (vec)(columns.where | (sign & ~mask_numbers(columns.best)));
    vec best = vec_min(columns.best, infinity); /* which is what a NaN becomes */
    mask is_maximum = (mask)(best == merge_window(best, kernel, vec_max));
    vec least = merge_window(vec_select(is_maximum, numbers, infinity), kernel, vec_min);
    return (vec)((mask)least & ~sign);
}

/* Takes the windows from number `first` on. Lanes past the last whole window are left for the
 * next vector to put right. */
ALWAYS_INLINE void route_vector(element *const *y, const element *x, const element *grad,
                                int64_t width, int kernel, int64_t first, int64_t lanes) {
    /* The processor does not see that rows side by side make one stream. */
    int64_t ahead = first * kernel * kernel + PREFETCH_ELEMENTS;
    prefetch_bytes(x + ahead, kernel * VECTOR_BYTES);
    prefetch_bytes(y[0] + ahead, kernel * VECTOR_BYTES);
    vec rows[WIDEST_KERNEL];
    UNROLL
    for (int row = 0; row < kernel; row++)
        rows[row] = vec_load_up_to(x + row * width + first * kernel, lanes);
    vec argmaxes = find_argmax(rows, kernel);
    mask gradients = (mask)(vec){EACH_LANE(OF_WINDOW, grad + first)};
    UNROLL
    for (int row = 0; row < kernel; row++)
        vec_store_up_to(y[row] + first * kernel,
                        (vec)(gradients & (mask)(argmaxes == tap_numbers(kernel, row))), lanes);
}

/* The last vector overlaps the one before it, and ends with the rows. */
ALWAYS_INLINE void route_rows(element *const *y, const element *x, const element *grad,
                              int64_t width, int kernel) {
    const int64_t windows = LANES / kernel, last = width / kernel - windows;
    for (int64_t first = 0; first < last; first += windows)
        route_vector(y, x, grad, width, kernel, first, LANES);
    route_vector(y, x, grad, width, kernel, last, windows * kernel);
}

/* Planes follow each other like rows, so a tile is one stack of rows. */
ALWAYS_INLINE void route_tile(const struct tile *tile, int64_t width, int kernel) {
    const element *x = tile->sources[0], *grad = tile->sources[1];
    const int64_t top = tile->row, bottom = top + tile->planes * tile->rows;
    element *spare = tile->scratch, *output = tile->output;
    const bool is_partial = tile->columns < width;
    for (int64_t first = top / kernel * kernel; first < bottom; first += kernel) {
        element *y[WIDEST_KERNEL];
        UNROLL
        for (int64_t i = 0, row = first; i < kernel; i++, row++)
            y[i] = is_partial || row < top || row >= bottom ? spare + i * width
                                                            : output + (row - top) * width;
        route_rows(y, x + first * width, grad + first / kernel * (width / kernel), width, kernel);
    }
    if (is_partial)
        memcpy(output, spare + top % kernel * width + tile->column, tile->bytes);
}

static bool covers_once(const window_axis *axis) {
    return axis->before == 0 && axis->size == axis->kernel * axis->count;
}

static void disjoint_tile(const void *state, const struct tile *tile) {
    const window_axis *across = &((const window *)state)->across;
    if (across->kernel == 2 || WIDEST_KERNEL == 2)
        route_tile(tile, across->size, 2);
    else if (across->kernel == 3)
        route_tile(tile, across->size, 3);
    else
        route_tile(tile, across->size, 4);
}

bool try_backward_disjoint(const window *fitted, const td_tensor *x, const td_tensor *grad,
                           op_plan *plan) {
    const int64_t kernel = fitted->across.kernel, width = fitted->across.size;
    if (kernel < 2 || kernel > WIDEST_KERNEL || !is_square_window(fitted, kernel, kernel) ||
        !covers_once(&fitted->down) || !covers_once(&fitted->across) ||
        width < LANES / kernel * kernel || width > WIDEST_ROW)
        return false;
    plan_tiles(plan, (tiling){disjoint_tile, 0.06 * ELEMENT_BYTES, .sources = {x, grad}});
    return true;
}
