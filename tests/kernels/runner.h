/* Runs calls as a pipeline, in each of the ways that a daemon might, and as harshly as it can.
 * Every tensor touches a page that faults, and all memory that a kernel gets is full of NaN. */
#pragma once

#include "tests/kernels/calls.h"

typedef enum {
    RUN_WHOLE,     /* each phase at once; tensors start at a guard page */
    RUN_SCATTERED, /* odd tiles, in short slices, backwards; tensors end at a guard page */
    RUN_STREAMED,  /* in the shortest spans; tensors are misaligned */
    RUN_CACHED,    /* twice, the second time with the derived forms of the first */
    RUN_CHAINED,   /* every tensor is an earlier step's result, with no data while planning */
    RUN_MANNERS,
} run_manner;

/* On success, `result` is the last call's, and lives until free_tensors. */
bool run_calls(const call *calls, size_t count, isa set, run_manner manner, td_tensor *result,
               td_error *error);
