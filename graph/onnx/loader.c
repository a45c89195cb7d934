#include "graph/onnx/loader.h"

#include "graph/onnx/operators/operator.h"

static void *checked(struct loader *loader, void *piece) {
    if (!piece)
        loader_lacks_memory(loader);
    return piece;
}

void *loader_scratch(struct loader *loader, size_t count, size_t size) {
    return checked(loader, arena_take(&loader->scratch, count, size));
}

void *loader_keep(struct loader *loader, size_t count, size_t size) {
    return checked(loader, arena_take(&loader->model->arena, count, size));
}

void *loader_copy(struct loader *loader, const void *items, size_t count, size_t size) {
    return checked(loader, arena_copy(&loader->model->arena, items, count, size));
}

bool loader_table(struct loader *loader, struct name_table *table, size_t count) {
    *table = (struct name_table){loader_scratch(loader, count, sizeof(name_entry))};
    return table->entries;
}

struct symbol *loader_symbol(struct loader *loader) {
    struct model *model = loader->model;
    struct symbol *symbol = loader_keep(loader, 1, sizeof *symbol);
    if (!symbol)
        return NULL;
    *symbol = (struct symbol){.index = model->symbol_count++, .next = model->symbols};
    return model->symbols = symbol;
}

struct onnx_node *onnx_node_new(struct loader *loader, const struct onnx_operator *op,
                                size_t inputs, size_t outputs) {
    inputs = (size_t)larger((int64_t)inputs, (int64_t)role_count(op->inputs));
    outputs = (size_t)larger((int64_t)outputs, (int64_t)role_count(op->outputs));
    struct onnx_node *node = loader_keep(loader, 1, sizeof *node);
    struct symbol **symbols =
        node ? loader_keep(loader, inputs + outputs, sizeof(struct symbol *)) : NULL;
    if (!symbols)
        return NULL;
    *node = (struct onnx_node){.op = op,
                               .inputs = symbols,
                               .input_count = inputs,
                               .outputs = symbols + inputs,
                               .output_count = outputs};
    return node;
}

bool loader_stopped(struct loader *loader) {
    const atomic_bool *stopped = loader->source->stopped;
    if (!stopped || !atomic_load_explicit(stopped, memory_order_relaxed))
        return false;
    td_error_set(loader->error, TD_CANCELLED, "the load was cancelled");
    return true;
}

bool loader_count_node(struct loader *loader, size_t *count) {
    if (++*count > MAX_NODES)
        return td_fail(loader->error, TD_TOO_LARGE, "the model is over the limit of %d nodes",
                       MAX_NODES);
    return !loader_stopped(loader);
}

bool loader_spend(struct loader *loader, size_t items, size_t bytes) {
    size_t effort = items * EFFORT_PER_ITEM + bytes;
    if (effort > loader->effort_left)
        return td_fail(loader->error, TD_TOO_LARGE,
                       "the model is too large once its functions are inlined");
    loader->effort_left -= effort;
    return !loader_stopped(loader);
}
