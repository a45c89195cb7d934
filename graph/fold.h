/* Constant folding: computing a node while its graph is being built. */
#pragma once

#include "graph/graph.h"

/* Where all the node's inputs are constants, sets `results` to constants too. Returns false if they
 * are not, if the work is long, or if the results are larger than both the inputs and
 * graph->fold_bytes (1 MiB at first). A reshaped constant shares its elements.
 *
 * With graph->defers_fills, nor is one float expanded to more than a few KiB. A model's zeros_like
 * would be filled anew for each length, and as a view it costs nothing. */
bool fold_node(struct graph *graph, struct node *node, struct value **results);
