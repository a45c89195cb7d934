#include "kernels/gemm/batched.h"
#include "kernels/gemm/views.h"
#include "kernels/geometry/broadcast.h"

struct matmul {
    struct batched_gemm batch;
    td_tensor a, b;
    bool transpose_a, transpose_b;
    struct epilogue_args epilogue;
    int64_t bias_axis;
};

enum { INPUT_A, INPUT_B, INPUT_BIAS, INPUT_SCALE, INPUT_RESIDUAL };

static const arg_spec matmul_args[] = {
    TENSOR_ARG(struct matmul, a, "the left matrices, [..., M, K]", .least_rank = 2,
               .strided = true),
    TENSOR_ARG(struct matmul, b, "the right matrices, [..., K, N]", .least_rank = 2,
               .strided = true),
    ARG(struct matmul, transpose_a, ARG_BOOL, "whether a is given as [..., K, M]"),
    ARG(struct matmul, transpose_b, ARG_BOOL, "whether b is given as [..., N, K]"),
    EPILOGUE_BIAS_ARG(struct matmul),
    EPILOGUE_ARGS(struct matmul),
    ARG(struct matmul, bias_axis, ARG_INTEGER, "the axis of the bias and the scale: -1 or -2",
        .fallback = -1, .least = -2, .internal = true),
};

/* Asks for a row-major copy of an operand that no method can read. The method follows the strides,
 * so outside models it also asks for one wherever they could change the method. */
static matrix choose_layout(view *input, bool is_stacked_as_rows, bool transpose,
                            bool relaxed_order) {
    view dense = view_row_major(&input->tensor);
    matrix given = last_matrix(input);
    bool is_kept = given.row_stride == 1 || given.column_stride == 1;
    if (!relaxed_order) {
        is_kept =
            given.column_stride == 1 && given.row_stride > 1 && given.rows > 1 &&
            given.columns > 1 &&
            (!is_stacked_as_rows || has_even_rows(input, &dense, given.columns, &(int64_t){0}));
    }
    if (!is_kept || view_same_strides(input, &dense)) {
        *input = dense;
        given.row_stride = given.columns;
        given.column_stride = 1;
    }
    return transpose ? transposed(given) : given;
}

static struct iterator batch_iterator(const op_plan *plan, const td_tensor *batch) {
    view operands[2];
    for (int i = 0; i < 2; i++) {
        view leading = leading_axes(&plan->inputs[i]);
        operands[i] = broadcast_view(&leading, batch);
    }
    struct iterator iterator = iterator_start();
    for (int axis = batch->rank - 1; axis >= 0; axis--)
        iterator_extend(&iterator,
                        (iterator_axis){batch->shape[axis],
                                        {operands[0].strides[axis], operands[1].strides[axis]}});
    return iterator;
}

static bool plan_matmul(void *state, op_plan *plan, td_error *error) {
    struct matmul *op = state;
    struct batched_gemm *batch = &op->batch;
    view *a = &plan->inputs[INPUT_A], *b = &plan->inputs[INPUT_B];
    td_tensor a_batch = leading_axes(a).tensor, b_batch = leading_axes(b).tensor;
    batch->shares_b = td_tensor_count(&b_batch) == 1;
    batch->a = choose_layout(a, batch->shares_b, op->transpose_a, plan->relaxed_order);
    batch->b = choose_layout(b, false, op->transpose_b, plan->relaxed_order);
    if (batch->a.columns != batch->b.rows)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "b: expected %" PRId64 " %s, as a has %s, got %s", batch->a.columns,
                       op->transpose_b ? "columns" : "rows", op->transpose_a ? "rows" : "columns",
                       td_shape_phrase(&op->b).string);
    if (op->bias_axis >= 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "bias_axis: expected -1 or -2");
    if (!plan_broadcast(plan, &a_batch, &b_batch, error)) {
        td_error_prefix(error, "the leading axes: ");
        return false;
    }
    td_tensor leading = plan->results[0], *result = &plan->results[0];
    if (!plan_shape(plan, &leading, leading.rank, (integers){2, {batch->a.rows, batch->b.columns}},
                    error) ||
        !plan_epilogue(&op->epilogue, plan, INPUT_BIAS, result->rank + (int)op->bias_axis, error))
        return false;
    if (td_tensor_count(result) == 0)
        return true;
    if (op->epilogue.residual.dtype)
        plan->inputs[INPUT_RESIDUAL] = view_row_major(result);
    batch->iterator = batch_iterator(plan, &leading);
    batch->epilogue = &op->epilogue;
    batch->per_row = op->bias_axis == -2;
    batch->rows_are_samples = op->b.rank == 2;
    batch->dense_b = view_is_row_major(b) ? &op->b : NULL;
    plan->flops = 2 * (double)td_tensor_count(result) * (double)batch->a.columns;
    plan_batched_gemm(batch, plan);
    return true;
}

DEFINE_OPERATOR(matmul, struct matmul, matmul_args, plan_matmul,
                "The matrix product of the last two axes. The other axes broadcast.");
