/* argmax and argmin. */
#include "kernels/geometry/axes.h"
#include "kernels/partition/split_k.h"
#include "kernels/reduce/keys.h"
#include "kernels/reduce/layout.h"
#include "kernels/unaligned.h"

struct argmax {
    struct split_k split_k;
    td_tensor x;
    int64_t axis;
    bool keepdims, last;
    bool smallest;
    struct lines lines;
};

static const arg_spec argmax_args[] = {
    TENSOR_ARG(struct argmax, x, "the values", .strided = true),
    ARG(struct argmax, axis, ARG_INTEGER, "the axis to search", REQUIRED, .least = ANY_INTEGER),
    ARG(struct argmax, keepdims, ARG_BOOL, "keeps that axis, with a length of 1"),
    ARG(struct argmax, last, ARG_BOOL, "gives the last of equal values instead of the first"),
};

enum {
    SHORT_ROW = 2 * LANES, /* such rows are searched side by side, one in each lane */
    MAX_COLUMNS = 4096 / ELEMENT_BYTES,
};

typedef struct {
    int64_t key, index;
} candidate;

/* The best so far in each lane. Steps count from the item's first, so they fit in a lane. */
typedef struct {
    mask keys, steps;
} candidates;

typedef struct {
    mask flip; /* reverses the order of the keys */
    bool last;
} search_rule;

ALWAYS_INLINE search_rule rule_of(const struct argmax *op) {
    return (search_rule){mask_splat(op->smallest ? -1 : 0), op->last};
}

/* As in NumPy, a NaN wins in both directions. */
ALWAYS_INLINE mask keys_of(search_rule rule, vec x) {
#ifdef ELEMENT_IS_FLOAT
    return sort_keys((vec)((mask)x ^ (rule.flip & LOWEST_KEY)));
#else
    return sort_keys(x) ^ rule.flip;
#endif
}

ALWAYS_INLINE candidates better(search_rule rule, candidates best, vec x, mask steps) {
    mask keys = keys_of(rule, x);
    if (rule.last)
        best.steps = mask_select(keys >= best.keys, steps, best.steps);
    else
        best.steps = mask_select(keys > best.keys, steps, best.steps);
    best.keys = mask_select(keys > best.keys, keys, best.keys);
    return best;
}

static inline candidate better_of(bool last, candidate a, candidate b) {
    return b.key > a.key || (b.key == a.key && (b.index > a.index) == last) ? b : a;
}

static inline void write_output(const struct work_item *item, int64_t at, candidate best) {
    best.index += item->k.first;
    if (item->is_final)
        ((any_int64 *)item->output)[at] = best.index;
    else
        ((candidate *)item->output)[at] = best;
}

/* The last vector overlaps the one before it. Each lane still meets its steps in order. */
static candidate search_row(search_rule rule, const element *row, int64_t length) {
    candidates best = {keys_of(rule, vec_load_up_to(row, length)), lane_numbers()};
    for (int64_t next = LANES; next < length; next += LANES) {
        int64_t i = smaller(next, length - LANES);
        best = better(rule, best, vec_load(row + i), lane_numbers() + (lane_integer)i);
    }
    candidate found = {best.keys[0], best.steps[0]};
    for (int lane = 1; lane < smaller(length, LANES); lane++)
        found = better_of(rule.last, found, (candidate){best.keys[lane], best.steps[lane]});
    return found;
}

#define AT_OFFSET(lane, from) (from)[offsets[lane]]

static candidates search_short_rows(search_rule rule, const element *x, const int64_t *offsets,
                                    int64_t length) {
    candidates best = {mask_splat(LOWEST_KEY), {0}};
    for (int64_t i = 0; i < length; i++)
        best = better(rule, best, (vec){EACH_LANE(AT_OFFSET, x + i)}, mask_splat((lane_integer)i));
    return best;
}

static void search_rows(const void *state, const struct work_item *item) {
    const struct argmax *op = state;
    const element *x = (const element *)item->inputs[0] + item->k.first;
    iterator_position at = iterator_seek(&op->lines.outer, item->box.images.first);
    int64_t rows = length_of(item->box.images), length = length_of(item->k), offsets[LANES] = {0};
    for (int64_t first = 0; first < rows; first += LANES) {
        int64_t count = smaller(rows - first, LANES);
        next_row_offsets(&op->lines, &at, count, offsets);
        if (length > SHORT_ROW) {
            for (int64_t i = 0; i < count; i++)
                write_output(item, first + i, search_row(rule_of(op), x + offsets[i], length));
            continue;
        }
        candidates best = search_short_rows(rule_of(op), x, offsets, length);
        for (int64_t i = 0; i < count; i++)
            write_output(item, first + i, (candidate){best.keys[i], best.steps[i]});
    }
}

