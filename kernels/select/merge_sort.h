/* A stable merge sort of several lines, from the highest key to the lowest, in short items.
 *
 * An operator's first phase has an item for each chunk of each line. It writes the chunk's entries,
 * which may be fewer than the chunk has room for, and sorts them. Each round of the second phase
 * then merges the runs in pairs. The sort's memory is the start of the workspace. */
#pragma once

#include "kernels/op_plan.h"
#include "kernels/reduce/sort.h"

/* The first member of the operator's state. */
struct merge_sort {
    int64_t lines, length, chunk;
    /* Optional. For two entries with equal keys: whether index `a` comes before index `b`. */
    bool (*breaks_tie)(const void *state, const struct work *work, int64_t a, int64_t b);
    int64_t chunks, rounds; /* derived; a line has one chunk at least */
};

/* Adds both phases and their workspace. `entry_ns` is what the first takes for each entry. */
bool plan_merge_sort(struct merge_sort *sort, op_plan *plan, phase_function *fill, double entry_ns,
                     td_error *error);

/* For the first phase: where an item writes its entries, and sorting them. */
sort_entry *chunk_entries(const struct merge_sort *sort, const struct work *work, int64_t item);
void sort_chunk(const struct merge_sort *sort, const struct work *work, int64_t item,
                int64_t count);

/* For later phases: a line's entries, and as much room again that the sort no longer needs. */
sorted_run sorted_line(const struct merge_sort *sort, const struct work *work, int64_t line);
sort_entry *spare_line(const struct merge_sort *sort, const struct work *work, int64_t line);
