/* Latency against throughput as an SVG picture: a point for each run, a line for each percentile.
 */
#pragma once

#include "client/tools/bench/report.h"

/* Runs without a success are left out. */
void plot_results(const results *all, FILE *stream);
