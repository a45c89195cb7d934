#include "kernels/geometry/axes.h"
#include "kernels/movement/blocks.h"
#include "kernels/operator.h"

typedef struct {
    td_tensor x;
    int64_t axis, start, stop;
    axis_view along;
} slice;

static const arg_spec slice_args[] = {
    TENSOR_ARG(slice, x, "the values to take from"),
    ARG(slice, axis, ARG_INTEGER, "the axis to cut; a negative one counts from the end", REQUIRED,
        .least = ANY_INTEGER),
    ARG(slice, start, ARG_INTEGER, "the first cell that is kept", REQUIRED),
    ARG(slice, stop, ARG_INTEGER, "one past the last cell that is kept", REQUIRED),
};

/* The result is one plane, with a row for each place along the axes before `axis`. */
static void slice_tile(const void *state, const struct tile *tile) {
    const slice *op = state;
    int64_t stride = op->along.length * op->along.inner;
    const element *x = (const element *)op->x.data + op->start * op->along.inner;
    copy_block((block_target){tile->output, .row_stride = tile->columns},
               (block_source){x + tile->row * stride + tile->column, .row_stride = stride,
                              .column_stride = 1},
               (extent){1, tile->rows, tile->columns});
}

static bool plan_slice(void *state, op_plan *plan, td_error *error) {
    slice *op = state;
    if (!resolve_axis("axis", &op->x, &op->axis, error))
        return false;
    op->along = view_along(&op->x, op->axis);
    if (op->start > op->stop || op->stop > op->along.length)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "stop: expected from start, %" PRId64 ", to the axis's length, %" PRId64
                       "; got %" PRId64,
                       op->start, op->along.length, op->stop);
    plan_same_shape(plan, &op->x);
    plan->results[0].shape[op->axis] = op->stop - op->start;
    int64_t columns = (op->stop - op->start) * op->along.inner;
    double row_ns =
        0.5 + 0.05 * (double)smaller(op->along.length * op->along.inner * ELEMENT_BYTES, 64);
    plan_tiles(plan,
               (tiling){slice_tile, 0.05 * ELEMENT_BYTES + row_ns / (double)larger(columns, 1),
                        .rows = op->along.outer, .columns = columns});
    return true;
}

DEFINE_OPERATOR(slice, slice, slice_args, plan_slice,
                "The cells from start to stop - 1 of one axis. It is the gradient of concat.");
