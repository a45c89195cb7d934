/* From the file's graph, subgraphs and functions to one list of nodes, with symbols for names. */
#pragma once

#include "graph/onnx/loader.h"

/* Lists the nodes from loader->first_node on, and sets the model's inputs and outputs. A node may
 * come before those that it depends on. */
bool onnx_flatten(struct loader *loader);
