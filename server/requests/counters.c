#include "server/requests/counters.h"

#include "server/base/units.h"

#include <stdlib.h>

const uint64_t histogram_bounds_ns[HISTOGRAM_BOUNDS] = {
    10 * MICROSECOND, 30 * MICROSECOND, 100 * MICROSECOND, 300 * MICROSECOND, MILLISECOND,
    3 * MILLISECOND,  10 * MILLISECOND, 30 * MILLISECOND,  100 * MILLISECOND, 300 * MILLISECOND,
    SECOND,           3 * SECOND,       10 * SECOND,
};

bool counters_init(struct counters *counters, size_t methods) {
    *counters = (struct counters){.methods = calloc(methods, sizeof(struct method_counters))};
    return counters->methods;
}

void counters_destroy(struct counters *counters) {
    free(counters->methods);
}

void histogram_add(struct histogram *times, uint64_t nanoseconds) {
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && nanoseconds > histogram_bounds_ns[bucket])
        bucket++;
    times->counts[bucket]++;
    times->sum_ns += (double)nanoseconds;
}
