/* The first phase selects and sorts the best k of each chunk of a line. If a line has several
 * chunks, each further phase merges up to MAX_MERGED_RUNS sorted runs into one of k at most.
 *
 * The partitioner has nothing to choose here: a chunk is what fits in scratch, and a line's partial
 * result is a run of up to k entries, whose merge is itself cut into items. */
#include "kernels/geometry/axes.h"
#include "kernels/operator.h"
#include "kernels/reduce/keys.h"
#include "kernels/reduce/sort.h"
#include "kernels/unaligned.h"

enum {
    CHUNK = 8192,
    MERGE_ITEM = 4096,   /* entries that one item of a merge writes */
    MAX_INSERTED_K = 32, /* up to this k, the best entries are kept sorted all along */
};

/* What one phase writes: `runs` sorted runs for each line. Run r has the best of the `span`
 * elements from r * span on, in room for `capacity` entries. */
typedef struct {
    int64_t span, runs, capacity;
    int64_t offset; /* in the workspace, in entries */
} sort_level;

struct topk {
    td_tensor x;
    int64_t k, axis;
    bool largest;
    axis_view shape;
    sort_level levels[MAX_PHASES];
};

static const arg_spec topk_args[] = {
    TENSOR_ARG(struct topk, x, "the values"),
    ARG(struct topk, k, ARG_INTEGER, "how many to keep", REQUIRED),
    ARG(struct topk, axis, ARG_INTEGER, "the axis to search", .fallback = -1, .least = ANY_INTEGER),
    ARG(struct topk, largest, ARG_BOOL, "false keeps the smallest, in ascending order",
        .fallback = true),
};

static const element *line_start(const struct topk *op, const struct work *work, int64_t line) {
    int64_t inner = op->shape.inner;
    return (const element *)work->inputs[0] + line / inner * op->shape.length * inner +
           line % inner;
}

static int64_t run_length(const struct topk *op, const sort_level *level, int64_t run) {
    return smaller(length_of(block_of(run, level->span, op->shape.length)), op->k);
}

static sort_entry *run_start(const struct work *work, const sort_level *level, int64_t line,
                             int64_t run) {
    return (sort_entry *)work->workspace + level->offset +
           (line * level->runs + run) * level->capacity;
}

/* Writes some ranks of a run: to the results if it is a line's only one. */
static void write_run(const struct topk *op, const struct work *work, int64_t line, int64_t run,
                      const sort_entry *entries, range ranks) {
    const sort_level *level = &op->levels[work->phase];
    if (level->runs > 1) {
        memcpy(run_start(work, level, line, run) + ranks.first, entries,
               (size_t)length_of(ranks) * sizeof *entries);
        return;
    }
    const element *x = line_start(op, work, line);
    int64_t inner = op->shape.inner,
            at = (line / inner * op->k + ranks.first) * inner + line % inner;
    for (int64_t i = 0; i < length_of(ranks); i++, at += inner) {
        *work_output(work, at) = x[entries[i].index * inner];
        ((any_int64 *)work->results[1])[at] = entries[i].index;
    }
}

/* The candidates for the best k. Once there are k, only a key above `threshold` can join them. */
struct selection {
    sort_entry *entries;
    int64_t count, k, threshold;
    bool is_full;
};

/* Sorts the candidates and drops all but the best k. */
static void keep_best(struct selection *selection) {
    if (selection->k > MAX_INSERTED_K)
        sort_entries(selection->entries, selection->entries + CHUNK, selection->count);
    selection->count = smaller(selection->count, selection->k);
    selection->is_full = selection->count == selection->k;
    selection->threshold = selection->entries[selection->count - 1].key;
}

static inline void offer(struct selection *selection, sort_entry entry) {
    if (selection->is_full && entry.key <= selection->threshold)
        return;
    if (selection->k <= MAX_INSERTED_K)
        insert_entry(selection->entries, selection->count++, entry);
    else
        selection->entries[selection->count++] = entry;
    if (selection->k <= MAX_INSERTED_K || selection->count == 2 * selection->k)
        keep_best(selection);
}

static inline vec load_steps(const element *from, int64_t stride, int64_t count) {
    if (stride == 1)
        return vec_load_up_to(from, count);
    vec values = {0};
    for (int64_t i = 0; i < count; i++)
        values[i] = from[i * stride];
    return values;
}

