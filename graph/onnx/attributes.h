/* A node's attributes, held against those that its operator has. */
#pragma once

#include "graph/onnx/loader.h"

/* Reads `message` as the node's next attribute, called `name`. The node has room for it. One that
 * the operator does not have is unsupported, as it might change the result. */
bool onnx_read_attribute(struct loader *loader, struct onnx_node *node, const char *name,
                         const Onnx__Attribute *message);

/* Fails if the node lacks one that is required. */
bool onnx_check_attributes(const struct onnx_node *node, td_error *error);
