/* The daemon's profile of a request: a list with the time, FLOPs and bytes of each fused step. */
#pragma once

#include "client/lib/tensord.h"

#include <stdio.h>

/* A row for each step, in order; then one for each operator, the slowest first; then the total. */
void profile_print_table(const td_value *profile, FILE *stream);

/* JSON in the Trace Event Format, which Perfetto and chrome://tracing open. */
void profile_print_trace(const td_value *profile, FILE *stream);
