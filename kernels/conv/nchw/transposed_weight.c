/* A weight packed for the input's gradient: in each group, a row for each input channel and
 * tap, which holds the output channels. */
#include "kernels/conv/nchw/algorithms.h"

enum { SIDE = 64 }; /* of the square that is an item */

static matrix transposed_group(const conv_shape *shape) {
    int64_t weights = shape->in_channels * window_tap_count(&shape->window);
    return (matrix){NULL, weights, shape->out_channels, 1, weights};
}

static void pack_weight(const void *state, const struct work *work) {
    const struct convolution *conv = state;
    matrix filters = transposed_group(&conv->shape);
    int64_t down = divide_up(filters.rows, SIDE), across = divide_up(filters.columns, SIDE);
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t start = item / (down * across) * filters.rows * filters.columns;
        range rows = block_of(item / across % down, SIDE, filters.rows);
        range columns = block_of(item % across, SIDE, filters.columns);
        filters.data = (const element *)work->inputs[INPUT_WEIGHT] + start;
        matrix square = matrix_block(filters, rows, columns);
        copy_matrix((element *)work->packed + start + rows.first * filters.columns + columns.first,
                    filters.columns, &square);
    }
}

void plan_transposed_weight(const struct convolution *conv, op_plan *plan) {
    if (conv->shape.out_channels == 0)
        return;
    matrix filters = transposed_group(&conv->shape);
    plan->packed.source = conv->weight;
    plan->packed.key = packed_key(PACKED_TRANSPOSED, (uint64_t)conv->shape.groups);
    plan->packed.bytes = (int64_t)td_tensor_bytes(conv->weight);
    int64_t pixels = smaller(filters.rows, SIDE) * smaller(filters.columns, SIDE);
    plan_phase(plan, pack_weight,
               conv->shape.groups * divide_up(filters.rows, SIDE) *
                   divide_up(filters.columns, SIDE),
               20 + (double)pixels * PACK_VECTOR_NS * ELEMENT_BYTES / VECTOR_BYTES);
}
