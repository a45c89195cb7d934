#include "kernels/reduce/layout.h"

void input_axis_order(const op_plan *plan, int order[TD_MAX_RANK]) {
    view_axis_order(&plan->inputs[0], order);
    if (plan->relaxed_order)
        return;
    for (int axis = 0; axis < TD_MAX_RANK; axis++)
        order[axis] = axis;
}

void plan_reduced_shape(op_plan *plan, axis_set reduced, bool keepdims) {
    const td_tensor *x = &plan->inputs[0].tensor;
    td_tensor *result = &plan->results[0];
    for (int axis = 0; axis < x->rank; axis++) {
        if (!(reduced >> axis & 1))
            result->shape[result->rank++] = x->shape[axis];
        else if (keepdims)
            result->shape[result->rank++] = 1;
    }
}

void plan_reduced_layout(op_plan *plan, axis_set reduced, bool keepdims) {
    axis_set dropped = keepdims ? 0 : reduced;
    int order[TD_MAX_RANK];
    input_axis_order(plan, order);
    int64_t stride = 1;
    for (int i = plan->inputs[0].tensor.rank - 1; i >= 0; i--) {
        if (dropped >> order[i] & 1)
            continue;
        int axis = order[i] - __builtin_popcount(dropped & ((1U << order[i]) - 1));
        plan->strides[axis] = stride;
        stride *= plan->results[0].shape[axis];
    }
}

bool find_lines(const op_plan *plan, int first, int last, struct lines *lines) {
    const view *x = &plan->inputs[0];
    int order[TD_MAX_RANK], previous = last;
    input_axis_order(plan, order);
    *lines = (struct lines){iterator_start(), .length = td_axes_count(&x->tensor, first, last)};
    struct iterator along = iterator_start(), inner = iterator_start();
    for (int i = x->tensor.rank - 1; i >= 0; i--) {
        int axis = order[i];
        iterator_axis next = {x->tensor.shape[axis], {x->strides[axis]}};
        /* Lines of one element keep their place among the axes. */
        if (next.length == 1 && (lines->length > 1 || axis != first))
            continue;
        if (axis < first || axis >= last) {
            iterator_extend(previous == last ? &inner : &lines->outer, next);
            continue;
        }
        if (axis > previous || lines->outer.rank > 0)
            return false;
        iterator_extend(&along, next);
        previous = axis;
    }
    lines->outer_count = iterator_count(&lines->outer);
    lines->inner = inner.axes[0].length;
    lines->stride = along.rank ? along.axes[0].strides[0] : 1;
    return along.rank <= 1 && inner.rank <= 1 &&
           (inner.rank ? inner.axes[0].strides[0] : lines->stride) == 1;
}

struct lines plan_lines(op_plan *plan, int first, int last) {
    struct lines lines;
    if (!find_lines(plan, first, last, &lines)) {
        plan->inputs[0] = view_row_major(&plan->inputs[0].tensor);
        find_lines(plan, first, last, &lines);
    }
    return lines;
}
