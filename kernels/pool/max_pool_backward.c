/* A tile starts from zeros, and adds the gradient of each window that reaches into it to that
 * window's argmax. Windows go in row-major order, so an element's sum is the same in any tile. */
#include "kernels/operator.h"
#include "kernels/pool/backward_disjoint.h"
#include "kernels/pool/backward_large.h"
#include "kernels/pool/geometry.h"
#include "kernels/pool/window_argmax.h"
#include "kernels/simd/runs.h"

enum {
    /* Tiles that share a window each search it, up to this many taps over an element. */
    MAX_SHARED_TAPS = 1 << 14,
    /* With more windows over an element, a plain sum of their gradients would lose precision. */
    MAX_OVERLAP = 1024,
    /* The input of a block, which neighbouring vectors find in the first-level cache. */
    BLOCK_ELEMENTS = (8 << 10) / ELEMENT_BYTES,
};

struct max_pool_backward {
    union {
        window disjoint;
        struct backward_large large;
    };
    td_tensor x, grad;
    window_args shape;
    bool ceil_mode;
    window fitted;
    bool in_lanes; /* windows are searched side by side, and not one by one */
};

static const arg_spec max_pool_backward_args[] = {
    PLANES_ARG(struct max_pool_backward, x, "max_pool's input"),
    PLANES_ARG(struct max_pool_backward, grad, "the gradient of max_pool's result"),
    POOLING_ARGS(struct max_pool_backward),
};

/* Consecutive elements, counted from the tile's first plane, and the windows that reach into them.
 */
typedef struct {
    int64_t first, count;
    range planes, rows, columns;
    element *y;
    /* Elements are cleared just before they are needed, so that they are in the cache. */
    int64_t cleared;
} patch;

static void clear_up_to(patch *to, int64_t offset) {
    int64_t count = clamp(offset - to->first, to->cleared, to->count) - to->cleared;
    fill_run(to->y + to->cleared, 0, count);
    to->cleared += count;
}

ALWAYS_INLINE void add_gradient(const patch *to, int64_t offset, element gradient) {
    uint64_t index = (uint64_t)(offset - to->first);
    if (index < (uint64_t)to->count)
        to->y[index] += gradient;
}

/* The argmaxes are `indices`, counted from `under.first`, and all come before `under.last`. */
static void scatter(patch *to, range under, const lane_integer *indices, const element *grad,
                    int64_t count) {
    clear_up_to(to, under.last);
    if (under.first < to->first || under.last > to->first + to->count) {
        for (int64_t i = 0; i < count; i++)
            add_gradient(to, under.first + indices[i], grad[i]);
        return;
    }
    element *y = to->y + (under.first - to->first);
    const element *ahead = to->y + to->cleared;
    int64_t i = 0, pace = length_of(under) * LANES / count;
    for (; i + LANES <= count; i += LANES, ahead += pace) {
        prefetch_bytes(ahead, 4 * VECTOR_BYTES);
        UNROLL
        for (int j = 0; j < LANES; j++)
            y[indices[i + j]] += grad[i + j];
    }
    for (; i < count; i++)
        y[indices[i]] += grad[i];
}

static void scatter_lanes(const window *fitted, const struct tile *tile, patch *to) {
    struct search_scratch *memory = tile->scratch;
    const window_axis *down = &fitted->down, *across = &fitted->across;
    input_planes x = {tile->sources[0], tile->planes * down->size * across->size};
    /* A block's windows are consecutive in grad. */
    int64_t band = 1, plane_count = length_of(to->planes);
    if (plane_count > 1)
        band = down->count;
    else if (length_of(to->columns) == across->count)
        band = clamp(
            smaller(BLOCK_WINDOWS / across->count,
                    larger(BLOCK_ELEMENTS / across->size / down->stride, 4 * window_overlap(down))),
            1, (BLOCK_ROWS - VECTOR_REACH) / down->stride + 1);

    for (int64_t row = to->rows.first; row < to->rows.last; row += band) {
        int64_t last_row = smaller(row + band, to->rows.last) - 1;
        int64_t bottom = smaller(window_index(down, last_row, down->kernel - 1) + 1, down->size);
        for (int64_t left = to->columns.first; left < to->columns.last; left += BLOCK_WINDOWS) {
            int64_t right = smaller(left + BLOCK_WINDOWS, to->columns.last);
            const element *grad = (const element *)tile->sources[1] +
                                  (to->planes.first * down->count + row) * across->count + left;
            struct window_block block = {to->planes, {row, last_row + 1}, {left, right}, grad};
            range under = {search_lanes(fitted, x, &block, memory),
                           ((to->planes.last - 1) * down->size + bottom) * across->size};
            scatter(to, under, memory->indices, grad,
                    plane_count * (last_row + 1 - row) * (right - left));
        }
    }
}

static void scatter_each(const struct max_pool_backward *op, const struct tile *tile, patch *to) {
    const window_axis *down = &op->fitted.down, *across = &op->fitted.across;
    const element *x = tile->sources[0], *grad = tile->sources[1];
    int64_t area = down->size * across->size;
    clear_up_to(to, to->first + to->count);
    for (int64_t plane = to->planes.first; plane < to->planes.last; plane++) {
        for (int64_t row = to->rows.first; row < to->rows.last; row++) {
            for (int64_t column = to->columns.first; column < to->columns.last; column++) {
                int64_t index = (plane * down->count + row) * across->count + column;
                argmax found = search_window(&op->fitted, x + plane * area, row, column, NULL);
                add_gradient(to, plane * area + found.index, grad[index]);
            }
        }
    }
}

