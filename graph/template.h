/* A graph that has been through the passes, kept so that it can be planned for other lengths.
 *
 * Equal lengths are taken to be one variable, wherever they occur: in shapes, and in arguments such
 * as a slice's bounds. The passes decide by comparing lengths with one another and with 1. So what
 * they have made holds for any new lengths, if those that were equal still are, and if just those
 * are 0 or 1 that were so before. PyTorch calls this duck shaping with 0/1 specialisation.
 *
 * One thread at a time uses a template. */
#pragma once

#include "graph/graph.h"

enum { MAX_LENGTHS = 255 };

/* The distinct lengths of a template. Each is known by its place here. */
struct length_table {
    int64_t items[MAX_LENGTHS];
    size_t count;
};

struct graph_template {
    struct graph graph;
    struct length_table original;
    int64_t current[MAX_LENGTHS];
    struct length_use *uses[MAX_LENGTHS];
    struct arena memory; /* for all but the graph */
};

/* Returns the place of a length, which is added if it is new. That is -1 if the table is full. */
int length_table_place(struct length_table *table, int64_t length);

/* Copies the nodes, inputs and outputs of `source` into the template's own graph, which is empty.
 * Each value of `source` that is in use then has its copy as its `replacement`. Only the lengths
 * that are in the table can change. Errors are those of the template's graph. */
void template_copy_graph(struct graph_template *template, struct graph *source);

/* Gives the graph these lengths in place of the original ones, but for those of its constants. */
void template_set_lengths(struct graph_template *template, const int64_t *lengths);
