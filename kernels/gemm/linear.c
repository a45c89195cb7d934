/* The product of activations with packed weights: a transformer's or a classifier's dense layer. */
#include "kernels/gemm/views.h"
#include "kernels/gemm/weights.h"
#include "kernels/partition/split_k.h"

enum {
    MAX_K = 16384,                /* in one split */
    A_BLOCK_ELEMENTS = 96 * 1024, /* stay in L2 while the panels pass */
    ITEM_SETUP_NS = 150,
    MIN_MC = 11 * MR,
};

struct linear {
    struct split_k split_k;
    td_tensor x, weight, quantization;
    struct packing_args packing;
    int64_t columns;
    struct epilogue_args epilogue;
    struct weights weights;
    int64_t m, k, x_stride;
    int row_axis; /* an axis of the result whose stride is that of its rows; -1 for one row */
};

enum {
    INPUT_X,
    INPUT_WEIGHT,
    INPUT_EPILOGUE,
    INPUT_QUANTIZATION = INPUT_EPILOGUE + EPILOGUE_INPUTS
};

static const arg_spec linear_args[] = {
    TENSOR_ARG(struct linear, x, "the activations, [..., K]", .least_rank = 1, .strided = true),
    TENSOR_ARG(struct linear, weight, "a matrix [K, N] that pack_matrix has packed"),
    ARG(struct linear, columns, ARG_INTEGER, "N", REQUIRED),
    EPILOGUE_BIAS_ARG(struct linear),
    EPILOGUE_ARGS(struct linear),
    QUANTIZATION_ARG(struct linear),
    PACKING_ARGS(struct linear),
};

static struct epilogue item_epilogue(const struct linear *op, const struct work_item *item) {
    return epilogue_at(epilogue_bind(&op->epilogue, item->inputs), item->box.rows.first,
                       item->box.columns.first);
}

static void run_linear(const void *state, const struct work_item *item) {
    const struct linear *op = state;
    struct epilogue epilogue = item_epilogue(op, item);
    int64_t size = op->weights.block_channels;
    multiply_by_weights(&(struct product){
        &op->weights, item->inputs[INPUT_WEIGHT],
        .blocks = {item->k.first / size, larger(divide_up(item->k.last, size), 1)},
        .columns = item->box.columns, .m = length_of(item->box.rows),
        .a = (const element *)item->inputs[INPUT_X] + item->box.rows.first * op->x_stride,
        .a_stride = op->x_stride, .c = item->output, .c_stride = item->strides.rows,
        .epilogue = item->is_final ? &epilogue : NULL,
        .quantization = item->inputs[INPUT_QUANTIZATION], .scratch = item->scratch});
}

static void finish_linear(const void *state, const struct work_item *item) {
    struct epilogue epilogue = item_epilogue(state, item);
    epilogue_apply(&epilogue, item->output, item->strides.rows, length_of(item->box.rows),
                   length_of(item->box.columns));
}

static extents result_strides(const void *state, const struct work *work) {
    const struct linear *op = state;
    bool is_given = op->row_axis >= 0 && work->output_strides;
    return (extents){.rows = is_given ? work->output_strides[op->row_axis] : op->columns,
                     .columns = 1};
}

static double linear_ns(const void *state, const extents *size, int64_t k) {
    const struct linear *op = state;
    return product_ns(&op->weights, size->rows, size->columns, k) + ITEM_SETUP_NS;
}

static void plan_items(struct linear *op, op_plan *plan) {
    partition_spec grid = {
        .shape = {{1, 1, 1, op->m, op->columns}},
        .k = op->k,
        .k_align = op->weights.block_channels,
        /* This depends on K alone, so a row's bits do not depend on the number of rows. */
        .splits = larger(divide_up(op->k, MAX_K), 1),
        .max.rows = clamp(A_BLOCK_ELEMENTS / larger(op->k, 1) / MR * MR, MIN_MC, MC),
        .align = {.rows = MR, .columns = column_alignment(&op->weights, op->m, plan->threads)},
        .cost = linear_ns,
    };
    plan_split_k(&op->split_k, plan, &grid,
                 (split_k_spec){run_linear, finish_linear, .result_strides = result_strides});
}

static bool plan_linear(void *state, op_plan *plan, td_error *error) {
    struct linear *op = state;
    int last = op->x.rank - 1;
    op->k = op->x.shape[last];
    if (!check_packing(op->packing, error))
        return false;
    if (op->k == 0)
        op->packing.operands = OPERANDS_float32;
    op->weights = weights_layout(op->packing, 1, op->k, op->columns);
    if (op->weight.rank != 1 || op->weight.shape[0] != weights_elements(&op->weights))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "weight: expected a packed matrix of %" PRId64
                       " rows, as x has columns, and %" PRId64 " columns",
                       op->k, op->columns);
    if (!check_quantization(&op->weights, &op->quantization, error) ||
        !plan_shape(plan, &op->x, last, (integers){1, {op->columns}}, error) ||
        !plan_epilogue(&op->epilogue, plan, INPUT_EPILOGUE, last, error))
        return false;
    if (td_tensor_count(&plan->results[0]) == 0)
        return true;

    view dense = view_row_major(&op->x);
    op->x_stride = op->k;
    if (!has_even_rows(&plan->inputs[INPUT_X], &dense, op->k, &op->x_stride))
        plan->inputs[INPUT_X] = dense;
    for (op->row_axis = last - 1; op->row_axis >= 0 && op->x.shape[op->row_axis] == 1;)
        op->row_axis--;
    op->m = td_tensor_count(&plan->results[0]) / op->columns;
    plan->flops = 2 * (double)op->m * (double)op->columns * (double)op->k;
    plan->strided_result = op->columns > 1; /* or another axis is the one with a stride of 1 */
    plan_product_in_place(&op->weights, &op->epilogue, plan);
    plan_items(op, plan);
    return true;
}

DEFINE_OPERATOR(linear, struct linear, linear_args, plan_linear,
                "The product of each row with a packed matrix.");
