/* The results, for people and as JSON. */
#pragma once

#include "client/tools/bench/counters.h"
#include "client/tools/bench/mix.h"

#include <stdio.h>

struct report {
    const struct mix *mix;
    const char *transport;
    bool is_sweep; /* even if it ended after one run */
    struct counters **runs;
    size_t run_count;
};

/* A table: its heading, then each run as it ends. */
void report_heading(const struct report *report, FILE *stream);
void report_run(const struct report *report, const struct counters *run, FILE *stream);

/* One object on one line. That of a sweep has its totals, and each run under "runs". */
void report_json(const struct report *report, FILE *stream);
