#include "server/base/histogram.h"

#include "server/base/units.h"

const histogram_bounds time_bounds_ns = {
    10 * MICROSECOND, 30 * MICROSECOND, 100 * MICROSECOND, 300 * MICROSECOND, MILLISECOND,
    3 * MILLISECOND,  10 * MILLISECOND, 30 * MILLISECOND,  100 * MILLISECOND, 300 * MILLISECOND,
    SECOND,           3 * SECOND,       10 * SECOND,
};

const histogram_bounds size_bounds = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256};

void histogram_add(struct histogram *histogram, const histogram_bounds bounds, uint64_t value) {
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && value > bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum += (double)value;
}

void timings_add(struct timings *timings, uint64_t queue_ns, uint64_t compute_ns) {
    histogram_add(&timings->queue, time_bounds_ns, queue_ns);
    histogram_add(&timings->compute, time_bounds_ns, compute_ns);
}
