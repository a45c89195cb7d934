/* What the COUNTED operators share. Their items each find some rows, which are then numbered. */
#pragma once

#include "kernels/op_plan.h"
#include "kernels/unaligned.h"

#include <string.h>

/* Adds the last result, which has a length for each of the others. */
static inline void plan_lengths(op_plan *plan) {
    size_t others = plan->result_count - 1;
    plan->results[others] = (td_tensor){TD_INT64, 1, {(int64_t)others}};
}

/* Replaces each count by the sum of those before it, and returns the sum of all. */
static inline int64_t counts_to_offsets(int64_t *counts, int64_t length) {
    int64_t sum = 0;
    for (int64_t i = 0; i < length; i++) {
        int64_t count = counts[i];
        counts[i] = sum;
        sum += count;
    }
    return sum;
}
