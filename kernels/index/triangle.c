/* tril and triu. */
#include "kernels/index/indices.h"
#include "kernels/operator.h"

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
    const int64_t bytes = BYTES_OF(op), width = tile->columns * bytes;
    const char *x = (const char *)tile->sources[0] + tile->within * bytes;
    char *y = tile->output;
    for (int64_t i = 0; i < tile->planes * tile->rows; i++, x += width, y += width) {
        int64_t row = tile->row + i % tile->rows;
        int64_t edge =
            clamp(row + op->diagonal + !op->upper - tile->column, 0, tile->columns) * bytes;
        range kept = op->upper ? (range){edge, width} : (range){0, edge};
        memset(op->upper ? y : y + edge, 0, (size_t)(width - length_of(kept)));
        memcpy(y + kept.first, x + kept.first, (size_t)length_of(kept));
    }
}

static bool plan_tril(void *state, op_plan *plan, td_error *error) {
    const triangle *op = state;
    (void)error;
    plan_same_shape(plan, &op->x);
    double row_ns = 10 / (double)larger(plane_size(&op->x).width, 1);
    plan_tiles(plan,
               (tiling){triangle_tile, 0.05 * (double)BYTES_OF(op) + row_ns, .sources = {&op->x}});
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
