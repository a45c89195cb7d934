/* The results, for people and as JSON. */
#pragma once

#include "client/tools/bench/mix.h"
#include "client/tools/bench/tally.h"

#include <stdio.h>

typedef struct {
    const mix *calls;
    const char *transport;
    bool is_sweep; /* even if it ended after one run */
    tally **runs;
    size_t run_count;
} results;

typedef struct {
    const char *key, *label;
    double fraction;
} percentile;

enum { PERCENTILE_COUNT = 5 };
extern const percentile percentiles[PERCENTILE_COUNT]; /* the last is the maximum */

double latency_us(const outcomes *counted, const percentile *which);

/* A table: its heading, then each run as it ends. */
void report_heading(const results *all, FILE *stream);
void report_run(const results *all, const tally *run, FILE *stream);

/* One object on one line. That of a sweep has its totals, and each run under "runs". */
void report_json(const results *all, FILE *stream);
