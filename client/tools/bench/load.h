/* Drives one level of load from one thread: connects, warms up, measures.
 *
 * In a closed loop, each reply makes room for the next request. In an open loop, requests fall due
 * at random, as a Poisson process; one that finds every buffer taken waits, and its latency counts
 * from when it was due, so that a stall shows in every request that it held up. */
#pragma once

#include "client/tools/bench/connection.h"

/* A run ends at whichever comes first. */
typedef struct {
    int64_t requests; /* INT64_MAX for no limit */
    double seconds;   /* INFINITY for no limit */
} run_length;

/* Fills in `counters`, whose level says what to run. Failed requests are no error here. */
bool load_run(const struct traffic *traffic, run_length warmup, run_length length,
              struct counters *counters, td_error *error);

/* From now on, the first SIGINT or SIGTERM ends a run early, and the second ends the program. */
void load_catch_interrupts(void);
bool load_was_interrupted(void);
