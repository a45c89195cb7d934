#include "graph/onnx/stages.h"

#include "graph/onnx/operators/operator.h"

/* The next node that `node` depends on and that is not yet sorted, or NULL. */
static struct onnx_node *next_dependency(struct onnx_node *node) {
    while (node->inputs_sorted <= node->input_count) {
        size_t i = node->inputs_sorted++;
        const struct symbol *symbol = i < node->input_count ? node->inputs[i] : node->guard;
        if (symbol && symbol->producer && symbol->producer->state != NODE_SORTED)
            return symbol->producer;
    }
    return NULL;
}

/* A depth-first search. Its stack is no longer than the nodes that are left to sort, so it grows
 * down from the end of the same array. */
bool onnx_sort(struct loader *loader) {
    struct model *model = loader->model;
    struct onnx_node **nodes = loader_keep(loader, model->node_count, sizeof(struct onnx_node *));
    if (!nodes)
        return false;
    for (struct onnx_node *node = loader->first_node; node; node = node->next) {
        for (size_t i = 0; i < node->output_count; i++) {
            if (node->outputs[i])
                node->outputs[i]->producer = node;
        }
    }
    size_t sorted = 0, top = model->node_count;
    for (struct onnx_node *root = loader->first_node; root; root = root->next) {
        if (root->state == NODE_UNSORTED)
            nodes[--top] = root;
        while (top < model->node_count) {
            struct onnx_node *node = nodes[top], *dependency = next_dependency(node);
            node->state = dependency ? NODE_SORTING : NODE_SORTED;
            if (!dependency) {
                nodes[sorted++] = nodes[top++];
            } else if (dependency->state == NODE_UNSORTED) {
                nodes[--top] = dependency;
            } else {
                td_error_set(loader->error, TD_INVALID_ARGUMENT, "it is part of a cycle");
                onnx_blame_node(node, loader->error);
                return false;
            }
        }
    }
    model->nodes = nodes;
    return true;
}

bool onnx_prune(struct loader *loader) {
    struct model *model = loader->model;
    bool *needed = loader_scratch(loader, model->symbol_count, sizeof *needed);
    if (!needed)
        return false;
    for (size_t i = 0; i < model->description.output_count; i++)
        needed[model->outputs[i]->index] = true;
    onnx_mark_needed(model, needed);
    size_t kept = 0;
    for (size_t n = 0; n < model->node_count; n++) {
        if (onnx_node_is_needed(model->nodes[n], needed))
            model->nodes[kept++] = model->nodes[n];
    }
    model->node_count = kept;
    for (struct symbol *symbol = model->symbols; symbol; symbol = symbol->next) {
        if (!needed[symbol->index]) {
            constant_release(symbol->constant);
            symbol->constant = NULL;
        }
    }
    return true;
}

bool onnx_find_data_nodes(struct loader *loader) {
    const struct model *model = loader->model;
    for (size_t n = model->node_count; n-- > 0;) {
        struct onnx_node *node = model->nodes[n];
        bool feeds_setting = false;
        for (size_t i = 0; i < node->output_count; i++) {
            feeds_setting |= node->outputs[i] && node->outputs[i]->feeds_setting;
            node->must_fold |= node->outputs[i] && node->outputs[i]->must_fold;
        }
        node->feeds_only_data = !feeds_setting;
        if (node->guard)
            node->guard->feeds_setting = true;
        for (size_t i = 0; i < node->input_count; i++) {
            int role = input_role(node, i);
            struct symbol *input = node->inputs[i];
            if (!input || role == SHAPE_ONLY)
                continue;
            input->feeds_setting |= role == SETTING || feeds_setting;
            input->must_fold |= (role == SETTING && !input->from_elements) || node->must_fold;
        }
    }
    return true;
}
