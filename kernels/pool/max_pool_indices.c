/* Where each window has its maximum. The search is that of max_pool's gradient. */
#include "kernels/operator.h"
#include "kernels/partition/partition.h"
#include "kernels/pool/geometry.h"
#include "kernels/pool/window_argmax.h"
#include "kernels/unaligned.h"

/* One window is searched in one item. */
enum { MAX_WINDOW_NS = 2000000 };

struct max_pool_indices {
    td_tensor x;
    window_args shape;
    bool ceil_mode;
    window fitted;
};

static const arg_spec max_pool_indices_args[] = {
    PLANES_ARG(struct max_pool_indices, x, "the planes to pool"),
    POOLING_ARGS(struct max_pool_indices),
};

/* `y` is at the block's first window, and its rows are `stride` apart. */
static void search_block(const window *fitted, input_planes plane, const struct window_block *block,
                         struct search_scratch *memory, any_int64 *y, int64_t stride) {
    bool in_lanes = fits_in_lanes(fitted);
    int64_t origin = in_lanes ? search_lanes(fitted, plane, block, memory) : 0;
    const lane_integer *found = memory->indices;
    for (int64_t row = block->rows.first; row < block->rows.last; row++, y += stride) {
        for (int64_t i = 0; i < length_of(block->columns); i++)
            y[i] =
                in_lanes
                    ? origin + *found++
                    : search_window(fitted, plane.data, row, block->columns.first + i, NULL).index;
    }
}

static void max_pool_indices_tile(const void *state, const struct tile *tile) {
    const window *fitted = &((const struct max_pool_indices *)state)->fitted;
    const int64_t area = fitted->down.size * fitted->across.size;
    const range rows = {tile->row, tile->row + tile->rows};
    const range columns = {tile->column, tile->column + tile->columns};
    const int64_t width = smaller(tile->columns, BLOCK_WINDOWS);
    const int64_t height = clamp((BLOCK_ROWS - window_reach(&fitted->down)) / fitted->down.stride,
                                 1, BLOCK_WINDOWS / width);
    for (int64_t i = 0; i < tile->planes; i++) {
        input_planes plane = {(const element *)tile->sources[0] + i * area, area};
        struct window_block block = {{0, 1}, {0, rows.first}, .grad = plane.data};
        while (block.rows.last < rows.last) {
            block.rows = next_block(block.rows, height, rows);
            any_int64 *y = (any_int64 *)tile->output +
                           (i * tile->rows + block.rows.first - rows.first) * tile->columns;
            for (block.columns.last = columns.first; block.columns.last < columns.last;
                 y += width) {
                block.columns = next_block(block.columns, width, columns);
                search_block(fitted, plane, &block, tile->scratch, y, tile->columns);
            }
        }
    }
}

static bool plan_max_pool_indices(void *state, op_plan *plan, td_error *error) {
    struct max_pool_indices *op = state;
    plan->results[0].dtype = TD_INT64;
    if (!pooling_fit(&op->shape, plane_size(&op->x), op->ceil_mode, &op->fitted, error) ||
        !require_no_empty_window(&op->fitted, error) ||
        !plan_planes(plan, &op->x, window_counts(&op->fitted), error))
        return false;
    int64_t elements = window_most_taps(&op->fitted.down) * window_most_taps(&op->fitted.across);
    double window_ns = fits_in_lanes(&op->fitted) ? 1 + 0.15 * (double)elements
                                                  : search_window_ns(&op->fitted, elements);
    if (window_ns > MAX_WINDOW_NS)
        return td_fail(error, TD_UNSUPPORTED,
                       "kernel: a window of %" PRId64 " elements is too large; argmax takes any",
                       elements);
    plan_tiles(plan, (tiling){max_pool_indices_tile, window_ns, .sources = {&op->x}});
    return true;
}

DEFINE_OPERATOR(max_pool_indices, struct max_pool_indices, max_pool_indices_args,
                plan_max_pool_indices,
                "The index in its plane of each window's first maximum, or of its last NaN.");
