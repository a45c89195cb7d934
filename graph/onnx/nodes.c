#include "graph/onnx/nodes.h"

#include <string.h>

const onnx_attribute *onnx_attribute_find(const struct onnx_node *node, const char *name) {
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    }
    return NULL;
}

static bool same_attribute(const onnx_attribute *a, const onnx_attribute *b) {
    size_t size = a->type == ONNX_STRING   ? 1
                  : a->type == ONNX_FLOATS ? sizeof(float)
                                           : sizeof(int64_t);
    return a->name == b->name && a->integer == b->integer && a->number == b->number &&
           a->tensor == b->tensor && a->count == b->count &&
           (!a->count || memcmp(a->items, b->items, a->count * size) == 0);
}

bool onnx_same_operation(const struct onnx_node *a, const struct onnx_node *b) {
    bool same = a->op == b->op && a->opset == b->opset && a->input_count == b->input_count &&
                a->output_count == b->output_count && a->attribute_count == b->attribute_count &&
                a->packing.operands == b->packing.operands &&
                a->packing.group == b->packing.group && a->has_given_bytes == b->has_given_bytes &&
                a->rounds_input == b->rounds_input && !a->unpacked == !b->unpacked &&
                (!a->unpacked || td_same_shape(a->unpacked, b->unpacked));
    for (size_t i = 0; same && i < a->attribute_count; i++)
        same = same_attribute(&a->attributes[i], &b->attributes[i]);
    return same;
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
