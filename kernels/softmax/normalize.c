/* The last phase of a softmax, or of a loss's gradient: exponentials over their sums. */
#include "kernels/operator.h"
#include "kernels/softmax/labels.h"
#include "kernels/softmax/lines.h"

enum { MOST_RECOMPUTED = 8 }; /* a line this short takes less room than a few summaries */

static void normalize(const void *state, const struct work *work) {
    const logits *op = state;
    buffers at = buffers_in(work->scratch);
    for (int64_t item = work->first; item < work->last; item++) {
        piece part = cut_piece(op->shape, op->result_block, item);
        element *exponentials = at.exponentials;
        measure_lines(op, work, at, part);
        if (op->levels == 0) {
            exponentials += part.first.length * part.size.inner;
        } else {
            fetch_piece(op, at.cells, op->x.data, op->shape, part);
            exponentiate(exponentials, at.cells, at.maxima, as_fetched(op, part.size));
        }
        if (op->labels.dtype && !subtract_labels(op, part, exponentials, at.sums, work->error))
            return;
        element *y = work_output(work, offset_of(part.first, op->shape));
        axis_view size = as_fetched(op, part.size);
        if (op->turned) {
            divide_lines(at.cells, size.inner, exponentials, at.sums, size);
            turn_piece(y, at.cells, size);
        } else {
            divide_lines(y, op->shape.inner, exponentials, at.sums, size);
        }
    }
}

/* Whole lines take turns across a slab. Any other items write consecutive cells each. */
static int64_t group_items(const logits *op) {
    return op->result_block.length == op->shape.length && op->shape.length > 1
               ? blocks_along(op->shape, op->result_block).inner
               : 1;
}

static int64_t group_start(const void *state, int64_t group) {
    const logits *op = state;
    return offset_of(cut_piece(op->shape, op->result_block, group * group_items(op)).first,
                     op->shape);
}

void plan_normalizing(op_plan *plan, logits *op) {
    plan_same_shape(plan, &op->x);
    if (td_tensor_count(&op->x) == 0)
        return;
    /* Once a result has begun to stream, it is too late to refuse the call. */
    if (op->labels.dtype && plan->streamed)
        plan_phase(plan, check_labels, op->x.shape[0], 0.5);
    plan_summaries(plan, op);

    axis_view shape = op->shape;
    bool too_wide = plan->streamed && shape.length * shape.inner * ELEMENT_BYTES > GROUP_BYTES;
    if (too_wide && op->levels == 0 && shape.length > MOST_RECOMPUTED)
        plan_level(plan, op);
    op->result_block = op->block;
    if (op->levels > 0)
        op->result_block =
            (axis_view){1, larger(BLOCK_CELLS / shape.inner, 1), smaller(shape.inner, BLOCK_CELLS)};
    else if (too_wide)
        op->result_block.length = 1;
    plan_blocks(plan, normalize, shape, op->result_block,
                op->levels > 0 ? op->result_block.length : shape.length);
    plan->groups.items = group_items(op);
    plan->groups.start = group_start;
}
