/* Sums over a small grid of elements, for each element of a block. */
#pragma once

#include "kernels/movement/blocks.h"

/* `count` elements that are summed, each `stride` elements after the one before. */
typedef struct {
    int64_t count, stride;
} addends;

/* More than these along one axis would lose precision. */
enum { MAX_ADDENDS = 256 };

typedef struct {
    block_source first; /* of each sum's addends */
    addends down, across;
} block_sums;

/* Writes the sums, or adds them to what is there. Their bits do not depend on `size`. */
void sum_block(block_target to, block_sums from, extent size, bool accumulate)
    PER_VARIANT(sum_block);

/* One more addend for a column, `source` elements after its row's first. */
typedef struct {
    int64_t column, source;
} border_addend;

enum { MAX_BORDER_ADDENDS = 16 };

struct border_addends {
    int count;
    border_addend items[MAX_BORDER_ADDENDS];
};

/* As sum_block, for contiguous columns with one addend across, plus a few `extra` ones from the
 * borders. As blocks of their own, those would cost a pass each. */
void sum_block_with_borders(block_target to, block_sums from, extent size, bool accumulate,
                            const struct border_addends *extra) PER_VARIANT(sum_block_with_borders);
