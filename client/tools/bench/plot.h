/* A sweep as SVG: throughput, median latency and 99th percentile, each against what was swept. If
 * several settings were swept, the one with most values is the x axis, and there is a series for
 * each combination of the others. */
#pragma once

#include "client/tools/bench/report.h"

/* Runs without a success are left out. False, with nothing written, if that leaves none. It sorts
 * the report's runs. */
bool plot_report(struct report *report, FILE *stream);
