#include "kernels/geometry/iterator.h"
#include "kernels/index/indices.h"
#include "kernels/operator.h"

/* The iterator's operands. In x, it leaves out the axis that the indices address. */
enum { X, INDICES };

typedef struct {
    td_tensor x, indices;
    int64_t axis, axis_stride;
    struct iterator iterator;
} gather_elements;

static const arg_spec gather_elements_args[] = {
    TENSOR_ARG(gather_elements, x, "the values to pick from", .least_rank = 1, .strided = true),
    INDICES_ARG(gather_elements, "int32 or int64, in the result's shape", .strided = true),
    ARG(gather_elements, axis, ARG_INTEGER, "the axis that the indices address",
        .least = ANY_INTEGER),
};

static void gather_elements_tile(const void *state, const struct tile *tile) {
    const gather_elements *op = state;
    const iterator_axis row = op->iterator.axes[0];
    const td_dtype dtype = op->indices.dtype;
    const int64_t length = op->x.shape[op->axis], axis_stride = op->axis_stride;
    const int64_t bytes = BYTES_OF(op);
    const char *x = tile->inputs[X];
    const void *indices = tile->inputs[INDICES];
    char *to = tile->output;
    iterator_position at = iterator_seek(&op->iterator, tile->start);
    for (int64_t left = tile->count; left > 0;) {
        int64_t count = smaller(row.length - at.index[0], left);
        for (int64_t i = 0; i < count; i++, to += bytes) {
            int64_t place = at.offsets[INDICES] + i * row.strides[INDICES];
            int64_t index = read_index(indices, dtype, place, length, tile->error);
            if (index < 0)
                return;
            int64_t offset = at.offsets[X] + i * row.strides[X] + index * axis_stride;
            copy_bytes(to, x + offset * bytes, bytes);
        }
        iterator_advance(&op->iterator, &at, 0, count);
        left -= count;
    }
}

static bool plan_gather_elements(void *state, op_plan *plan, td_error *error) {
    gather_elements *op = state;
    if (!require_element_indices(&op->indices, &op->x, &op->axis, error))
        return false;
    const view *inputs = plan->inputs;
    op->axis_stride = inputs[X].strides[op->axis];
    op->iterator = iterator_start();
    for (int axis = op->x.rank - 1; axis >= 0; axis--) {
        int64_t x_stride = axis == op->axis ? 0 : inputs[X].strides[axis];
        iterator_extend(&op->iterator, (iterator_axis){op->indices.shape[axis],
                                                       {x_stride, inputs[INDICES].strides[axis]}});
    }
    plan_same_shape(plan, &op->indices);
    plan_tiles(plan, (tiling){gather_elements_tile, LOOKUP_NS, .rows = 1, .columns = 1});
    return true;
}

DEFINE_OPERATOR(gather_elements, gather_elements, gather_elements_args, plan_gather_elements,
                "For each index, the element of x at its own place, but with the index along one "
                "axis, as torch.gather.");
