#include "client/tools/bench/histogram.h"

#include <math.h>

enum { STEPS = 1 << HISTOGRAM_STEP_BITS };

/* A bucket's number is a tiny float: the bits dropped, then the leading bits that are kept. */
static int bucket_of(int64_t ns) {
    int dropped = 63 - __builtin_clzll((uint64_t)ns | STEPS) - HISTOGRAM_STEP_BITS;
    return dropped * STEPS + (int)(ns >> dropped);
}

static int64_t highest_in(int bucket) {
    int dropped = bucket < STEPS ? 0 : bucket / STEPS - 1;
    return (int64_t)(((uint64_t)(bucket - dropped * STEPS + 1) << dropped) - 1);
}

void histogram_add(struct histogram *latencies, int64_t ns) {
    latencies->buckets[bucket_of(ns)]++;
    latencies->count++;
    latencies->sum_ns += (double)ns;
    if (ns > latencies->max_ns)
        latencies->max_ns = ns;
}

int64_t histogram_quantile(const struct histogram *latencies, double fraction) {
    int64_t wanted = (int64_t)ceil(fraction * (double)latencies->count), seen = 0;
    int bucket = 0;
    while ((seen += latencies->buckets[bucket]) < wanted)
        bucket++;
    return highest_in(bucket) < latencies->max_ns ? highest_in(bucket) : latencies->max_ns;
}
