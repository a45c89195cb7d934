/* tril and triu. */
#include "kernels/operator.h"
#include "kernels/simd/runs.h"

typedef struct {
    td_tensor x;
    int64_t diagonal;
    bool upper;
} triangle;

static const arg_spec triangle_args[] = {
    PLANES_ARG(triangle, x, "the matrices"),
    ARG(triangle, diagonal, ARG_INTEGER,
        "the last diagonal that is kept: 0 is the main one, and positive ones lie above it",
        .least = ANY_INTEGER),
};

static void triangle_tile(const void *state, const struct tile *tile) {
    const triangle *op = state;
    const element *x = (const element *)tile->sources[0] + tile->within;
    element *y = tile->output;
    const int64_t columns = tile->columns;
    for (int64_t plane = 0; plane < tile->planes; plane++) {
        for (int64_t row = tile->row; row < tile->row + tile->rows; row++) {
            int64_t edge = clamp(row + op->diagonal + !op->upper - tile->column, 0, columns);
            range kept = op->upper ? (range){edge, columns} : (range){0, edge};
            fill_run(op->upper ? y : y + edge, 0, columns - length_of(kept));
            copy_run(y + kept.first, x + kept.first, length_of(kept));
            x += columns;
            y += columns;
        }
    }
}

static bool plan_tril(void *state, op_plan *plan, td_error *error) {
    const triangle *op = state;
    (void)error;
    plan_same_shape(plan, &op->x);
    double row_ns = 3 / (double)larger(plane_size(&op->x).width, 1);
    plan_tiles(plan, (tiling){triangle_tile, 0.05 * ELEMENT_BYTES + row_ns, .sources = {&op->x}});
    return true;
}

static bool plan_triu(void *state, op_plan *plan, td_error *error) {
    ((triangle *)state)->upper = true;
    return plan_tril(state, plan, error);
}

DEFINE_OPERATOR(tril, triangle, triangle_args, plan_tril,
                "The last two axes, with zeros above a diagonal.");
DEFINE_OPERATOR(triu, triangle, triangle_args, plan_triu,
                "The last two axes, with zeros below a diagonal.");
