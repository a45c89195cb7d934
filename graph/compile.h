/* From a graph to a plan: the passes rewrite the graph, and the planner lays it out. */
#pragma once

#include "graph/plan.h"

typedef struct {
    bool streamed;            /* the last output is run in spans, and has no place of its own */
    unsigned disabled_passes; /* a bit for each pass to leave out, for tests */
} compile_options;

/* The names of the passes, in the order of their bits. It ends with NULL. */
extern const char *const pass_names[];

/* For a graph that has its outputs. Afterwards the graph is good only for a template and for
 * graph_destroy. On failure this returns NULL, and graph->error says why.
 *
 * Without nodes that have relaxed_order, the time is proportional to the nodes, about a microsecond
 * each. With them, it may fold constants and pack weights, which can take as long as a load. */
struct plan *graph_compile(struct graph *graph, compile_options options);
