/* What became of the requests of one run. */
#pragma once

#include "client/tools/bench/histogram.h"
#include "proto/error.h"

#define WRONG_RESULT "wrong_result"

enum { MAX_FAILURE_KINDS = 24 };

typedef struct {
    const char *kind; /* the name of an error's code, or WRONG_RESULT */
    int64_t count;
    char first_message[sizeof((td_error *)0)->message]; /* escaped */
} failure_count;

typedef struct {
    int64_t errors;
    histogram latencies; /* of the successes */
} outcomes;

/* The load that was asked for. */
typedef struct {
    int connections, depth;
    double rate; /* requests a second; 0 for a closed loop */
} load_level;

typedef struct {
    load_level level;
    double seconds;
    double bytes; /* of the successes' inputs and results */
    int64_t retries;
    int64_t unsent; /* in an open loop: due before the end, but still waiting for a free place */
    int64_t warmup_errors;
    failure_count failures[MAX_FAILURE_KINDS]; /* those of the warm-up too */
    size_t failure_kinds;
    outcomes all;
    size_t task_count;
    outcomes tasks[];
} tally;

/* The caller frees it. NULL if there is no memory. */
tally *tally_new(load_level level, size_t task_count);

void tally_success(tally *counts, size_t task, int64_t latency_ns, size_t bytes);
void tally_failure(tally *counts, size_t task, const char *kind, const char *message);

/* Forgets all but the failures, which become those of the warm-up. */
void tally_end_warmup(tally *counts);

static inline int64_t requests_in(const outcomes *counted) {
    return counted->latencies.count + counted->errors;
}

/* Per second of the run. */
static inline double tally_rate(const tally *counts, double amount) {
    return counts->seconds > 0 ? amount / counts->seconds : 0;
}

static inline double tally_throughput(const tally *counts) {
    return tally_rate(counts, (double)counts->all.latencies.count);
}
