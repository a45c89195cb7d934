/* The order of a model's nodes, and which of them stay. */
#pragma once

#include "graph/onnx/loader.h"

/* Fills model->nodes so that each comes after those that it depends on. A list that is in such an
 * order keeps it. Fails on a cycle. */
bool onnx_sort(struct loader *loader);

/* Drops the nodes that no output needs, and releases the constants that nothing left reads. */
bool onnx_prune(struct loader *loader);
