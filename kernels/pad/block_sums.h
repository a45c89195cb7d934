/* Sums over a small grid of cells, for each cell of a block. */
#pragma once

#include "kernels/movement/blocks.h"

/* `count` cells that are summed, each `stride` elements after the one before. */
typedef struct {
    int64_t count, stride;
} addends;

/* More than these along one axis would lose precision. */
enum { MOST_ADDENDS = 256 };

typedef struct {
    block_source first; /* of each sum's addends */
    addends down, across;
} block_sums;

/* Writes the sums, or adds them to what is there. Their bits do not depend on `size`. */
void sum_block(block_target to, block_sums from, extent size, bool adding) PER_VARIANT(sum_block);

/* One more addend for a column, `source` elements after its row's first. */
typedef struct {
    int64_t column, source;
} stray_addend;

enum { MOST_STRAYS = 16 };

typedef struct {
    int count;
    stray_addend items[MOST_STRAYS];
} strays;

/* The same for neighbouring columns with one addend across, but for some strays. These would cost a
 * pass each as blocks of their own. */
void sum_block_with_strays(block_target to, block_sums from, extent size, bool adding,
                           const strays *extra) PER_VARIANT(sum_block_with_strays);
