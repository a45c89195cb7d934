#include "kernels/partition/boxes.h"

#include <math.h>
#include <stdbool.h>

enum {
    SHORTEST_NS = 30000, /* an item that is shorter is not cut again */
    LONGEST_NS = 1200000,
    PARTIAL_BYTES = 32 << 20, /* partial results pass this only if nothing else will cut an item */
};

/* To write a partial result and read it again. */
static const double PARTIAL_BYTE_NS = 0.15;

typedef struct {
    const cutting_rules *rules;
    const void *state;
    double result_bytes;
} problem;

typedef struct {
    cutting cut;
    double item_ns;
    double cost; /* all the work, and the wait for the last item */
} candidate;

static void resize(cutting *cut, int axis, int64_t size) {
    cut->size.axes[axis] = smaller(size, cut->whole.axes[axis]);
    cut->counts.axes[axis] = divide_up(cut->whole.axes[axis], size);
}

static void divide(cutting *cut, const extents *unit, int axis, int64_t count) {
    int64_t size = divide_up(cut->whole.axes[axis], count);
    resize(cut, axis, round_up(size, larger(unit->axes[axis], 1)));
}

static int64_t volume_from(const extents *size, int first_axis) {
    int64_t volume = 1;
    for (int axis = first_axis; axis < BOX_AXES; axis++)
        volume *= size->axes[axis];
    return volume;
}

static candidate assess(const problem *given, cutting cut) {
    const cutting_rules *rules = given->rules;
    cut.boxes = volume_from(&cut.counts, 0);
    double item_ns = rules->time(given->state, &cut.size, divide_up(rules->depth, cut.parts));
    double cost = ((double)cut.boxes * (double)cut.parts + 1) * item_ns;
    if (cut.parts > 1)
        cost += (double)cut.parts * given->result_bytes * PARTIAL_BYTE_NS;
    return (candidate){cut, item_ns, cost};
}

/* The cheapest way to make twice as many items. Its cost is infinite if there is none. */
static candidate best_halving(const problem *given, const cutting *cut) {
    const cutting_rules *rules = given->rules;
    candidate best = {.cost = INFINITY};
    for (int axis = 0; axis < BOX_AXES; axis++) {
        if (cut->size.axes[axis] <= larger(rules->unit.axes[axis], 1))
            continue;
        cutting halved = *cut;
        divide(&halved, &rules->unit, axis, 2 * cut->counts.axes[axis]);
        candidate next = assess(given, halved);
        if (next.cost < best.cost)
            best = next;
    }
    cutting parted = *cut;
    parted.parts *= 2;
    bool fits = (double)parted.parts * given->result_bytes <= PARTIAL_BYTES;
    if (parted.parts > smaller(rules->depth, MOST_PARTS) || (!fits && isfinite(best.cost)))
        return best;
    candidate next = assess(given, parted);
    return next.cost < best.cost ? next : best;
}

cutting cut_boxes(const cutting_rules *rules, const void *state, int64_t element_bytes) {
    problem given = {rules, state, (double)(volume_from(&rules->whole, 0) * element_bytes)};
    cutting cut = {.whole = rules->whole, .parts = 1};
    for (int axis = 0; axis < BOX_AXES; axis++) {
        int64_t most = rules->most.axes[axis];
        divide(&cut, &rules->unit, axis, most ? divide_up(cut.whole.axes[axis], most) : 1);
    }
    if (rules->deepest)
        cut.parts = clamp(divide_up(rules->depth, rules->deepest), 1, MOST_PARTS);

    candidate now = assess(&given, cut);
    while (now.item_ns > SHORTEST_NS) {
        candidate next = best_halving(&given, &now.cut);
        if (isinf(next.cost) || (now.item_ns <= LONGEST_NS && next.cost >= now.cost))
            break;
        now = next;
    }
    return now.cut;
}

void cut_for_streaming(cutting *cut, const extents *unit, int64_t max_elements) {
    int axis = 0;
    for (; volume_from(&cut->whole, axis + 1) > max_elements; axis++)
        resize(cut, axis, 1);
    int64_t fit = max_elements / volume_from(&cut->whole, axis + 1);
    if (fit < cut->size.axes[axis]) {
        int64_t step = larger(unit->axes[axis], 1);
        int64_t power = INT64_C(1) << (63 - __builtin_clzll((uint64_t)fit));
        resize(cut, axis, fit < step ? power : fit / step * step);
    }
    cut->boxes = volume_from(&cut->counts, 0);
    cut->group_boxes = volume_from(&cut->counts, axis + 1);
}

box box_at(const cutting *cut, int64_t index) {
    box cells;
    for (int axis = BOX_AXES - 1; axis >= 0; axis--) {
        int64_t size = cut->size.axes[axis], first = index % cut->counts.axes[axis] * size;
        cells.axes[axis] = (range){first, smaller(first + size, cut->whole.axes[axis])};
        index /= cut->counts.axes[axis];
    }
    return cells;
}

int64_t box_start(const cutting *cut, const box *cells) {
    int64_t start = 0;
    for (int axis = 0; axis < BOX_AXES; axis++)
        start = start * cut->whole.axes[axis] + cells->axes[axis].first;
    return start;
}

int64_t box_group_start(const cutting *cut, int64_t group) {
    box cells = box_at(cut, group * cut->group_boxes);
    return box_start(cut, &cells);
}

range share_of(int64_t depth, int64_t part, int64_t parts) {
    int64_t each = depth / parts, longer = depth % parts;
    int64_t first = part * each + smaller(part, longer);
    return (range){first, first + each + (part < longer)};
}
