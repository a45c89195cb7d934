/* The partitioner, which cuts an operator's work into items.
 *
 * The outputs form a grid of up to five axes, and each is a reduction over K steps. The grid is cut
 * into boxes, and K into splits if need be. One split of one box is a work item: long enough to pay
 * for its setup, a millisecond or so at most, and one of enough to occupy the threads. */
#pragma once

#include "kernels/counts.h"

#include <stdbool.h>

enum { BOX_AXES = 5, MAX_SPLITS = 1 << 24 };

/* From the outermost axis to the innermost. They are named for an NCHW convolution; other operators
 * use them as they like, and leave some at 1. */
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

/* Estimates the nanoseconds for `k` steps of each output in a box. It includes the fixed cost of an
 * item, which is what keeps boxes from getting too small. */
typedef double cost_function(const void *state, const extents *size, int64_t k);

/* All but `shape`, `k` and `cost` may be left at 0, for no constraint. */
typedef struct {
    extents shape; /* of the grid, which is not empty */
    extents max;   /* of a box: a multiple of `align`, or else the whole axis */
    extents align; /* boxes start at multiples of this */
    int64_t k;
    int64_t max_k;   /* in one split, as far as MAX_SPLITS allows */
    int64_t k_align; /* splits start at multiples of this */
    int64_t splits;  /* fixes their number */
    cost_function *cost;
    double min_item_ns; /* an item this short is not cut again; 30 us by default */
    int threads;        /* op_plan.threads */
} partition_spec;

struct partition {
    extents shape, size, counts; /* of the grid, of a box, and of the boxes along each axis */
    extents joined; /* the size that partition_take may give: that of a box for two threads */
    int64_t boxes, splits, k, k_align;
    int64_t group_boxes; /* set by partition_for_streaming */
    double item_ns;
};

/* `partial_bytes` is the size of one output's partial result. The number of threads changes the
 * boxes but not `splits`, so the order of a sum may depend on those. */
struct partition partition_grid(const partition_spec *spec, const void *state,
                                int64_t partial_bytes);

/* The second half of partition_grid, which cuts the boxes for more than two threads. */
void partition_for_threads(struct partition *partition, const partition_spec *spec,
                           const void *state);

/* Boxes of up to `max_outputs` that are consecutive in row-major order, with no K. */
struct partition partition_in_order(const extents *shape, int64_t max_outputs);

/* Shrinks the boxes until each run of `group_boxes` covers consecutive outputs, `max_outputs` at
 * most. A size that falls below its alignment is a power of two. */
void partition_for_streaming(struct partition *partition, const extents *align,
                             int64_t max_outputs);

/* Boxes are numbered in row-major order. */
box partition_box(const struct partition *partition, int64_t index);

/* Takes the first of some boxes, joined with as many of the others as make a larger box with it. A
 * thread that claims several at once so repeats less work. */
box partition_take(const struct partition *partition, range *boxes);

/* The steps of K in one split. */
range partition_split(const struct partition *partition, int64_t split);

/* The row-major index of a box's first output. */
int64_t partition_offset(const struct partition *partition, const box *outputs);

/* The same for the first box of a group, after partition_for_streaming. */
int64_t partition_group_offset(const struct partition *partition, int64_t group);

static inline int64_t extents_volume(const extents *size) {
    return size->images * size->groups * size->channels * size->rows * size->columns;
}

static inline int64_t box_volume(const box *outputs) {
    int64_t volume = 1;
    for (int axis = 0; axis < BOX_AXES; axis++)
        volume *= length_of(outputs->axes[axis]);
    return volume;
}

/* The size of the fewest equal blocks, of `max` or less, that cover `count`. Never 0. */
static inline int64_t even_block_size(int64_t count, int64_t max) {
    return count <= max ? larger(count, 1) : divide_up(count, divide_up(count, max));
}

/* The block of up to `size` that follows `block` within `whole`. */
static inline range next_block(range block, int64_t size, range whole) {
    return (range){block.last, smaller(block.last + size, whole.last)};
}
