#include "kernels/geometry/pooling.h"
#include "kernels/operator.h"

typedef struct {
    td_tensor x;
    window_args shape;
    bool ceil_mode;
    window fitted;
} max_pool;

static const arg_spec max_pool_args[] = {
    PLANES_ARG(max_pool, x, "the planes to pool"),
    POOLING_ARGS(max_pool),
};

static element window_maximum(const window *fitted, const element *x, int64_t row, int64_t column) {
    const window_axis *down = &fitted->down, *across = &fitted->across;
    range rows = window_taps(down, row), columns = window_taps(across, column);
    element best = x[window_cell(down, row, rows.first) * across->size +
                     window_cell(across, column, columns.first)];
    for (int64_t i = rows.first; i < rows.last; i++) {
        for (int64_t j = columns.first; j < columns.last; j++) {
            element cell =
                x[window_cell(down, row, i) * across->size + window_cell(across, column, j)];
            best = cell > best || cell != cell ? cell : best;
        }
    }
    return best;
}

static void max_pool_tile(const void *state, const tile *part) {
    const window *fitted = &((const max_pool *)state)->fitted;
    const element *x = part->sources[0];
    element *y = part->output;
    for (int64_t plane = 0; plane < part->planes; plane++) {
        for (int64_t row = part->row; row < part->row + part->rows; row++) {
            for (int64_t i = 0; i < part->columns; i++)
                *y++ = window_maximum(fitted, x, row, part->column + i);
        }
        x += fitted->down.size * fitted->across.size;
    }
}

static bool plan_max_pool(void *state, plan *job, td_error *error) {
    max_pool *op = state;
    if (!pooling_fit(&op->shape, plane_size(&op->x), op->ceil_mode, &op->fitted, error) ||
        !plan_planes(job, &op->x, window_counts(&op->fitted), error))
        return false;
    plan_tiles(job, (tiling){max_pool_tile, .cell_ns = 10, .sources = {&op->x}});
    return true;
}

DEFINE_OPERATOR(max_pool, max_pool, max_pool_args, plan_max_pool,
                "Each window's maximum, or NaN if it holds one. Padding never wins.");
