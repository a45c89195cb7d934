/* The form of a weight for the input's gradient: in each group, a row for each input channel and
 * tap, which holds the output channels. */
#include "kernels/conv/convolution.h"

enum { SIDE = 64 }; /* of the square that is an item */

static matrix transposed_group(const layer *shape) {
    int64_t terms = shape->inputs * window_tap_count(&shape->window);
    return (matrix){NULL, terms, shape->outputs, 1, terms};
}

static void make_form(const void *state, const struct work *items) {
    const convolution *work = state;
    matrix filters = transposed_group(&work->shape);
    int64_t down = divide_up(filters.rows, SIDE), across = divide_up(filters.columns, SIDE);
    for (int64_t item = items->first; item < items->last; item++) {
        int64_t start = item / (down * across) * filters.rows * filters.columns;
        range rows = block_of(item / across % down, SIDE, filters.rows);
        range columns = block_of(item % across, SIDE, filters.columns);
        filters.data = (const element *)work->weight->data + start;
        matrix square = matrix_block(filters, rows, columns);
        copy_matrix((element *)items->packed + start + rows.first * filters.columns + columns.first,
                    filters.columns, &square);
    }
}

void plan_transposed_weight(const convolution *work, op_plan *plan) {
    if (work->shape.outputs == 0)
        return;
    matrix filters = transposed_group(&work->shape);
    plan->packed.source = work->weight;
    plan->packed.key = (uint64_t)(FORM_TRANSPOSED + FORM_KINDS * work->shape.groups);
    plan->packed.bytes = (int64_t)td_tensor_bytes(work->weight);
    int64_t cells = smaller(filters.rows, SIDE) * smaller(filters.columns, SIDE);
    plan_phase(plan, make_form,
               work->shape.groups * divide_up(filters.rows, SIDE) *
                   divide_up(filters.columns, SIDE),
               20 + (double)cells * PACK_VECTOR_NS * ELEMENT_BYTES / VECTOR_BYTES);
}
