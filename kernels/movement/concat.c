#include "kernels/geometry/axes.h"
#include "kernels/movement/blocks.h"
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

/* Copies what a band has of the operand that gives `columns` of the result. */
static void copy_operand(const band *at, const td_tensor *operand, range columns) {
    int64_t first = larger(columns.first, at->column);
    int64_t last = smaller(columns.last, at->column + at->size.columns);
    if (first >= last)
        return;
    int64_t stride = length_of(columns);
    const element *from =
        (const element *)operand->data + at->row * stride + (first - columns.first);
    copy_block(target_at(at->output, 0, first - at->column),
               (block_source){from, .row_stride = stride, .column_stride = 1},
               (extent){1, at->size.rows, last - first});
}

/* The result is one plane, with a row for each place along the axes before `axis`. */
static void concat_tile(const void *state, const struct tile *tile) {
    const concat *op = state;
    for (band at = {0}; next_band(tile, BAND_ELEMENTS, &at);) {
        copy_operand(&at, &op->a, (range){0, op->a_columns});
        copy_operand(&at, &op->b, (range){op->a_columns, op->a_columns + op->b_columns});
    }
}

static bool plan_concat(void *state, op_plan *plan, td_error *error) {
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
    if (!plan_shape(plan, &joined, joined.rank, (integers){0}, error))
        return false;
    axis_view along = view_along(&op->a, op->axis);
    op->a_columns = along.length * along.inner;
    op->b_columns = op->b.shape[op->axis] * along.inner;
    int64_t columns = op->a_columns + op->b_columns;
    plan_tiles(plan, (tiling){concat_tile, 0.05 * ELEMENT_BYTES + 1 / (double)larger(columns, 1),
                              .rows = along.outer, .columns = columns});
    return true;
}

DEFINE_OPERATOR(concat, concat, concat_args, plan_concat, "a and b, joined along an axis.");