static void select_chunks(const void *state, const struct work *work) {
    const struct topk *op = state;
    int64_t chunks = op->levels[0].runs, stride = op->shape.inner;
    mask flip = mask_splat(op->largest ? 0 : -1);
    for (int64_t item = work->first; item < work->last; item++) {
        const element *x = line_start(op, work, item / chunks);
        range steps = block_of(item % chunks, CHUNK, op->shape.length);
        struct selection best = {work->scratch, .k = op->k};
        for (int64_t i = steps.first; i < steps.last; i += LANES) {
            int64_t count = smaller(steps.last - i, LANES);
            mask keys = sort_keys(load_steps(x + i * stride, stride, count)) ^ flip;
            if (best.is_full && !mask_any(keys > (lane_integer)best.threshold))
                continue;
            for (int64_t lane = 0; lane < count; lane++)
                offer(&best, (sort_entry){keys[lane], i + lane});
        }
        keep_best(&best);
        write_run(op, work, item / chunks, item % chunks, best.entries, (range){0, best.count});
    }
}

static void merge_level(const void *state, const struct work *work) {
    const struct topk *op = state;
    const sort_level *from = &op->levels[work->phase - 1], *to = &op->levels[work->phase];
    int64_t run_items = divide_up(to->capacity, MERGE_ITEM);
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t run = item / run_items % to->runs, line = item / run_items / to->runs;
        range ranks = block_of(item % run_items, MERGE_ITEM, run_length(op, to, run));
        if (length_of(ranks) == 0)
            continue;
        range sources = block_of(run, MAX_MERGED_RUNS, from->runs);
        sorted_run runs[MAX_MERGED_RUNS];
        for (int64_t i = sources.first; i < sources.last; i++) {
            const sort_entry *first = run_start(work, from, line, i);
            runs[i - sources.first] = (sorted_run){first, first + run_length(op, from, i)};
        }
        merge_runs(work->scratch, runs, (int)length_of(sources), ranks);
        write_run(op, work, line, run, work->scratch, ranks);
    }
}

static void plan_levels(struct topk *op, op_plan *plan) {
    enum { SORTED_ENTRY_NS = 60 };
    int64_t lines = op->shape.outer * op->shape.inner, length = op->shape.length, entries = 0;
    for (int64_t span = CHUNK;; span *= MAX_MERGED_RUNS) {
        sort_level *level = &op->levels[plan->phase_count];
        *level = (sort_level){span, divide_up(length, span), smaller(span, op->k), entries};
        if (span == CHUNK)
            plan_phase(plan, select_chunks, lines * level->runs,
                       (double)smaller(length, CHUNK) * (op->shape.inner > 1 ? 2 : 0.3) +
                           (double)level->capacity * SORTED_ENTRY_NS);
        else
            plan_phase(plan, merge_level,
                       lines * level->runs * divide_up(level->capacity, MERGE_ITEM),
                       1000 + (double)smaller(level->capacity, MERGE_ITEM) * SORTED_ENTRY_NS);
        if (level->runs == 1)
            break;
        entries += lines * level->runs * level->capacity;
    }
    plan->workspace_bytes = entries * (int64_t)sizeof(sort_entry);
}

static bool plan_topk(void *state, op_plan *plan, td_error *error) {
    struct topk *op = state;
    if (!resolve_axis("axis", &op->x, &op->axis, error))
        return false;
    op->shape = view_along(&op->x, op->axis);
    if (op->k > op->shape.length)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "k: expected at most the axis's length, %" PRId64 "; got %" PRId64,
                       op->shape.length, op->k);
    plan_same_shape(plan, &op->x);
    plan->results[0].shape[op->axis] = op->k;
    plan->results[1] = plan->results[0];
    plan->results[1].dtype = TD_INT64;
    if (td_tensor_count(&plan->results[0]) > 0)
        plan_levels(op, plan);
    return true;
}

DEFINE_OPERATOR(topk, struct topk, topk_args, plan_topk,
                "The k largest values along an axis, sorted, and their indices. Ties keep their "
                "order.",
                RESULTS("values", "indices"));
