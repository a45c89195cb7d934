/* Drops the nodes that no output needs. */
#include "graph/passes/pass.h"

void prune_pass(struct graph *graph, struct node *node) {
    if (!node_is_used(node))
        graph_remove(graph, node);
}
