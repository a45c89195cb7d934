#include "kernels/loops/product/matrices.h"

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

/* Axis number `back` from the end, where the last is 1. */
static int64_t axis_from_end(const td_tensor *tensor, int back) {
    return back <= tensor->rank ? tensor->shape[tensor->rank - back] : 1;
}

/* Adds an axis outside the others, as part of the last one if it continues that. */
static void add_axis(matrix_stack *stack, stack_axis axis) {
    stack_axis *last = &stack->axes[larger(stack->axis_count - 1, 0)];
    if (stack->axis_count > 0 && axis.left_step == last->left_step * last->count &&
        axis.right_step == last->right_step * last->count)
        last->count *= axis.count;
    else if (axis.count != 1)
        stack->axes[stack->axis_count++] = axis;
}

static bool broadcast_shape(const matmul *op, plan *job, td_error *error) {
    integers shape = {(int)larger(op->a.rank, op->b.rank)};
    shape.items[shape.count - 2] = op->stack.left.rows;
    shape.items[shape.count - 1] = op->stack.right.columns;
    for (int back = 3; back <= shape.count; back++) {
        int64_t a = axis_from_end(&op->a, back), b = axis_from_end(&op->b, back);
        if (a != b && a != 1 && b != 1)
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "b: the leading axes of %s do not broadcast with those of a, %s",
                           td_shape_phrase(&op->b).string, td_shape_phrase(&op->a).string);
        shape.items[shape.count - back] = a == 1 ? b : a;
    }
    return plan_shape(job, &op->a, 0, shape, error);
}

static int64_t step_along(const td_tensor *tensor, int back) {
    if (axis_from_end(tensor, back) == 1)
        return 0;
    return td_axes_count(tensor, tensor->rank - back + 1, tensor->rank);
}

static bool plan_matmul(void *state, plan *job, td_error *error) {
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
    if (!broadcast_shape(op, job, error))
        return false;
    if (td_tensor_count(&job->output) == 0)
        return true;
    for (int back = 3; back <= job->output.rank; back++)
        add_axis(stack, (stack_axis){axis_from_end(&job->output, back), step_along(&op->a, back),
                                     step_along(&op->b, back)});
    plan_matrices(stack, job);
    return true;
}

DEFINE_OPERATOR(matmul, matmul, matmul_args, plan_matmul,
                "The matrix product of the last two axes. The other axes broadcast.");
