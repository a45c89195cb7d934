/* Walking a tensor in memory order, while keeping the matching place in one or two others whose
 * axes are broadcast or permuted. */
#pragma once

#include "kernels/counts.h"
#include "proto/tensor.h"

enum { WALK_OPERANDS = 2 };

typedef struct {
    int64_t length, strides[WALK_OPERANDS];
} walk_axis;

/* The innermost axis comes first. Those from `rank` on have a length of 1. */
typedef struct {
    int rank;
    walk_axis axes[TD_MAX_RANK + 1];
} walk;

typedef struct {
    int64_t index[TD_MAX_RANK + 1];
    int64_t offsets[WALK_OPERANDS];
} walk_place;

/* As many whole inner axes as fit in some size, and as many steps along the next as then do. */
typedef struct {
    int axis;
    int64_t step_cells, steps;
} walk_block;

/* A walk over one cell. */
walk walk_start(void);

/* Adds an outer axis, merged with the one inside it if they act as one. */
void walk_extend(walk *path, walk_axis axis);

int64_t walk_count(const walk *path);

walk_place walk_seek(const walk *path, int64_t cell);

/* Takes steps that go no further than the end of `axis`, and carries from there. */
static inline void walk_advance(const walk *path, walk_place *at, int axis, int64_t steps) {
    for (; axis < path->rank; axis++, steps = 1) {
        const walk_axis *along = &path->axes[axis];
        bool carries = at->index[axis] + steps == along->length;
        if (carries)
            steps -= along->length;
        at->index[axis] += steps;
        for (int i = 0; i < WALK_OPERANDS; i++)
            at->offsets[i] += steps * along->strides[i];
        if (!carries)
            return;
    }
}

/* Passes up to `most` cells: whole rows along the second axis, or else what is left of one row. */
static inline void walk_rows(const walk *path, walk_place *at, int64_t most, int64_t *rows,
                             int64_t *columns) {
    const walk_axis *axes = path->axes;
    *columns = smaller(axes[0].length - at->index[0], most);
    bool whole = *columns == axes[0].length;
    *rows = whole ? smaller(axes[1].length - at->index[1], most / *columns) : 1;
    walk_advance(path, at, whole, whole ? *rows : *columns);
}

walk_block walk_block_within(const walk *path, int64_t most_cells);

/* Passes a block, which is shorter at the end of its axis, and counts its cells. */
static inline int64_t walk_pass_block(const walk *path, walk_place *at, walk_block block) {
    int64_t steps = smaller(block.steps, path->axes[block.axis].length - at->index[block.axis]);
    walk_advance(path, at, block.axis, steps);
    return steps * block.step_cells;
}

/* Lists an operand's offsets for the cells of a block, from that of its first. */
void walk_list_offsets(const walk *path, int operand, walk_block block, int64_t *offsets);
