/* Packs a constant matrix once, as the weight of `linear`. */
#include "kernels/gemm/fip.h"
#include "kernels/gemm/pack.h"

struct pack_matrix {
    td_tensor b;
    bool transpose;
    int algorithm;
    matrix source; /* without data */
    bool is_fip;
};

static const arg_spec pack_matrix_args[] = {
    PLANES_ARG(struct pack_matrix, b, "the matrix, [K, N]"),
    ARG(struct pack_matrix, transpose, ARG_BOOL, "whether b is given as [N, K]"),
    GEMM_ALGORITHM_ARG(struct pack_matrix),
};

static void run_pack_matrix(const void *state, const struct work *work) {
    const struct pack_matrix *op = state;
    matrix source = op->source;
    source.data = work->inputs[0];
    (op->is_fip ? fip_pack_items : pack_items)(work->output, &source, work);
}

static bool plan_pack_matrix(void *state, op_plan *plan, td_error *error) {
    struct pack_matrix *op = state;
    if (op->b.rank != 2)
        return td_fail(error, TD_INVALID_ARGUMENT, "b: expected a matrix, got %s",
                       td_shape_phrase(&op->b).string);
    matrix stored = {NULL, op->b.shape[0], op->b.shape[1], op->b.shape[1], 1};
    op->source = op->transpose ? transposed(stored) : stored;
    int64_t k = op->source.rows, n = op->source.columns;
    op->is_fip = uses_fip(op->algorithm, k, n);
    int64_t count = op->is_fip ? fip_elements(fip_layout_of(k, n)) : packed_b_elements(k, n);
    if (!plan_shape(plan, &op->b, 0, (integers){1, {count}}, error))
        return false;
    (op->is_fip ? plan_fip_packing : plan_packing_phase)(plan, run_pack_matrix, &op->source);
    return true;
}

DEFINE_OPERATOR(pack_matrix, struct pack_matrix, pack_matrix_args, plan_pack_matrix,
                "A matrix in the layout that linear takes.");
