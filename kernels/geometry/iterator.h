/* The strided iterator: it goes through an index space in order, and keeps the matching offset in
 * each of several operands, whose strides may be anything. */
#pragma once

#include "kernels/counts.h"
#include "proto/tensor.h"

enum { ITERATOR_OPERANDS = 9 };

typedef struct {
    int64_t length, strides[ITERATOR_OPERANDS];
} iterator_axis;

/* The innermost axis comes first. Those from `rank` on have a length of 1. */
struct iterator {
    int rank;
    int operands; /* those from this one on have no stride but 0 */
    iterator_axis axes[TD_MAX_RANK + 1];
};

typedef struct {
    int64_t index[TD_MAX_RANK + 1];
    int64_t offsets[ITERATOR_OPERANDS];
} iterator_position;

/* As many whole inner axes as fit in some size, and as many steps along the next as then do. */
typedef struct {
    int axis;
    int64_t step_elements, steps;
} iterator_block;

/* An iterator over one element. */
struct iterator iterator_start(void);

/* Adds an outer axis, merged with the one inside it if they act as one. */
void iterator_extend(struct iterator *iterator, iterator_axis axis);

int64_t iterator_count(const struct iterator *iterator);

/* Whether the operand's offset is always the position itself. */
bool iterator_is_dense(const struct iterator *iterator, int operand);

iterator_position iterator_seek(const struct iterator *iterator, int64_t position);

/* Takes steps that go no further than the end of `axis`, and carries from there. */
static inline void iterator_advance(const struct iterator *iterator, iterator_position *at,
                                    int axis, int64_t steps) {
    for (; axis < iterator->rank; axis++, steps = 1) {
        const iterator_axis *along = &iterator->axes[axis];
        bool carries = at->index[axis] + steps == along->length;
        if (carries)
            steps -= along->length;
        at->index[axis] += steps;
        for (int i = 0; i < iterator->operands; i++)
            at->offsets[i] += steps * along->strides[i];
        if (!carries)
            return;
    }
}

/* Passes up to `most` elements: whole rows along the second axis, or else what is left of one row.
 */
static inline void iterator_rows(const struct iterator *iterator, iterator_position *at,
                                 int64_t most, int64_t *rows, int64_t *columns) {
    const iterator_axis *axes = iterator->axes;
    *columns = smaller(axes[0].length - at->index[0], most);
    bool whole = *columns == axes[0].length;
    *rows = whole ? smaller(axes[1].length - at->index[1], most / *columns) : 1;
    iterator_advance(iterator, at, whole, whole ? *rows : *columns);
}

iterator_block iterator_block_within(const struct iterator *iterator, int64_t max_elements);

/* Passes a block, which is shorter at the end of its axis, and counts its elements. */
static inline int64_t iterator_pass_block(const struct iterator *iterator, iterator_position *at,
                                          iterator_block block) {
    int64_t steps = smaller(block.steps, iterator->axes[block.axis].length - at->index[block.axis]);
    iterator_advance(iterator, at, block.axis, steps);
    return steps * block.step_elements;
}

/* Lists an operand's offsets for the elements of a block, from that of its first. */
void iterator_list_offsets(const struct iterator *iterator, int operand, iterator_block block,
                           int64_t *offsets);
