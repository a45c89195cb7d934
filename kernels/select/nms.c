/* Greedy non-maximum suppression. A line is the scores of one class in one picture.
 *
 * A line's candidates are sorted, and then taken in order, a block in each round. The boxes that it
 * keeps go into a tree, so a candidate meets only those that lie near it. */
#include "kernels/operator.h"
#include "kernels/reduce/keys.h"
#include "kernels/select/box_tree.h"
#include "kernels/select/counted.h"
#include "kernels/select/merge_sort.h"

#include <math.h>

enum { CHUNK = 4096, AHEAD = 8 };

struct nms {
    struct merge_sort sort;
    td_tensor boxes, scores;
    double iou_threshold, score_threshold;
    int64_t limit;
    bool centers;
    int64_t classes, block, counts_offset, trees_offset;
};

static const arg_spec nms_args[] = {
    TENSOR_ARG(struct nms, boxes, "[N, 4], or [B, N, 4]: two opposite corners of each",
               .least_rank = 2),
    TENSOR_ARG(struct nms, scores, "[N], or [B, classes, N]"),
    ARG(struct nms, iou_threshold, ARG_FLOAT,
        "a box goes if its intersection over union with a better one is above this", REQUIRED),
    ARG(struct nms, score_threshold, ARG_FLOAT, "only boxes with a higher score count", OPTIONAL),
    ARG(struct nms, limit, ARG_INTEGER, "the most boxes to keep of each class",
        .fallback = (double)TD_MAX_COUNT, .is_length = true),
    ARG(struct nms, centers, ARG_BOOL, "a box is its centre and then its size"),
};

/* What a line has kept. */
typedef struct {
    struct box_tree *tree;
    sort_entry *entries;
    int64_t *count;
} kept_boxes;

static kept_boxes kept_of(const struct nms *op, const struct work *work, int64_t line) {
    char *workspace = work->workspace;
    return (kept_boxes){
        (struct box_tree *)(workspace + op->trees_offset + line * box_tree_bytes(op->limit)),
        spare_line(&op->sort, work, line), (int64_t *)(workspace + op->counts_offset) + line};
}

static void sort_candidates(const void *state, const struct work *work) {
    const struct nms *op = state;
    bool takes_all = isnan(op->score_threshold);
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t line = item / op->sort.chunks, count = 0;
        const element *scores = (const element *)work->inputs[1] + line * op->sort.length;
        range span = block_of(item % op->sort.chunks, CHUNK, op->sort.length);
        sort_entry *entries = chunk_entries(&op->sort, work, item);
        for (int64_t i = span.first; i < span.last; i += LANES) {
            vec values = vec_load_up_to(scores + i, span.last - i);
            mask passes = takes_all ? mask_splat(-1) : values > (element)op->score_threshold;
            if (!mask_any(passes))
                continue;
            mask keys = sort_keys(values);
            for (int64_t lane = 0; lane < smaller(span.last - i, LANES); lane++) {
                entries[count] = (sort_entry){keys[lane], i + lane};
                count -= passes[lane];
            }
        }
        sort_chunk(&op->sort, work, item, count);
    }
}

static box read_box(const struct nms *op, const element *given) {
    box read;
    for (int i = 0; i < 2; i++) {
        element a = given[i], b = given[i + 2];
        read.at[TOP + i] = op->centers ? a - b / 2 : a < b ? a : b;
        read.at[BOTTOM + i] = op->centers ? a + b / 2 : a < b ? b : a;
    }
    return read;
}

static void suppress(const void *state, const struct work *work) {
    const struct nms *op = state;
    for (int64_t line = work->first; line < work->last; line++) {
        kept_boxes kept = kept_of(op, work, line);
        if (work->round == 0) {
            *kept.count = 0;
            box_tree_clear(kept.tree);
        }
        sorted_run sorted = sorted_line(&op->sort, work, line);
        range block = block_of(work->round, op->block, sorted.end - sorted.next);
        int64_t count = *kept.count;
        const element *boxes =
            (const element *)work->inputs[0] + line / op->classes * op->sort.length * SIDES;
        for (int64_t i = block.first; i < block.last && count < op->limit; i++) {
            __builtin_prefetch(boxes +
                               sorted.next[smaller(i + AHEAD, block.last - 1)].index * SIDES);
            box own = read_box(op, boxes + sorted.next[i].index * SIDES);
            if (box_tree_covers(kept.tree, own, (element)op->iou_threshold))
                continue;
            box_tree_add(kept.tree, own);
            kept.entries[count++] = sorted.next[i];
        }
        *kept.count = count;
    }
}

