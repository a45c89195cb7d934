/* A line of workloads.txt, made into a pipeline on random tensors that is ready to run. */
#pragma once

#include "kernels/pipeline.h"

enum { MOST_BUFFERS = 128 };

typedef struct {
    pipeline *line;
    size_t moved_bytes; /* of the given tensors and the result */
    void *buffers[MOST_BUFFERS];
    size_t buffer_count;
} workload;

/* `calls` is what follows the name. Forms of a weight are filled ahead, as for a stored tensor. */
bool workload_make(workload *work, const char *calls, isa set, td_error *error);

void workload_run(const workload *work, int threads);
void workload_free(workload *work);

/* Exits if there is no memory. */
void *allocate_touched(size_t bytes, bool huge_pages);
