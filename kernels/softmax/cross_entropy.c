#include "kernels/operator.h"
#include "kernels/softmax/logits.h"

typedef struct {
    logits lines;
    int64_t part_rows, parts;
    int64_t totals_offset; /* in the workspace, of a float64 for each part */
} cross_entropy;

static const arg_spec cross_entropy_args[] = {
    TENSOR_ARG(logits, x, "the logits, [N, K]"),
    TENSOR_ARG(logits, labels, "each row's class, [N], from 0 to K - 1", .dtype = TD_INT64),
};

/* A part has more blocks where there are many, so that few totals are left to add. */
enum { ENOUGH_PARTS = 256, LONGEST_PART_NS = 1000000 };

static void sum_parts(const void *state, const struct work *work) {
    const cross_entropy *op = state;
    double *totals = (double *)((char *)work->workspace + op->totals_offset);
    for (int64_t part = work->first; part < work->last && work->error->code == TD_OK; part++) {
        range rows = {part * op->part_rows,
                      smaller((part + 1) * op->part_rows, op->lines.shape.outer)};
        totals[part] = sum_losses(&op->lines, work, rows);
    }
}

static void mean_tile(const void *state, const struct tile *tile) {
    const cross_entropy *op = state;
    const double *totals = (const double *)((const char *)tile->workspace + op->totals_offset);
    double total = 0;
    for (int64_t i = 0; i < op->parts; i++)
        total += totals[i];
    *(element *)tile->output = (element)(total / (double)op->lines.shape.outer);
}

static bool plan_cross_entropy(void *state, op_plan *plan, td_error *error) {
    cross_entropy *op = state;
    if (!check_labelled(&op->lines, error))
        return false;
    plan_summaries(plan, &op->lines);
    int64_t rows = op->lines.shape.outer, block_rows = op->lines.block.outer;
    double row_ns =
        4 + (op->lines.levels ? 50 : 0.15 * ELEMENT_BYTES * (double)op->lines.shape.length);
    int64_t wanted = smaller(divide_up(rows, ENOUGH_PARTS), (int64_t)(LONGEST_PART_NS / row_ns));
    op->part_rows = round_up(wanted, block_rows);
    op->parts = divide_up(rows, op->part_rows);
    op->totals_offset = round_up(plan->workspace_bytes, sizeof(double));
    plan->workspace_bytes = op->totals_offset + op->parts * (int64_t)sizeof(double);
    plan_phase(plan, sum_parts, op->parts, (double)op->part_rows * row_ns);
    plan_tiles(plan, (tiling){mean_tile, .element_ns = (double)op->parts});
    return true;
}

DEFINE_OPERATOR(cross_entropy, cross_entropy, cross_entropy_args, plan_cross_entropy,
                "The mean over the rows of x of -log(softmax(x)) at each row's label.");
