/* A line of workloads.txt, made into a pipeline on random tensors that is ready to run. Any
 * failure here ends the program, with its message. */
#pragma once

#include "kernels/pipeline.h"

/* A step has its tensors and a form; the whole has its text, and three for each of two builds. */
enum { MOST_STEPS = 16, MOST_BUFFERS = MOST_STEPS * (2 * MAX_ARGS + 1) + 7 };

typedef struct {
    pipeline *line;
    size_t moved_bytes; /* of the given tensors and the result */
    void *buffers[MOST_BUFFERS];
    size_t buffer_count;
} workload;

/* `calls` is what follows the name. Forms of a weight are filled ahead, as for a stored tensor. */
void workload_make(workload *work, const char *calls, isa set);

void workload_run(const workload *work, int threads);
void workload_free(workload *work);

void *allocate_touched(size_t bytes, bool huge_pages);