static void number_rows(const void *state, const struct work *work) {
    const struct nms *op = state;
    int64_t *counts = (int64_t *)((char *)work->workspace + op->counts_offset);
    counts[op->sort.lines] = counts_to_offsets(counts, op->sort.lines);
    *(any_int64 *)work->results[1] = counts[op->sort.lines];
}

static void write_rows(const void *state, const struct work *work) {
    const struct nms *op = state;
    for (int64_t line = work->first; line < work->last; line++) {
        kept_boxes kept = kept_of(op, work, line);
        any_int64 *to = (any_int64 *)work->output + kept.count[0] * op->scores.rank;
        for (int64_t i = 0; i < kept.count[1] - kept.count[0]; i++) {
            if (op->scores.rank == 3) {
                *to++ = line / op->classes;
                *to++ = line % op->classes;
            }
            *to++ = kept.entries[i].index;
        }
    }
}

static bool check_arguments(struct nms *op, td_error *error) {
    int rank = op->boxes.rank;
    if (rank > 3 || op->boxes.shape[rank - 1] != 4)
        return td_fail(error, TD_INVALID_ARGUMENT, "boxes: expected [N, 4] or [B, N, 4], got %s",
                       td_shape_phrase(&op->boxes).string);
    if (!(op->iou_threshold >= 0 && op->iou_threshold <= 1))
        return td_fail(error, TD_INVALID_ARGUMENT, "iou_threshold: expected 0 to 1, got %g",
                       op->iou_threshold);
    const int64_t *shape = op->boxes.shape;
    op->classes = op->scores.rank == 3 ? op->scores.shape[1] : 1;
    td_tensor expected = rank == 2 ? (td_tensor){.rank = 1, {shape[0]}}
                                   : (td_tensor){.rank = 3, {shape[0], op->classes, shape[1]}};
    return require_shape("scores", &op->scores, &expected, error);
}

static bool plan_nms(void *state, op_plan *plan, td_error *error) {
    struct nms *op = state;
    if (!check_arguments(op, error))
        return false;
    int64_t length = op->scores.shape[op->scores.rank - 1];
    op->limit = smaller(op->limit, length);
    int64_t lines = op->limit > 0 ? td_axes_count(&op->scores, 0, op->scores.rank - 1) : 0;
    struct merge_sort *sort = FIRST_MEMBER(op, sort);
    *sort = (struct merge_sort){lines, length, CHUNK};
    plan->results[0].dtype = TD_INT64;
    plan_lengths(plan);
    if (!plan_shape(plan, &op->scores, 0, (integers){op->boxes.rank - 1, {lines * op->limit, 3}},
                    error) ||
        (lines > 0 && !plan_merge_sort(sort, plan, sort_candidates, 10, error)))
        return false;
    op->counts_offset = plan->workspace_bytes;
    op->trees_offset = round_up(op->counts_offset + (lines + 1) * (int64_t)sizeof(int64_t), 64);
    plan->workspace_bytes = op->trees_offset + lines * box_tree_bytes(op->limit);
    /* Where boxes are nearly equal and yet kept, a candidate still meets all of them. */
    double candidate_ns = 60 + 0.02 * (double)op->limit;
    op->block = clamp((int64_t)(1e5 / candidate_ns), 64, 512);
    op_phase rounds = {suppress, lines, candidate_ns * (double)smaller(length, op->block),
                       divide_up(length, op->block)};
    if (lines > 0 && !plan_rounds(plan, rounds, error))
        return false;
    plan_phase(plan, number_rows, 1, 10 + (double)lines);
    if (lines > 0)
        plan_phase(plan, write_rows, lines, 10 + (double)op->limit);
    return true;
}

DEFINE_OPERATOR(nms, struct nms, nms_args, plan_nms,
                "The numbers of the boxes that non-maximum suppression keeps, the best first. With "
                "a batch, each is a row of its picture, its class and its number.");