static void max_pool_backward_tile(const void *state, const struct tile *tile) {
    const struct max_pool_backward *op = state;
    const window_axis *down = &op->fitted.down, *across = &op->fitted.across;
    int64_t area = down->size * across->size;
    int64_t batch =
        clamp(smaller(BLOCK_ELEMENTS / area, BLOCK_WINDOWS / (down->count * across->count)), 1,
              larger(BLOCK_ROWS / down->size, 1));
    range rows = windows_spanning(down, (range){tile->row, tile->row + tile->rows});
    range columns = windows_spanning(across, (range){tile->column, tile->column + tile->columns});
    for (int64_t plane = 0; plane < tile->planes; plane += batch) {
        range planes = {plane, smaller(plane + batch, tile->planes)};
        patch to = {plane * area + tile->within,
                    length_of(planes) * tile->rows * tile->columns,
                    planes,
                    rows,
                    columns,
                    (element *)tile->output + plane * area};
        if (op->in_lanes)
            scatter_lanes(&op->fitted, tile, &to);
        else
            scatter_each(op, tile, &to);
        clear_up_to(&to, to.first + to.count);
    }
}

/* The time for a window, where neighbouring ones fill the lanes, and `band` rows of them share the
 * search of their input rows. It is infinite if they do not fit. */
static double search_lanes_ns(const window *fitted, int64_t band) {
    const window_axis *down = &fitted->down, *across = &fitted->across;
    const int lanes = LANES;
    if (!fits_in_lanes(fitted))
        return INFINITY;
    int64_t rows =
        smaller((band - 1) * smaller(down->stride, down->size) + window_reach(down), down->size);
    /* Each tap waits for the one before, which shows once rows are too long to overlap. */
    double tap_ns = across->stride > 2 ? 0.3 * lanes : across->kernel > 8 ? 3 : 1;
    double row_ns = (double)across->kernel * tap_ns;
    return 1 + ((double)rows / (double)band * row_ns + (double)down->kernel) /
                   (double)smaller(across->count, LANES);
}

/* A tile searches every window that reaches into it. Returns false where that would repeat too much
 * work, or make even a tile of one row too long. */
static bool try_tiles(struct max_pool_backward *op, op_plan *plan) {
    enum { PLAIN_TILE_NS = 40000, MAX_TILE_NS = 2000000 };
    const window_axis *down = &op->fitted.down, *across = &op->fitted.across;
    int64_t overlap = window_overlap(down) * window_overlap(across);
    int64_t tap_count = window_most_taps(down) * window_most_taps(across);
    double lanes_ns =
        search_lanes_ns(&op->fitted, clamp(BLOCK_WINDOWS / across->count, 1, down->count));
    double each_ns = search_window_ns(&op->fitted, tap_count);
    op->in_lanes = lanes_ns < each_ns;
    double share = (double)(down->count * across->count) / (double)(down->size * across->size);
    double window_ns = op->in_lanes ? lanes_ns : each_ns;
    double element_ns = 0.05 * ELEMENT_BYTES + share * window_ns;

    int64_t columns = clamp((int64_t)(PLAIN_TILE_NS / element_ns), 1, across->size);
    int64_t windows = window_overlap(down) * window_most_spanning(across, columns);
    if (overlap > MAX_OVERLAP || (double)windows * window_ns > MAX_TILE_NS ||
        (!op->in_lanes && capped_product(overlap, tap_count) > MAX_SHARED_TAPS))
        return false;
    /* Tiles grow to whole rows to pay for the rows that they share, unless those are too long. */
    double shared_ns =
        element_ns * (double)(smaller(window_reach(down), down->size) * across->size);
    plan_tiles(plan, (tiling){max_pool_backward_tile, element_ns, .sources = {&op->x, &op->grad},
                              .rows = down->size, .columns = across->size,
                              .setup_ns = shared_ns <= MAX_TILE_NS ? shared_ns : 0});
    return true;
}

static bool plan_max_pool_backward(void *state, op_plan *plan, td_error *error) {
    struct max_pool_backward *op = state;
    if (!pooling_fit(&op->shape, plane_size(&op->x), op->ceil_mode, &op->fitted, error) ||
        !require_no_empty_window(&op->fitted, error) ||
        !require_pooled(&op->grad, &op->x, &op->fitted, error))
        return false;
    plan_same_shape(plan, &op->x);
    if (td_tensor_count(&op->x) == 0)
        return true;
    op->disjoint = op->fitted;
    if (try_backward_disjoint(FIRST_MEMBER(op, disjoint), &op->x, &op->grad, plan))
        return true;

    flatten_window(&op->fitted);
    if (!try_tiles(op, plan))
        plan_backward_large(FIRST_MEMBER(op, large), &op->fitted, plan);
    return true;
}

DEFINE_OPERATOR(max_pool_backward, struct max_pool_backward, max_pool_backward_args,
                plan_max_pool_backward,
                "The gradient of max_pool: a window's goes to its first maximum in row-major "
                "order, or to its last NaN. Overlaps add up.");
