/* The rows are sorted, where a row may be a single element. The first of each run of equal rows is
 * its head. The heads are counted in each chunk and numbered, and then the results are written. */
#include "kernels/operator.h"
#include "kernels/reduce/keys.h"
#include "kernels/select/counted.h"
#include "kernels/select/merge_sort.h"

/* A row is compared and copied in one piece, so its width bounds the time of an item. */
enum { CHUNK = 8192, WIDEST_ROW = 1 << 22 };
enum { VALUES, INDICES, INVERSE, COUNTS, LENGTHS };

struct unique {
    struct merge_sort sort;
    td_tensor x;
    bool rows;
    int64_t width, heads_offset;
};

static const arg_spec unique_args[] = {
    TENSOR_ARG(struct unique, x, "the values"),
    ARG(struct unique, rows, ARG_BOOL, "compares whole slices along axis 0, and not elements"),
};

static const element *row_of(const struct unique *op, const struct work *work, int64_t index) {
    return (const element *)work->inputs[0] + index * op->width;
}

static bool row_precedes(const void *state, const struct work *work, int64_t a, int64_t b) {
    const struct unique *op = state;
    for (int64_t i = 0; i < op->width; i += LANES) {
        mask first = sort_keys(vec_load_up_to(row_of(op, work, a) + i, op->width - i));
        mask second = sort_keys(vec_load_up_to(row_of(op, work, b) + i, op->width - i));
        for (int lane = 0; mask_any(first != second); lane++) {
            if (first[lane] != second[lane])
                return first[lane] < second[lane];
        }
    }
    return false;
}

/* The inverse is cleared, since a sort may lose entries if a client changes x meanwhile. */
static void sort_chunks(const void *state, const struct work *work) {
    const struct unique *op = state;
    for (int64_t item = work->first; item < work->last; item++) {
        range rows = block_of(item, op->sort.chunk, op->sort.length);
        sort_entry *entries = chunk_entries(&op->sort, work, item);
        for (int64_t i = rows.first; i < rows.last; i++) {
            element first = op->width > 0 ? *row_of(op, work, i) : 0;
            *entries++ = (sort_entry){~(int64_t)sort_keys(vec_splat(first))[0], i};
            ((any_int64 *)work->results[INVERSE])[i] = 0;
        }
        sort_chunk(&op->sort, work, item, length_of(rows));
    }
}

static int64_t *head_counts(const struct unique *op, const struct work *work) {
    return (int64_t *)((char *)work->workspace + op->heads_offset);
}

/* In the spare line, `key` says whether that entry is a head, and `index` where that run starts. */
static void find_heads(const void *state, const struct work *work) {
    const struct unique *op = state;
    const sort_entry *sorted = sorted_line(&op->sort, work, 0).next;
    sort_entry *notes = spare_line(&op->sort, work, 0);
    for (int64_t item = work->first; item < work->last; item++) {
        range ranks = block_of(item, op->sort.chunk, op->sort.length);
        int64_t count = 0;
        for (int64_t i = ranks.first; i < ranks.last; i++) {
            notes[i].key =
                i == 0 || sorted[i - 1].key != sorted[i].key ||
                (op->width > 1 && row_precedes(op, work, sorted[i - 1].index, sorted[i].index));
            count += notes[i].key;
        }
        head_counts(op, work)[item] = count;
    }
}

static void number_heads(const void *state, const struct work *work) {
    const struct unique *op = state;
    any_int64 *lengths = work->results[LENGTHS];
    lengths[VALUES] = lengths[INDICES] = lengths[COUNTS] =
        counts_to_offsets(head_counts(op, work), op->sort.chunks);
    lengths[INVERSE] = op->sort.length;
}

static void write_runs(const void *state, const struct work *work) {
    const struct unique *op = state;
    const sort_entry *sorted = sorted_line(&op->sort, work, 0).next;
    sort_entry *notes = spare_line(&op->sort, work, 0);
    int64_t run = head_counts(op, work)[work->first] - 1;
    int64_t end = smaller(work->last * op->sort.chunk, op->sort.length);
    for (int64_t i = work->first * op->sort.chunk; i < end; i++) {
        if (notes[i].key) {
            notes[++run].index = i;
            ((any_int64 *)work->results[INDICES])[run] = sorted[i].index;
            memcpy((element *)work->output + run * op->width, row_of(op, work, sorted[i].index),
                   (size_t)op->width * ELEMENT_BYTES);
        }
        ((any_int64 *)work->results[INVERSE])[sorted[i].index] = run;
    }
}

static void write_counts(const void *state, const struct work *work) {
    const struct unique *op = state;
    const sort_entry *notes = spare_line(&op->sort, work, 0);
    int64_t runs = ((const any_int64 *)work->results[LENGTHS])[COUNTS];
    int64_t end = smaller(work->last * op->sort.chunk, runs);
    for (int64_t run = work->first * op->sort.chunk; run < end; run++)
        ((any_int64 *)work->results[COUNTS])[run] =
            (run + 1 < runs ? notes[run + 1].index : op->sort.length) - notes[run].index;
}

static bool plan_unique(void *state, op_plan *plan, td_error *error) {
    struct unique *op = state;
    if (op->rows && op->x.rank == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "x: with rows, expected at least one axis");
    td_tensor flat = {op->x.dtype, 1, {td_tensor_count(&op->x)}};
    plan_same_shape(plan, op->rows ? &op->x : &flat);
    int64_t length = plan->results[VALUES].shape[0];
    plan->results[INDICES] = plan->results[INVERSE] = plan->results[COUNTS] =
        (td_tensor){TD_INT64, 1, {length}};
    plan_lengths(plan);
    op->width = op->rows ? td_axes_count(&op->x, 1, op->x.rank) : 1;
    if (op->width > WIDEST_ROW)
        return td_fail(error, TD_INVALID_ARGUMENT, "x: a row may hold at most %d elements",
                       WIDEST_ROW);
    struct merge_sort *sort = FIRST_MEMBER(op, sort);
    *sort = (struct merge_sort){1, length, larger(CHUNK / larger(op->width, 1), 1),
                                op->width > 1 ? row_precedes : NULL};
    if (!plan_merge_sort(sort, plan, sort_chunks, 40, error))
        return false;
    op->heads_offset = plan->workspace_bytes;
    plan->workspace_bytes += sort->chunks * (int64_t)sizeof(int64_t);
    double item_ns = 20 + (double)(smaller(length, sort->chunk) * larger(op->width, 1));
    plan_phase(plan, find_heads, sort->chunks, item_ns);
    plan_phase(plan, number_heads, 1, 10 + (double)sort->chunks);
    plan_phase(plan, write_runs, sort->chunks, 4 * item_ns);
    plan_phase(plan, write_counts, sort->chunks, item_ns);
    return true;
}

DEFINE_OPERATOR(unique, struct unique, unique_args, plan_unique,
                "The distinct values in ascending order, where each comes first, which of them "
                "each element of x is, and how often each comes.",
                RESULTS("values", "indices", "inverse", "counts"));
