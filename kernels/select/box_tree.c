#include "kernels/select/box_tree.h"

typedef struct {
    vec at[SIDES];
} boxes;

static boxes boxes_at(const struct box_node *node, int64_t first) {
    boxes some;
    UNROLL
    for (int side = 0; side < SIDES; side++)
        some.at[side] = vec_load(node->sides[side] + first);
    return some;
}

static boxes in_each_lane(box one) {
    return (boxes){{vec_splat(one.at[TOP]), vec_splat(one.at[LEFT]), vec_splat(one.at[BOTTOM]),
                    vec_splat(one.at[RIGHT])}};
}

static vec area_of(boxes of) {
    return (of.at[BOTTOM] - of.at[TOP]) * (of.at[RIGHT] - of.at[LEFT]);
}

static vec shared_area(boxes a, boxes b) {
    return vec_relu(vec_min(a.at[BOTTOM], b.at[BOTTOM]) - vec_max(a.at[TOP], b.at[TOP])) *
           vec_relu(vec_min(a.at[RIGHT], b.at[RIGHT]) - vec_max(a.at[LEFT], b.at[LEFT]));
}

/* No box shares more with `own` than its parent's bounds do, and no union is smaller than `own`.
 * SLACK allows for rounding. Unused places hold an empty box, which overlaps nothing. */
static bool covers(const struct box_tree *tree, const struct box_node *node, int64_t height,
                   const boxes *own, element threshold) {
    const element SLACK = (element)0.99;
    vec area = area_of(*own);
    for (int64_t first = 0; first < node->count; first += LANES) {
        boxes other = boxes_at(node, first);
        vec shared = shared_area(other, *own);
        if (height == 0 && mask_any(shared / (area_of(other) + area - shared) > threshold))
            return true;
        unsigned lanes = height > 0 ? mask_bits(shared > area * threshold * SLACK) : 0;
        for (; lanes; lanes &= lanes - 1) {
            int64_t child = node->children[first + __builtin_ctz(lanes)];
            if (covers(tree, &tree->nodes[child], height - 1, own, threshold))
                return true;
        }
    }
    return false;
}

/* A box without a positive height and width overlaps nothing. */
static bool has_extent(box of) {
    return of.at[BOTTOM] > of.at[TOP] && of.at[RIGHT] > of.at[LEFT];
}

bool box_tree_covers(const struct box_tree *tree, box own, element threshold) {
    boxes in_lanes = in_each_lane(own);
    return has_extent(own) && covers(tree, tree->nodes, tree->height, &in_lanes, threshold);
}

void box_tree_clear(struct box_tree *tree) {
    *tree = (struct box_tree){1};
    tree->nodes[0] = (struct box_node){0};
}

static box box_at(const struct box_node *node, int64_t place) {
    return (box){{node->sides[TOP][place], node->sides[LEFT][place], node->sides[BOTTOM][place],
                  node->sides[RIGHT][place]}};
}

static void set_box(struct box_node *node, int64_t place, box to) {
    for (int side = 0; side < SIDES; side++)
        node->sides[side][place] = to.at[side];
}

static void append(struct box_node *node, box added, int64_t child) {
    node->children[node->count] = (int32_t)child;
    set_box(node, node->count++, added);
}

static box joined(box a, box b) {
    for (int side = 0; side < SIDES; side++)
        a.at[side] = (a.at[side] < b.at[side]) == (side < BOTTOM) ? a.at[side] : b.at[side];
    return a;
}

static box bounds_of(const struct box_node *node) {
    box bounds = box_at(node, 0);
    for (int64_t place = 1; place < node->count; place++)
        bounds = joined(bounds, box_at(node, place));
    return bounds;
}

/* Halves a full child, across the longer side of its bounds. */
static void split_child(struct box_tree *tree, struct box_node *parent, int64_t place) {
    struct box_node *halves[] = {&tree->nodes[parent->children[place]],
                                 &tree->nodes[tree->node_count]};
    const struct box_node full = *halves[0];
    box bounds = box_at(parent, place);
    int axis = bounds.at[BOTTOM] - bounds.at[TOP] > bounds.at[RIGHT] - bounds.at[LEFT] ? TOP : LEFT;
    const element *starts = full.sides[axis];
    *halves[0] = *halves[1] = (struct box_node){0};
    for (int64_t i = 0; i < FANOUT; i++) {
        int64_t rank = 0;
        for (int64_t j = 0; j < FANOUT; j++)
            rank += (starts[j] < starts[i]) | ((starts[j] == starts[i]) & (j < i));
        append(halves[rank >= FANOUT / 2], box_at(&full, i), full.children[i]);
    }
    set_box(parent, place, bounds_of(halves[0]));
    append(parent, bounds_of(halves[1]), tree->node_count++);
}

/* The child whose bounds would grow least. Of those that hold the box already, the smallest. */
static int64_t nearest_child(const struct box_node *node, box added) {
    const element SIZE_WEIGHT = (element)0x1p-10;
    element costs[FANOUT];
    boxes own = in_each_lane(added);
    for (int64_t first = 0; first < node->count; first += LANES) {
        boxes other = boxes_at(node, first);
        vec cost =
            (other.at[BOTTOM] - other.at[TOP] + other.at[RIGHT] - other.at[LEFT]) * SIZE_WEIGHT;
        for (int side = TOP; side < BOTTOM; side++)
            cost += vec_relu(other.at[side] - own.at[side]) +
                    vec_relu(own.at[BOTTOM + side] - other.at[BOTTOM + side]);
        vec_store(costs + first, cost);
    }
    int64_t best = 0;
    for (int64_t place = 1; place < node->count; place++)
        best = costs[place] < costs[best] ? place : best;
    return best;
}

/* Full nodes are split on the way down, so each parent has room for another child. */
void box_tree_add(struct box_tree *tree, box added) {
    struct box_node *node = tree->nodes;
    if (!has_extent(added))
        return;
    if (node->count == FANOUT) {
        const struct box_node *moved = memcpy(&tree->nodes[tree->node_count], node, sizeof *node);
        *node = (struct box_node){0};
        append(node, bounds_of(moved), tree->node_count++);
        tree->height++;
    }
    for (int64_t height = tree->height; height > 0; height--) {
        int64_t place = nearest_child(node, added);
        if (tree->nodes[node->children[place]].count == FANOUT) {
            split_child(tree, node, place);
            struct box_node halves = {0};
            append(&halves, box_at(node, place), place);
            append(&halves, box_at(node, node->count - 1), node->count - 1);
            place = halves.children[nearest_child(&halves, added)];
        }
        set_box(node, place, joined(box_at(node, place), added));
        node = &tree->nodes[node->children[place]];
    }
    append(node, added, 0);
}
