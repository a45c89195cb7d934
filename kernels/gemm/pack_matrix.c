/* Packs a constant matrix once, as the weight of `linear`. */
#include "kernels/gemm/weights.h"

struct pack_matrix {
    td_tensor b, scales;
    struct packing_args packing;
    bool transpose;
    struct weights weights;
};

static const arg_spec pack_matrix_args[] = {
    PLANES_ARG(struct pack_matrix, b, "the matrix, [K, N]"),
    ARG(struct pack_matrix, transpose, ARG_BOOL, "whether b is given as [N, K]"),
    SCALES_ARG(struct pack_matrix),
    PACKING_ARGS(struct pack_matrix),
};

static void run_pack_matrix(const void *state, const struct work *work) {
    const struct pack_matrix *op = state;
    int64_t stride = op->b.shape[1];
    struct unpacked_weights from = {work->inputs[0],
                                    op->transpose ? 1 : stride,
                                    op->transpose ? stride : 1,
                                    {1, 1},
                                    work->inputs[1],
                                    op->scales.rank == 2 ? op->weights.columns : 0};
    for (int64_t item = work->first; item < work->last; item++)
        pack_weights(&op->weights, work->output, &from, item, work->scratch);
}

static bool plan_pack_matrix(void *state, op_plan *plan, td_error *error) {
    struct pack_matrix *op = state;
    if (op->b.rank != 2)
        return td_fail(error, TD_INVALID_ARGUMENT, "b: expected a matrix, got %s",
                       td_shape_phrase(&op->b).string);
    if (op->packing.operands != OPERANDS_float32 && td_tensor_count(&op->b) == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "b: only float32 weights may be empty");
    if (!check_packing(op->packing, error))
        return false;
    op->weights =
        weights_layout(op->packing, 1, op->b.shape[op->transpose], op->b.shape[!op->transpose]);
    if (!check_scales(&op->weights, &op->scales, op->weights.columns, error) ||
        !plan_shape(plan, &op->b, 0, (integers){1, {weights_elements(&op->weights)}}, error))
        return false;
    plan_phase(plan, run_pack_matrix, weights_items(&op->weights), WEIGHTS_ITEM_NS);
    return true;
}

DEFINE_OPERATOR(pack_matrix, struct pack_matrix, pack_matrix_args, plan_pack_matrix,
                "A matrix in the layout that linear takes.");
