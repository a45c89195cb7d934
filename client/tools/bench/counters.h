/* What became of the requests of one run. */
#pragma once

#include "client/tools/bench/histogram.h"
#include "proto/error.h"

#define WRONG_RESULT "wrong_result"

enum { MAX_FAILURE_KINDS = 24 };

struct failure {
    const char *kind; /* the name of an error's code, or WRONG_RESULT */
    int64_t count;
    const char *first_message; /* escaped */
};

struct call_counters {
    int64_t errors;
    struct histogram latencies; /* of the successes */
};

/* The load that was asked for. */
typedef struct {
    int connections, depth;
    double rate; /* requests a second; 0 for a closed loop */
} load_level;

struct counters {
    load_level level;
    double seconds;
    double bytes; /* of the successes' inputs and results */
    int64_t retries;
    int64_t unsent; /* in an open loop: due before the end, but still waiting for a free buffer */
    int64_t warmup_errors;
    struct failure failures[MAX_FAILURE_KINDS]; /* those of the warm-up too */
    size_t failure_kinds;
    struct call_counters all;
    size_t call_count;
    struct call_counters calls[];
};

struct counters *counters_new(load_level level, size_t call_count);

void count_success(struct counters *counters, size_t call_index, int64_t latency_ns, size_t bytes);
void count_failure(struct counters *counters, size_t call_index, const char *kind,
                   const char *message);

/* Forgets all but the failures, which become those of the warm-up. */
void counters_end_warmup(struct counters *counters);

static inline int64_t requests_in(const struct call_counters *counted) {
    return counted->latencies.count + counted->errors;
}

/* Whether an open loop could not keep up its rate. */
static inline bool counters_fell_behind(const struct counters *counters) {
    return counters->unsent > requests_in(&counters->all) / 100;
}

/* Per second of the run. */
static inline double counters_rate(const struct counters *counters, double amount) {
    return counters->seconds > 0 ? amount / counters->seconds : 0;
}
