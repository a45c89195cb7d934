#include "kernels/select/merge_sort.h"

#include <string.h>

/* The workspace has two copies of all lines, which the rounds alternate between, and then the
 * number of entries in each chunk. */
static sort_entry *line_at(const struct merge_sort *sort, const struct work *work, int64_t round,
                           int64_t line) {
    return (sort_entry *)work->workspace + (round % 2 * sort->lines + line) * sort->length;
}

static int64_t *chunk_counts(const struct merge_sort *sort, const struct work *work) {
    return (int64_t *)((sort_entry *)work->workspace + 2 * sort->lines * sort->length);
}

/* What some chunks of a line have become before that round. */
static sorted_run run_of(const struct merge_sort *sort, const struct work *work, int64_t round,
                         int64_t line, range chunks) {
    const int64_t *counts = chunk_counts(sort, work) + line * sort->chunks;
    const sort_entry *first =
        line_at(sort, work, round, line) + smaller(chunks.first * sort->chunk, sort->length);
    sorted_run run = {first, first};
    for (int64_t i = chunks.first; i < chunks.last; i++)
        run.end += counts[i];
    return run;
}

static inline bool precedes(const struct merge_sort *sort, const struct work *work,
                            const sort_entry *a, const sort_entry *b) {
    if (sort->breaks_tie && a->key == b->key)
        return sort->breaks_tie(sort, work, a->index, b->index);
    return a->key > b->key;
}

/* Writes some ranks of the merge of two runs. Bisection finds where the first rank cuts them. */
static void merge(const struct merge_sort *sort, const struct work *work, sort_entry *to,
                  sorted_run a, sorted_run b, range ranks) {
    int64_t low = larger(ranks.first - (b.end - b.next), 0);
    for (int64_t high = smaller(ranks.first, a.end - a.next); low < high;) {
        int64_t middle = (low + high) / 2;
        if (precedes(sort, work, b.next + (ranks.first - middle - 1), a.next + middle))
            high = middle;
        else
            low = middle + 1;
    }
    a.next += low;
    b.next += ranks.first - low;
    int64_t rank = ranks.first;
    for (; rank < ranks.last && a.next < a.end && b.next < b.end; rank++) {
        bool takes_b = precedes(sort, work, b.next, a.next);
        to[rank] = *(takes_b ? b.next : a.next);
        b.next += takes_b;
        a.next += !takes_b;
    }
    memcpy(to + rank, a.next < a.end ? a.next : b.next, (size_t)(ranks.last - rank) * sizeof *to);
}

sort_entry *chunk_entries(const struct merge_sort *sort, const struct work *work, int64_t item) {
    return line_at(sort, work, 0, item / sort->chunks) + item % sort->chunks * sort->chunk;
}

void sort_chunk(const struct merge_sort *sort, const struct work *work, int64_t item,
                int64_t count) {
    sort_entry *entries = chunk_entries(sort, work, item), *spare = work->scratch;
    chunk_counts(sort, work)[item] = count;
    if (!sort->breaks_tie) {
        sort_entries(entries, spare, count);
        return;
    }
    for (int64_t span = 1; span < count; span *= 2) {
        memcpy(spare, entries, (size_t)count * sizeof *spare);
        for (int64_t i = 0; i < count; i += 2 * span) {
            const sort_entry *middle = spare + smaller(i + span, count);
            int64_t end = smaller(i + 2 * span, count);
            merge(sort, work, entries + i, (sorted_run){spare + i, middle},
                  (sorted_run){middle, spare + end}, (range){0, end - i});
        }
    }
}

static void merge_pairs(const void *state, const struct work *work) {
    const struct merge_sort *sort = state;
    int64_t round = work->round, span = INT64_C(1) << round;
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t line = item / sort->chunks, chunk = item % sort->chunks;
        int64_t left = chunk / (2 * span) * 2;
        sorted_run a = run_of(sort, work, round, line, block_of(left, span, sort->chunks));
        sorted_run b = run_of(sort, work, round, line, block_of(left + 1, span, sort->chunks));
        range ranks =
            block_of(chunk - left * span, sort->chunk, (a.end - a.next) + (b.end - b.next));
        merge(sort, work, line_at(sort, work, round + 1, line) + left * span * sort->chunk, a, b,
              ranks);
    }
}

sorted_run sorted_line(const struct merge_sort *sort, const struct work *work, int64_t line) {
    return run_of(sort, work, sort->rounds, line, (range){0, sort->chunks});
}

sort_entry *spare_line(const struct merge_sort *sort, const struct work *work, int64_t line) {
    return line_at(sort, work, sort->rounds + 1, line);
}

bool plan_merge_sort(struct merge_sort *sort, op_plan *plan, phase_function *fill, double entry_ns,
                     td_error *error) {
    sort->chunks = larger(divide_up(sort->length, sort->chunk), 1);
    while (INT64_C(1) << sort->rounds < sort->chunks)
        sort->rounds++;
    int64_t items = sort->lines * sort->chunks;
    double item_ns = 20 + (double)smaller(sort->length, sort->chunk) * entry_ns;
    plan->workspace_bytes = 2 * sort->lines * sort->length * (int64_t)sizeof(sort_entry) +
                            items * (int64_t)sizeof(int64_t);
    plan_phase(plan, fill, items, item_ns);
    return plan_rounds(plan, (op_phase){merge_pairs, items, item_ns / 8, sort->rounds}, error);
}
