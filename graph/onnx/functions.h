/* What a node of the file calls: one of the file's local functions, or an operator. */
#pragma once

#include "graph/onnx/loader.h"

/* Both are NULL if there is no such thing. */
typedef struct {
    const Onnx__Function *function;
    const struct onnx_operator *op;
} onnx_callee;

bool onnx_is_default_domain(const char *domain);

/* Comes before the other two. */
bool onnx_index_functions(struct loader *loader);

bool onnx_find_callee(struct loader *loader, const Onnx__Node *node, onnx_callee *callee);

/* Fails if the graph, its subgraphs or the functions that they call have operators that are not
 * supported. The message lists each of them once. */
bool onnx_check_callees(struct loader *loader);
