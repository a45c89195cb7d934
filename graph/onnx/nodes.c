#include "graph/onnx/nodes.h"

#include <string.h>

const onnx_attribute *onnx_attribute_find(const struct onnx_node *node, const char *name) {
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    }
    return NULL;
}

bool onnx_node_is_needed(const struct onnx_node *node, const bool *needed) {
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] && needed[node->outputs[i]->index])
            return true;
    }
    return false;
}

static void mark(const struct symbol *symbol, bool *needed) {
    if (symbol)
        needed[symbol->index] = true;
}

void onnx_mark_needed(const struct model *model, bool *needed) {
    for (size_t n = model->node_count; n-- > 0;) {
        const struct onnx_node *node = model->nodes[n];
        if (!onnx_node_is_needed(node, needed))
            continue;
        mark(node->guard, needed);
        for (size_t i = 0; i < node->input_count; i++)
            mark(node->inputs[i], needed);
        for (size_t i = 0; i < node->attribute_count; i++)
            mark(node->attributes[i].tensor, needed);
    }
}
