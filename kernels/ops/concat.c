#include "kernels/geometry/axes.h"
#include "kernels/loops/strided.h"
#include "kernels/operator.h"

typedef struct {
    td_tensor a, b;
    int64_t axis;
    int64_t a_columns, b_columns;
} concat;

static const arg_spec concat_args[] = {
    TENSOR_ARG(concat, a, "the values that come first"),
    TENSOR_ARG(concat, b, "the values that follow; but for axis, it has the shape of a"),
    ARG(concat, axis, ARG_INTEGER, "the axis to join along; a negative one counts from the end",
        REQUIRED, .least = ANY_INTEGER),
};

/* Short rows are done a batch at a time, so that b's columns find a's still in the cache. */
enum { BATCH_CELLS = 8192 / ELEMENT_BYTES };

/* Copies what some rows of a tile have of the operand that gives `columns` of the result. */
static void copy_operand(const tile *part, range rows, const td_tensor *operand, range columns) {
    int64_t first = larger(columns.first, part->column);
    int64_t last = smaller(columns.last, part->column + part->columns);
    if (first >= last)
        return;
    int64_t stride = columns.last - columns.first;
    element *to = (element *)part->output + rows.first * part->columns + (first - part->column);
    const element *from = (const element *)operand->data + (part->row + rows.first) * stride +
                          (first - columns.first);
    copy_strided(
        &(strided_copy){to, from, part->columns, stride, rows.last - rows.first, last - first});
}

/* The result is one plane, with a row for each place along the axes before `axis`. */
static void concat_tile(const void *state, const tile *part) {
    const concat *op = state;
    int64_t batch = divide_up(BATCH_CELLS, part->columns);
    for (int64_t row = 0; row < part->rows; row += batch) {
        range rows = {row, smaller(row + batch, part->rows)};
        copy_operand(part, rows, &op->a, (range){0, op->a_columns});
        copy_operand(part, rows, &op->b, (range){op->a_columns, op->a_columns + op->b_columns});
    }
}

static bool plan_concat(void *state, plan *job, td_error *error) {
    concat *op = state;
    if (!resolve_axis("axis", &op->a, &op->axis, error))
        return false;
    td_tensor joined = op->a;
    joined.shape[op->axis] = op->b.shape[op->axis];
    if (!td_same_shape(&joined, &op->b))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "b: expected the shape of a, %s, but for axis %" PRId64 "; got %s",
                       td_shape_phrase(&op->a).string, op->axis, td_shape_phrase(&op->b).string);
    joined.shape[op->axis] += op->a.shape[op->axis];
    if (!plan_shape(job, &joined, joined.rank, (integers){0}, error))
        return false;
    axis_view along = view_along(&op->a, op->axis);
    op->a_columns = along.length * along.inner;
    op->b_columns = op->b.shape[op->axis] * along.inner;
    int64_t columns = op->a_columns + op->b_columns;
    plan_tiles(job, (tiling){concat_tile, 0.05 * ELEMENT_BYTES + 1 / (double)larger(columns, 1),
                             .rows = along.outer, .columns = columns});
    return true;
}

DEFINE_OPERATOR(concat, concat, concat_args, plan_concat, "a and b, joined along an axis.");
