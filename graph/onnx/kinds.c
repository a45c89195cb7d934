#include "graph/onnx/kinds.h"

enum {
    MOST_PROBES = 64,     /* of a table, which keeps the time linear whatever the hashes are */
    COMPARED_BYTES = 256, /* a larger constant is equal to itself alone */
};

/* Open addressing, in the memory of the import's graph. */
struct kind_table {
    void **items;
    size_t count;
};

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static uint64_t hash_shape(const td_tensor *tensor) {
    uint64_t hash = tensor->dtype;
    for (int axis = 0; axis < tensor->rank; axis++)
        hash = mix(hash, (uint64_t)tensor->shape[axis] + 1);
    return hash;
}

static bool is_large_constant(const struct tensor_kind *kind) {
    return kind->constant && td_tensor_bytes(&kind->tensor) > COMPARED_BYTES;
}

static bool same_tensor(const struct tensor_kind *a, const struct tensor_kind *b) {
    return a->tensor.dtype == b->tensor.dtype && td_same_shape(&a->tensor, &b->tensor) &&
           (a->constant == b->constant ||
            (a->constant && b->constant && !is_large_constant(a) &&
             memcmp(a->tensor.data, b->tensor.data, td_tensor_bytes(&a->tensor)) == 0));
}

static struct tensor_kind *kind_of_value(struct model_template *template,
                                         const struct kind_table *table,
                                         const struct value *value) {
    struct tensor_kind sought = {value->tensor, value->constant, .next = template->tensors};
    uint64_t hash = hash_shape(&value->tensor);
    if (is_large_constant(&sought))
        hash = mix(hash, (uintptr_t)value->constant);
    else if (value->constant)
        for (size_t i = 0; i < td_tensor_bytes(&value->tensor); i++)
            hash = mix(hash, ((const uint8_t *)value->tensor.data)[i]);
    void **item = &table->items[hash % table->count];
    for (int i = 1; *item && !same_tensor(*item, &sought) && i < MOST_PROBES; i++)
        item++;
    if (*item)
        return same_tensor(*item, &sought) ? *item : NULL;
    if (!(*item = arena_copy(&template->optimized.memory, &sought, 1, sizeof sought)))
        return NULL;
    if (sought.constant)
        constant_retain(sought.constant);
    return template->tensors = *item;
}

/* A node that reads a variable passes its weights on, whatever their elements are. */
static bool is_weight(const struct node_kind *kind, size_t input) {
    const struct tensor_kind *tensor = kind->tensors[input], *first = kind->tensors[0];
    return tensor && is_large_constant(tensor) && kind->node->inputs[input]->constant && first &&
           !first->constant && input_role(kind->node, input) != SETTING;
}

static bool same_node(const struct node_kind *a, const struct node_kind *b) {
    const struct onnx_node *node = a->node;
    bool same = onnx_same_operation(node, b->node);
    for (size_t i = 0; same && i < node->input_count + node->output_count; i++)
        same = a->tensors[i] == b->tensors[i] ||
               (i < node->input_count && is_weight(a, i) && is_weight(b, i) &&
                a->tensors[i]->tensor.dtype == b->tensors[i]->tensor.dtype &&
                td_same_shape(&a->tensors[i]->tensor, &b->tensors[i]->tensor));
    return same;
}

/* Appends the node to the list that ends at `*end`, unless one of its kind is there. */
static bool add_node(struct model_template *template, const struct kind_table *table,
                     struct node_kind sought, struct node_kind ***end) {
    const struct onnx_node *node = sought.node;
    size_t count = node->input_count + node->output_count;
    uint64_t hash = (uintptr_t)node->op;
    for (size_t i = 0; i < count; i++)
        hash = mix(hash, i < node->input_count && is_weight(&sought, i)
                             ? hash_shape(&sought.tensors[i]->tensor)
                             : (uintptr_t)sought.tensors[i]);
    void **item = &table->items[hash % table->count];
    for (int i = 0; *item && i < MOST_PROBES; i++, item++) {
        if (same_node(*item, &sought))
            return true;
    }
    struct arena *memory = &template->optimized.memory;
    if (!(sought.tensors =
              arena_copy(memory, sought.tensors, count, sizeof(struct tensor_kind *))) ||
        !(**end = *item = arena_copy(memory, &sought, 1, sizeof sought)))
        return false;
    *end = &(**end)->next;
    template->node_count++;
    return true;
}

static bool start_table(struct graph *graph, struct kind_table *table, size_t most) {
    table->count = 2 * most + 1;
    return (table->items = graph_take(graph, table->count + MOST_PROBES, sizeof(void *)));
}

bool sort_into_kinds(struct model_template *template, const struct import *import,
                     struct tensor_kind **kinds) {
    const struct model *model = import->model;
    struct kind_table tensors, nodes;
    if (!start_table(import->graph, &tensors, model->symbol_count) ||
        !start_table(import->graph, &nodes, model->node_count))
        return false;
    for (const struct symbol *symbol = model->symbols; symbol; symbol = symbol->next) {
        const struct value *value = import->values[symbol->index];
        if (!value)
            continue;
        if (!(kinds[symbol->index] = kind_of_value(template, &tensors, value)))
            return false;
        kinds[symbol->index]->is_fixed |= symbol->constant || value->was_read;
    }
    struct node_kind **end = &template->nodes;
    for (size_t n = 0; n < model->node_count; n++) {
        const struct onnx_node *node = model->nodes[n];
        if (!import_needs(import, node))
            continue;
        size_t count = node->input_count + node->output_count;
        struct node_kind kind = {node,
                                 graph_take(import->graph, count, sizeof(struct tensor_kind *))};
        for (size_t i = 0; kind.tensors && i < count; i++) {
            const struct symbol *symbol =
                i < node->input_count ? node->inputs[i] : node->outputs[i - node->input_count];
            kind.tensors[i] = symbol ? kinds[symbol->index] : NULL;
        }
        if (!kind.tensors || !add_node(template, &nodes, kind, &end))
            return false;
    }
    return true;
}
