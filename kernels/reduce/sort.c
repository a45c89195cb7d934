#include "kernels/reduce/sort.h"

#include <stdbool.h>
#include <string.h>

enum { INSERTION_RUN = 8 };

static void merge_two(sort_entry *to, const sort_entry *from, int64_t middle, int64_t end) {
    int64_t left = 0, right = middle;
    while (left < middle && right < end) {
        /* Without a branch, which would be mispredicted half of the time. */
        bool takes_right = from[right].key > from[left].key;
        *to++ = from[takes_right ? right : left];
        right += takes_right;
        left += !takes_right;
    }
    range rest = left < middle ? (range){left, middle} : (range){right, end};
    memcpy(to, from + rest.first, (size_t)length_of(rest) * sizeof *to);
}

void sort_entries(sort_entry *entries, sort_entry *spare, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        insert_entry(entries + i - i % INSERTION_RUN, i % INSERTION_RUN, entries[i]);
    sort_entry *from = entries, *to = spare;
    for (int64_t run = INSERTION_RUN; run < count; run *= 2) {
        for (int64_t i = 0; i < count; i += 2 * run)
            merge_two(to + i, from + i, smaller(run, count - i), smaller(2 * run, count - i));
        sort_entry *merged = to;
        to = from;
        from = merged;
    }
    if (from != entries)
        memcpy(entries, from, (size_t)count * sizeof *entries);
}

/* The first entry whose key is at most `key`. */
static const sort_entry *first_at_most(sorted_run run, int64_t key) {
    while (run.next < run.end) {
        const sort_entry *middle = run.next + (run.end - run.next) / 2;
        if (middle->key > key)
            run.next = middle + 1;
        else
            run.end = middle;
    }
    return run.next;
}

/* Skips the first `rank` entries of the merge. It bisects on the key of the entry with that rank,
 * and keeps for each run the window of entries whose keys are still possible. */
static void skip_entries(sorted_run *runs, int count, int64_t rank) {
    sorted_run windows[MAX_MERGED_RUNS];
    const sort_entry *cuts[MAX_MERGED_RUNS];
    memcpy(windows, runs, (size_t)count * sizeof *runs);
    for (int64_t low = INT64_MIN, high = INT64_MAX; low < high;) {
        int64_t key = low + (int64_t)(((uint64_t)high - (uint64_t)low) / 2), above = 0;
        for (int i = 0; i < count; i++) {
            cuts[i] = first_at_most(windows[i], key);
            above += cuts[i] - windows[i].next;
        }
        bool is_higher = above > rank;
        for (int i = 0; i < count; i++)
            *(is_higher ? &windows[i].end : &windows[i].next) = cuts[i];
        if (is_higher) {
            low = key + 1;
        } else {
            high = key;
            rank -= above;
        }
    }
    for (int i = 0; i < count; i++) {
        int64_t equal = smaller(rank, windows[i].end - windows[i].next);
        runs[i].next = windows[i].next + equal;
        rank -= equal;
    }
}

/* Indices grow from run to run, so they break ties. */
static bool precedes(const sorted_run *a, const sorted_run *b) {
    return a->next->key > b->next->key ||
           (a->next->key == b->next->key && a->next->index < b->next->index);
}

static void sift_down(sorted_run *heap, int count, int at) {
    sorted_run moved = heap[at];
    for (int child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

void merge_runs(sort_entry *to, sorted_run *runs, int count, range ranks) {
    if (ranks.first > 0)
        skip_entries(runs, count, ranks.first);
    int live = 0;
    for (int i = 0; i < count; i++) {
        if (runs[i].next < runs[i].end)
            runs[live++] = runs[i];
    }
    for (int i = live / 2 - 1; i >= 0; i--)
        sift_down(runs, live, i);
    for (int64_t i = 0; i < length_of(ranks); i++) {
        to[i] = *runs[0].next++;
        if (runs[0].next == runs[0].end)
            runs[0] = runs[--live];
        sift_down(runs, live, 0);
    }
}
