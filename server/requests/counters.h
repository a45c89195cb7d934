/* What the daemon counts, for `stats` and for metrics. For the loop thread only. */
#pragma once

#include "proto/error.h"
#include "server/base/histogram.h"

struct method_counters {
    uint64_t requests;
    uint64_t errors[TD_CODE_END];
};

struct counters {
    struct method_counters *methods; /* by method_id */
    uint64_t requests, errors;
    uint64_t received_bytes, sent_bytes;
    uint64_t accepted, fatal[TD_CODE_END], stalled; /* connections */
    size_t connections, in_flight;
    struct timings timings;
};
