/* Stable sorting and merging of keyed entries, from the highest key to the lowest. */
#pragma once

#include "kernels/counts.h"

typedef struct {
    int64_t key, index;
} sort_entry;

enum { MAX_MERGED_RUNS = 64 };

/* Sorted entries, from `next` up to `end`. */
typedef struct {
    const sort_entry *next, *end;
} sorted_run;

/* Puts an entry among `count` sorted ones, after those with the same key. */
static inline void insert_entry(sort_entry *entries, int64_t count, sort_entry entry) {
    for (; count > 0 && entries[count - 1].key < entry.key; count--)
        entries[count] = entries[count - 1];
    entries[count] = entry;
}

/* `spare` has room for as many entries. */
void sort_entries(sort_entry *entries, sort_entry *spare, int64_t count);

/* Writes the entries that have the given ranks in the merge of all runs, in a time that does not
 * grow with the first rank. Among equal keys, an earlier run comes first. The runs are used up. */
void merge_runs(sort_entry *to, sorted_run *runs, int count, range ranks);
