/* Packs a constant matrix once, as the weight of `linear`. */
#include "kernels/gemm/pack.h"

struct pack_matrix {
    td_tensor b;
    bool transpose;
    matrix source; /* without data */
};

static const arg_spec pack_matrix_args[] = {
    PLANES_ARG(struct pack_matrix, b, "the matrix, [K, N]"),
    ARG(struct pack_matrix, transpose, ARG_BOOL, "whether b is given as [N, K]"),
};

static void run_pack_matrix(const void *state, const struct work *work) {
    const struct pack_matrix *op = state;
    matrix source = op->source;
    source.data = work->inputs[0];
    pack_items(work->output, &source, work, true);
}

static bool plan_pack_matrix(void *state, op_plan *plan, td_error *error) {
    struct pack_matrix *op = state;
    if (op->b.rank != 2)
        return td_fail(error, TD_INVALID_ARGUMENT, "b: expected a matrix, got %s",
                       td_shape_phrase(&op->b).string);
    matrix stored = {NULL, op->b.shape[0], op->b.shape[1], op->b.shape[1], 1};
    op->source = op->transpose ? transposed(stored) : stored;
    int64_t count = packed_b_elements(op->source.rows, op->source.columns);
    if (!plan_shape(plan, &op->b, 0, (integers){1, {count}}, error))
        return false;
    plan_packing_phase(plan, run_pack_matrix, &op->source);
    return true;
}

DEFINE_OPERATOR(pack_matrix, struct pack_matrix, pack_matrix_args, plan_pack_matrix,
                "A matrix in the layout that linear takes.");
