/* Counts of times or sizes in buckets, for metrics. */
#pragma once

#include <stdint.h>

enum { HISTOGRAM_BOUNDS = 13 };

typedef uint64_t histogram_bounds[HISTOGRAM_BOUNDS];

/* The upper bounds of the buckets, for times and for the samples in a batch. */
extern const histogram_bounds time_bounds_ns, size_bounds;

struct histogram {
    uint64_t counts[HISTOGRAM_BOUNDS + 1]; /* not cumulative; the last is above every bound */
    double sum;
};

/* Of computations: from arrival to start, and from there to the end. */
struct timings {
    struct histogram queue, compute;
};

void histogram_add(struct histogram *histogram, const histogram_bounds bounds, uint64_t value);

void timings_add(struct timings *timings, uint64_t queue_ns, uint64_t compute_ns);
