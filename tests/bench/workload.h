/* A line of workloads.txt, made into an execution on random tensors that is ready to run. Any
 * failure here ends the program, with its message. */
#pragma once

#include "graph/execution.h"

enum { MOST_STEPS = 16, MOST_BUFFERS = MOST_STEPS * (2 * MAX_ARGS + 1) + 4 };

struct workload {
    struct plan *plan;
    struct execution execution;
    const void *inputs[MOST_STEPS * MAX_ARGS];
    void *output;
    packing_buffer packings[MOST_STEPS];
    size_t moved_bytes; /* of the given tensors and the result */
    void *buffers[MOST_BUFFERS];
    size_t buffer_count;
};

/* `calls` is what follows the name. An argument called `weight` is packed ahead, as a stored tensor
 * is. A shape that ends in `:nhwc` is channels-last, one that ends in `:packed` is a weight for
 * `linear`, and the word `in_model` makes a step part of a model. */
void workload_make(struct workload *workload, const char *calls, isa set);

void workload_run(const struct workload *workload, int threads);
void workload_free(struct workload *workload);

void *allocate_touched(size_t bytes, bool huge_pages);
