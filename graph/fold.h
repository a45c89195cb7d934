/* Adding a node, or computing it at once where it follows from constants alone. */
#pragma once

#include "graph/graph.h"

/* As graph_add, by the operator's name. Where all inputs are constants, the results are constants
 * too and no node stays, unless the work is long or a result is larger than both its inputs and
 * graph->fold_bytes (1 MiB at first). A reshaped constant shares its elements. Returns the first
 * result. */
struct value *graph_op(struct graph *graph, const char *name, const node_arg *args, size_t count);

/* The same, with every result. */
bool graph_op_results(struct graph *graph, const char *name, const node_arg *args, size_t count,
                      struct value *results[MAX_RESULTS]);
