/* Cuts a result whose cells are sums into boxes, and the sums into parts. One part of one box is an
 * item: large enough to pay for what it packs, yet short, and one of enough to go round. */
#pragma once

#include "kernels/counts.h"

enum { BOX_AXES = 5 };

/* The axes of a convolution's result. Any other result leaves some of them at 1. */
typedef union {
    struct {
        int64_t images, groups, channels, rows, columns;
    };
    int64_t axes[BOX_AXES];
} extents;

typedef union {
    struct {
        range images, groups, channels, rows, columns;
    };
    range axes[BOX_AXES];
} box;

/* A guess at the time for `depth` terms of each cell in a box. It includes what a box costs however
 * small it is, since that is what holds the cutting back. */
typedef double box_time(const void *state, const extents *size, int64_t depth);

typedef struct {
    extents whole; /* none is 0 */
    extents most;  /* of a box; 0 for no limit. A multiple of the unit, or else the whole. */
    extents unit;  /* boxes start at multiples of this; 0 for 1 */
    int64_t depth, deepest; /* the terms of each sum, and the most in a part; 0 for no limit */
    box_time *time;
} cutting_rules;

enum { MOST_PARTS = 1 << 24 };

typedef struct {
    extents whole, size, counts;
    int64_t boxes, parts;
    int64_t group_boxes; /* after cut_for_streaming */
} cutting;

/* The outcome depends on the rules alone, so the order of a sum may depend on `parts`. */
cutting cut_boxes(const cutting_rules *rules, const void *state, int64_t element_bytes);

/* Shrinks the boxes until each run of `group_boxes` covers consecutive cells, `max_elements` at
 * most. A size that falls below its unit is a power of two. */
void cut_for_streaming(cutting *cut, const extents *unit, int64_t max_elements);

box box_at(const cutting *cut, int64_t index);

/* The place of a box's first cell in the result. */
int64_t box_start(const cutting *cut, const box *cells);

/* That of a group's first box, after cut_for_streaming. */
int64_t box_group_start(const cutting *cut, int64_t group);

/* The terms of one part. */
range share_of(int64_t depth, int64_t part, int64_t parts);

/* The size of the fewest equal steps, of `most` or less, that cover `count`. Never 0. */
static inline int64_t even_step(int64_t count, int64_t most) {
    return count <= most ? larger(count, 1) : divide_up(count, divide_up(count, most));
}

/* The block of up to `size` that follows `block` within `whole`. */
static inline range next_block(range block, int64_t size, range whole) {
    return (range){block.last, smaller(block.last + size, whole.last)};
}
