/* Latency against throughput as SVG: a point for each run, a line for each percentile. */
#pragma once

#include "client/tools/bench/report.h"

/* Runs without a success are left out. False, with nothing written, if that leaves none. */
bool plot_report(const struct report *report, FILE *stream);
