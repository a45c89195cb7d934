/* Latencies in constant space. Every power of two is cut into 128 buckets, so a percentile is at
 * most 0.8% too high. A zeroed histogram is empty. */
#pragma once

#include <stdint.h>

enum {
    HISTOGRAM_STEP_BITS = 7,
    HISTOGRAM_BUCKETS = (64 - HISTOGRAM_STEP_BITS) << HISTOGRAM_STEP_BITS
};

struct histogram {
    int64_t count, max_ns;
    double sum_ns;
    int64_t buckets[HISTOGRAM_BUCKETS];
};

/* `ns` is not negative. */
void histogram_add(struct histogram *latencies, int64_t ns);

/* A value that `fraction` of the samples do not exceed; 0 if there are none. */
int64_t histogram_quantile(const struct histogram *latencies, double fraction);
