/* What the daemon counts, for `stats` and for metrics. For the loop thread only. */
#pragma once

#include "proto/error.h"

enum { HISTOGRAM_BOUNDS = 13, SENT_CODES = TD_CODE_END };

extern const uint64_t histogram_bounds_ns[HISTOGRAM_BOUNDS];

struct histogram {
    uint64_t counts[HISTOGRAM_BOUNDS + 1]; /* above the bound before, and up to its own */
    double sum_ns;
};

struct method_counters {
    uint64_t requests;
    uint64_t errors[SENT_CODES];
};

struct counters {
    struct method_counters *methods; /* by method_id */
    uint64_t requests, errors;
    uint64_t received_bytes, sent_bytes;
    uint64_t accepted, fatal[SENT_CODES], stalled; /* connections */
    size_t connections, in_flight;
    struct histogram queue, compute;
};

bool counters_init(struct counters *counters, size_t methods);
void counters_destroy(struct counters *counters);

void histogram_add(struct histogram *times, uint64_t nanoseconds);
