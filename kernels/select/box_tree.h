/* An R-tree of boxes (Guttman), which finds those that overlap a box without looking at all. Each
 * node is a vector of boxes: the tree's own in a leaf, and otherwise the bounds of its children. */
#pragma once

#include "kernels/counts.h"
#include "kernels/simd/simd.h"

#include <stdalign.h>

enum { TOP, LEFT, BOTTOM, RIGHT, SIDES };
enum { FANOUT = 16 };

typedef struct {
    element at[SIDES];
} box;

struct box_node {
    alignas(64) element sides[SIDES][FANOUT];
    int32_t count, children[FANOUT];
};

/* The root is the first node. */
struct box_tree {
    int64_t node_count, height;
    struct box_node nodes[];
};

/* For fewer than 2^32 boxes. No node but the root is less than half full. */
static inline int64_t box_tree_bytes(int64_t boxes) {
    return (int64_t)sizeof(struct box_tree) +
           (boxes / (FANOUT / 2 - 1) + 1) * (int64_t)sizeof(struct box_node);
}

void box_tree_clear(struct box_tree *tree) PER_VARIANT(box_tree_clear);
void box_tree_add(struct box_tree *tree, box added) PER_VARIANT(box_tree_add);

/* Whether the intersection over union of `own` and any of the boxes is above the threshold, which
 * is not negative. */
bool box_tree_covers(const struct box_tree *tree, box own, element threshold)
    PER_VARIANT(box_tree_covers);
