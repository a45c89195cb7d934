#include "kernels/partition/summation.h"

/* Partial results lie one after the other in the workspace. If there are more than FOLD, a phase
 * first adds each FOLD of them into the first. */
enum { FOLD = 4096 };
_Static_assert(MOST_PARTS <= FOLD * FOLD, "one fold is enough");

static const double PARTIAL_VECTOR_NS = 3;

static extents steps_of(const extents *whole) {
    extents steps = {.columns = 1};
    for (int axis = BOX_AXES - 1; axis > 0; axis--)
        steps.axes[axis - 1] = steps.axes[axis] * whole->axes[axis];
    return steps;
}

static int64_t cells_of(const cutting *cut) {
    return steps_of(&cut->whole).images * cut->whole.images;
}

static void run_portions(const void *state, const struct work *work) {
    const summation *sums = state;
    const cutting *cut = &sums->cut;
    portion part = {.steps = steps_of(&cut->whole),
                    .rectify = sums->rectify && cut->parts == 1,
                    .inputs = work->inputs,
                    .packed = work->packed,
                    .scratch = work->scratch};
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t number = item / cut->boxes;
        part.cells = box_at(cut, item % cut->boxes);
        part.terms = share_of(sums->depth, number, cut->parts);
        int64_t start = box_start(cut, &part.cells);
        part.output = cut->parts == 1 ? work_output(work, start)
                                      : (element *)work->workspace + number * cells_of(cut) + start;
        sums->run(state, &part);
    }
}

static int64_t group_start(const void *state, int64_t group) {
    return box_group_start(&((const summation *)state)->cut, group);
}

/* As many lanes as make a vector of doubles. gcc would keep a wider one on the stack. */
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef element narrow __attribute__((vector_size(VECTOR_BYTES / sizeof(double) * ELEMENT_BYTES)));
enum { NARROWS = 8 / ELEMENT_BYTES, NARROW_LANES = LANES / NARROWS };

#define LANE_OF(lane, narrows) (narrows)[(lane) / NARROW_LANES][(lane) % NARROW_LANES]

/* In double precision, so that the parts are rounded once. */
ALWAYS_INLINE vec add_up(const element *from, int64_t step, int64_t count, int64_t lanes) {
    doubles totals[NARROWS] = {0};
    narrow halves[NARROWS];
    for (int64_t part = 0; part < count; part++, from += step) {
        vec cells = vec_load_up_to(from, lanes);
        UNROLL
        for (int i = 0; i < NARROWS; i++) {
            memcpy(&halves[i], (char *)&cells + (size_t)i * sizeof(narrow), sizeof(narrow));
            totals[i] += __builtin_convertvector(halves[i], doubles);
        }
    }
    UNROLL
    for (int i = 0; i < NARROWS; i++)
        halves[i] = __builtin_convertvector(totals[i], narrow);
    return (vec){EACH_LANE(LANE_OF, halves)};
}

static void fold_parts(const void *state, const struct work *work) {
    const cutting *cut = &((const summation *)state)->cut;
    int64_t cells = cells_of(cut), vectors = divide_up(cells, LANES);
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t first = item / vectors * FOLD, cell = item % vectors * LANES;
        int64_t lanes = smaller(cells - cell, LANES);
        element *at = (element *)work->workspace + first * cells + cell;
        vec_store_first(at, add_up(at, cells, smaller(cut->parts - first, FOLD), lanes), lanes);
    }
}

static void add_parts(const void *state, const struct tile *tile) {
    const summation *sums = state;
    int64_t apart = sums->cut.parts > FOLD ? FOLD : 1, count = divide_up(sums->cut.parts, apart);
    int64_t step = apart * cells_of(&sums->cut), i = 0;
    const element *from = (const element *)tile->workspace + tile->start;
    element *to = tile->output;
    for (; i + LANES <= tile->count; i += LANES)
        vec_store(to + i, vec_finish(add_up(from + i, step, count, LANES), sums->rectify));
    vec rest = add_up(from + i, step, count, tile->count - i);
    vec_store_first(to + i, vec_finish(rest, sums->rectify), tile->count - i);
}

static void plan_adding(const cutting *cut, op_plan *plan) {
    int64_t cells = cells_of(cut), count = cut->parts;
    plan->workspace_bytes = capped_product(cells * ELEMENT_BYTES, cut->parts);
    if (count > FOLD) {
        count = divide_up(count, FOLD);
        plan_phase(plan, fold_parts, capped_product(count, divide_up(cells, LANES)),
                   FOLD * PARTIAL_VECTOR_NS);
    }
    double element_ns = (double)count * PARTIAL_VECTOR_NS / (double)smaller(cells, LANES);
    plan_tiles(plan, (tiling){add_parts, element_ns, .rows = 1, .columns = cells});
}

void plan_summation(summation *sums, op_plan *plan, portion_function *run,
                    const cutting_rules *rules) {
    *sums = (summation){run, .depth = rules->depth};
    cutting *cut = &sums->cut;
    *cut = cut_boxes(rules, sums, ELEMENT_BYTES);
    if (plan->streamed && cut->parts == 1) {
        cut_for_streaming(cut, &rules->unit, GROUP_BYTES / ELEMENT_BYTES);
        plan->groups.items = cut->group_boxes;
        plan->groups.start = group_start;
    }
    plan_phase(plan, run_portions, capped_product(cut->boxes, cut->parts),
               rules->time(sums, &cut->size, divide_up(rules->depth, cut->parts)));
    if (cut->parts > 1)
        plan_adding(cut, plan);
}