static void search_columns(const void *state, const struct work_item *item) {
    const struct argmax *op = state;
    search_rule rule = rule_of(op);
    candidates *best = (candidates *)item->scratch;
    int64_t columns = length_of(item->box.columns), stride = op->lines.stride;
    iterator_position at = iterator_seek(&op->lines.outer, item->box.images.first);
    for (int64_t image = 0; image < length_of(item->box.images); image++) {
        const element *x = (const element *)item->inputs[0] + at.offsets[0] +
                           item->k.first * stride + item->box.columns.first;
        for (int64_t i = 0; i * LANES < columns; i++)
            best[i] = (candidates){mask_splat(LOWEST_KEY), {0}};
        for (int64_t step = 0, steps = length_of(item->k); step < steps; step++) {
            for (int64_t i = 0; i * LANES < columns; i++) {
                vec values = vec_load_up_to(x + step * stride + i * LANES, columns - i * LANES);
                best[i] = better(rule, best[i], values, mask_splat((lane_integer)step));
            }
        }
        for (int64_t i = 0; i < columns; i++)
            write_output(
                item, image * op->lines.inner + i,
                (candidate){best[i / LANES].keys[i % LANES], best[i / LANES].steps[i % LANES]});
        iterator_advance(&op->lines.outer, &at, 0, 1);
    }
}

DEFINE_MERGE(merge_candidates, candidate,
             better_of(((const struct argmax *)state)->last, total, next))

static void write_indices(const void *state, const struct work_item *item) {
    (void)state;
    for (int64_t i = 0, count = box_volume(&item->box); i < count; i++)
        write_output(item, i, ((const candidate *)item->partials)[i]);
}

static double search_ns(const void *state, const extents *size, int64_t k) {
    const struct argmax *op = state;
    double steps = (double)k, columns = (double)size->columns,
           element_ns = 2.0 * ELEMENT_BYTES / VECTOR_BYTES;
    double each = op->lines.inner > 1 ? 20 + columns + steps * (3 + element_ns * columns)
                  : k > SHORT_ROW     ? 30 + element_ns * steps
                                      : 1 + 0.5 * steps;
    return 100 + (double)size->images * each;
}

static bool plan_argmax(void *state, op_plan *plan, td_error *error) {
    struct argmax *op = state;
    if (!resolve_axis("axis", &op->x, &op->axis, error))
        return false;
    if (op->x.shape[op->axis] == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "axis: the shape %s is empty along %" PRId64,
                       td_shape_phrase(&op->x).string, op->axis);
    plan->results[0].dtype = TD_INT64;
    plan_reduced_shape(plan, 1U << op->axis, op->keepdims);
    if (td_tensor_count(&op->x) == 0)
        return true;
    op->lines = plan_lines(plan, (int)op->axis, (int)op->axis + 1);
    plan_reduced_layout(plan, 1U << op->axis, op->keepdims);
    partition_spec grid = {
        .shape = {{op->lines.outer_count, 1, 1, 1, op->lines.inner}},
        .max.columns = MAX_COLUMNS,
        .align.columns = LANES,
        .k = op->lines.length,
        .max_k = INT32_MAX,
        .cost = search_ns,
    };
    plan_split_k(FIRST_MEMBER(op, split_k), plan, &grid,
                 (split_k_spec){op->lines.inner > 1 ? search_columns : search_rows, write_indices,
                                merge_candidates, sizeof(candidate)});
    plan->flops = (double)td_tensor_count(&op->x);
    return true;
}

static bool plan_argmin(void *state, op_plan *plan, td_error *error) {
    ((struct argmax *)state)->smallest = true;
    return plan_argmax(state, plan, error);
}

DEFINE_OPERATOR(argmax, struct argmax, argmax_args, plan_argmax,
                "The index of the largest value along an axis, or of a NaN.");
DEFINE_OPERATOR(argmin, struct argmax, argmax_args, plan_argmin,
                "The index of the smallest value along an axis, or of a NaN.");
