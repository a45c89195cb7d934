/* Turns nodes into a plan, as they are: no pass runs here. */
#pragma once

#include "graph/plan.h"

/* Plans the nodes from `first` up to `end`, which may be NULL, to give these outputs. The nodes
 * read only inputs, constants and one another. On failure this returns NULL, and graph->error says
 * why. */
struct plan *plan_nodes(struct graph *graph, struct node *first, struct node *end,
                        struct value *const *outputs, size_t output_count, bool streamed);
