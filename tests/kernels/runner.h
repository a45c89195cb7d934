/* Runs calls as one graph, in each of the ways that a daemon might, and as harshly as it can.
 * Every tensor touches a page that faults, and all memory that a kernel gets is full of NaN. */
#pragma once

#include "graph/compile.h"
#include "tests/kernels/calls.h"

/* Scattered and streamed runs are cut for a random number of threads. */
typedef enum {
    RUN_WHOLE,         /* each phase at once; tensors start at a guard page */
    RUN_SCATTERED,     /* odd tiles, in short slices, backwards; tensors end at a guard page */
    RUN_STREAMED,      /* in the shortest spans; tensors are misaligned */
    RUN_CACHED,        /* twice, the second time with the packed weights of the first */
    RUN_CONSTANT,      /* every tensor is a constant, so weights are packed while planning */
    RUN_STRIDED,       /* every tensor has random strides: permuted, negative, with gaps */
    RUN_CHANNELS_LAST, /* tensors of rank 4 are NHWC, often some channels of a wider one; so is a
                        * result of rank 4 in a model, by a concat */
    RUN_MANNERS,
} run_manner;

typedef struct {
    isa set;
    run_manner manner;
    unsigned disabled_passes;
} run_options;

/* On success, `results` are the last call's, and live until free_tensors. One that it does not have
 * gets dtype 0. */
bool run_graph(const call *calls, size_t count, run_options options, td_tensor results[MAX_RESULTS],
               td_error *error);

/* The same with every pass, for the first result. */
bool run_calls(const call *calls, size_t count, isa set, run_manner manner, td_tensor *result,
               td_error *error);

/* Plans calls whose tensors need no data, for the last one's results. It fails the test if they are
 * refused. The caller destroys the plan. */
struct plan *plan_calls(const call *calls, size_t count, compile_options options);
