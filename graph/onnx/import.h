/* A model that is being added to a graph, node by node. Errors are the graph's. */
#pragma once

#include "graph/onnx/operators/operator.h"

struct import {
    const struct model *model;
    struct graph *graph;
    const bool *needed;    /* a flag for each symbol */
    struct value **values; /* one for each symbol */
    struct value *const *inputs;
    node_origin origin;
};

/* Takes the model's inputs, for an import that has its first three members. */
bool import_inputs(struct import *import, struct value *const *inputs);

/* Whether an output needs the node, and its branch is taken. */
bool import_needs(const struct import *import, const struct onnx_node *node);

/* A constant gets its value when it is first read. Takes NULL too. */
struct value *import_value(const struct import *import, const struct symbol *symbol);

/* Lowers one node, or all those that are needed. */
void import_node(const struct import *import, const struct onnx_node *node);
void import_nodes(const struct import *import);

/* As import_nodes, for a model whose inputs have samples along axis 0. It fails if the model mixes
 * them, and otherwise gives each sample the bits that it has alone. */
void import_batch(const struct import *import, struct value *const *inputs);
