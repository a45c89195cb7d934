#include "kernels/geometry/iterator.h"

walk walk_start(void) {
    walk path = {0};
    for (int i = 0; i <= TD_MAX_RANK; i++)
        path.axes[i].length = 1;
    return path;
}

static bool continues(const walk_axis *inner, const walk_axis *outer) {
    for (int i = 0; i < WALK_OPERANDS; i++) {
        if (outer->strides[i] != inner->strides[i] * inner->length)
            return false;
    }
    return true;
}

void walk_extend(walk *path, walk_axis axis) {
    if (axis.length == 1)
        return;
    if (path->rank > 0 && continues(&path->axes[path->rank - 1], &axis))
        path->axes[path->rank - 1].length *= axis.length;
    else
        path->axes[path->rank++] = axis;
}

int64_t walk_count(const walk *path) {
    int64_t cells = 1;
    for (int axis = 0; axis < path->rank; axis++)
        cells *= path->axes[axis].length;
    return cells;
}

walk_place walk_seek(const walk *path, int64_t cell) {
    walk_place at = {0};
    for (int axis = 0; axis < path->rank && cell > 0; axis++) {
        const walk_axis *along = &path->axes[axis];
        at.index[axis] = cell % along->length;
        cell /= along->length;
        for (int i = 0; i < WALK_OPERANDS; i++)
            at.offsets[i] += at.index[axis] * along->strides[i];
    }
    return at;
}

walk_block walk_block_within(const walk *path, int64_t most_cells) {
    walk_block block = {.step_cells = 1};
    while (block.axis < path->rank - 1 &&
           block.step_cells * path->axes[block.axis].length <= most_cells)
        block.step_cells *= path->axes[block.axis++].length;
    block.steps = smaller(most_cells / block.step_cells, path->axes[block.axis].length);
    return block;
}

void walk_list_offsets(const walk *path, int operand, walk_block block, int64_t *offsets) {
    int64_t count = 1;
    offsets[0] = 0;
    for (int axis = 0; axis <= block.axis; axis++) {
        int64_t steps = axis == block.axis ? block.steps : path->axes[axis].length;
        int64_t stride = path->axes[axis].strides[operand];
        for (int64_t step = 1; step < steps; step++) {
            for (int64_t i = 0; i < count; i++)
                offsets[step * count + i] = offsets[i] + step * stride;
        }
        count *= steps;
    }
}
