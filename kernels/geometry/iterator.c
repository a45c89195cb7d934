#include "kernels/geometry/iterator.h"

struct iterator iterator_start(void) {
    struct iterator iterator = {0};
    for (int i = 0; i <= TD_MAX_RANK; i++)
        iterator.axes[i].length = 1;
    return iterator;
}

static bool continues(const iterator_axis *inner, const iterator_axis *outer) {
    for (int i = 0; i < ITERATOR_OPERANDS; i++) {
        if (outer->strides[i] != inner->strides[i] * inner->length)
            return false;
    }
    return true;
}

void iterator_extend(struct iterator *iterator, iterator_axis axis) {
    if (axis.length == 1)
        return;
    for (int i = iterator->operands; i < ITERATOR_OPERANDS; i++) {
        if (axis.strides[i] != 0)
            iterator->operands = i + 1;
    }
    if (iterator->rank > 0 && continues(&iterator->axes[iterator->rank - 1], &axis))
        iterator->axes[iterator->rank - 1].length *= axis.length;
    else
        iterator->axes[iterator->rank++] = axis;
}

int64_t iterator_count(const struct iterator *iterator) {
    int64_t elements = 1;
    for (int axis = 0; axis < iterator->rank; axis++)
        elements *= iterator->axes[axis].length;
    return elements;
}

bool iterator_is_dense(const struct iterator *iterator, int operand) {
    int64_t stride = 1;
    for (int axis = 0; axis < iterator->rank; axis++) {
        if (iterator->axes[axis].strides[operand] != stride)
            return false;
        stride *= iterator->axes[axis].length;
    }
    return true;
}

iterator_position iterator_seek(const struct iterator *iterator, int64_t position) {
    iterator_position at = {0};
    for (int axis = 0; axis < iterator->rank && position > 0; axis++) {
        const iterator_axis *along = &iterator->axes[axis];
        at.index[axis] = position % along->length;
        position /= along->length;
        for (int i = 0; i < iterator->operands; i++)
            at.offsets[i] += at.index[axis] * along->strides[i];
    }
    return at;
}

iterator_block iterator_block_within(const struct iterator *iterator, int64_t max_elements) {
    iterator_block block = {.step_elements = 1};
    while (block.axis < iterator->rank - 1 &&
           block.step_elements * iterator->axes[block.axis].length <= max_elements)
        block.step_elements *= iterator->axes[block.axis++].length;
    block.steps = smaller(max_elements / block.step_elements, iterator->axes[block.axis].length);
    return block;
}

void iterator_list_offsets(const struct iterator *iterator, int operand, iterator_block block,
                           int64_t *offsets) {
    int64_t count = 1;
    offsets[0] = 0;
    for (int axis = 0; axis <= block.axis; axis++) {
        int64_t steps = axis == block.axis ? block.steps : iterator->axes[axis].length;
        int64_t stride = iterator->axes[axis].strides[operand];
        for (int64_t step = 1; step < steps; step++) {
            for (int64_t i = 0; i < count; i++)
                offsets[step * count + i] = offsets[i] + step * stride;
        }
        count *= steps;
    }
}
