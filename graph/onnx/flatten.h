/* What the files that inline subgraphs share. */
#pragma once

#include "graph/onnx/operators/table.h"
#include "graph/onnx/scope.h"

/* Where the nodes that are being read lie. */
struct place {
    struct loader *loader;
    const struct scope *scope;
    struct symbol *guard;
    int depth;
    size_t *nodes_read;
};

/* Appends a node whose inputs and outputs are all still absent. */
struct onnx_node *flatten_add_node(const struct place *place, const struct onnx_operator *op,
                                   const char *label, size_t inputs, size_t outputs);

/* Appends a node with the message's inputs and attributes, and so many of its outputs. */
struct onnx_node *flatten_read_node(const struct place *place, const Onnx__Node *message,
                                    const struct onnx_operator *op, size_t output_count);

/* A required subgraph of a message that has been read, and the scope that it was written in. NULL
 * on an error. */
const Onnx__Graph *flatten_find_graph(const struct place *place, const Onnx__Node *message,
                                      const char *name, const struct scope **scope);

bool flatten_nodes(const struct place *place, Onnx__Node *const *nodes, size_t count);

/* For Loop and Scan. */
bool flatten_loop(const struct place *place, const Onnx__Node *message,
                  const struct onnx_operator *op);
