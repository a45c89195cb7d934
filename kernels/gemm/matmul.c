#include "kernels/gemm/matrices.h"
#include "kernels/geometry/broadcast.h"

typedef struct {
    matrix_stack stack;
    td_tensor a, b;
    bool transpose_a, transpose_b;
} matmul;

static const arg_spec matmul_args[] = {
    PLANES_ARG(matmul, a, "the left matrices, [..., M, K]"),
    PLANES_ARG(matmul, b, "the right matrices, [..., K, N]"),
    ARG(matmul, transpose_a, ARG_BOOL, "whether a is given as [..., K, M]"),
    ARG(matmul, transpose_b, ARG_BOOL, "whether b is given as [..., N, K]"),
};

static matrix matrix_of(const td_tensor *tensor, bool transpose) {
    pair size = plane_size(tensor);
    matrix stored = {NULL, size.height, size.width, size.width, 1};
    return transpose ? transposed(stored) : stored;
}

/* The axes before its matrices. */
static td_tensor stack_of(td_tensor tensor) {
    tensor.rank -= 2;
    return tensor;
}

static bool plan_matmul(void *state, op_plan *plan, td_error *error) {
    matmul *op = state;
    matrix_stack *stack = &op->stack;
    stack->left_tensor = &op->a;
    stack->right_tensor = &op->b;
    stack->left = matrix_of(&op->a, op->transpose_a);
    stack->right = matrix_of(&op->b, op->transpose_b);
    if (stack->left.columns != stack->right.rows)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "b: expected %" PRId64 " %s, as a has %s, got %s", stack->left.columns,
                       op->transpose_b ? "columns" : "rows", op->transpose_a ? "rows" : "columns",
                       td_shape_phrase(&op->b).string);
    td_tensor a_stack = stack_of(op->a), b_stack = stack_of(op->b);
    if (!plan_broadcast(plan, &a_stack, &b_stack, error)) {
        td_error_prefix(error, "the leading axes: ");
        return false;
    }
    stack->iterator = broadcast_iterator(&plan->results[0], &a_stack, &b_stack);
    integers axes = {2, {stack->left.rows, stack->right.columns}};
    if (!plan_shape(plan, &plan->results[0], plan->results[0].rank, axes, error))
        return false;
    if (td_tensor_count(&plan->results[0]) > 0)
        plan_matrices(stack, plan);
    return true;
}

DEFINE_OPERATOR(matmul, matmul, matmul_args, plan_matmul,
                "The matrix product of the last two axes. The other axes broadcast.");
