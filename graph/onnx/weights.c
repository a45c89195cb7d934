#include "graph/onnx/stages.h"

#include "graph/onnx/operators/packing.h"
#include "graph/onnx/operators/table.h"

#include <stdlib.h>
#include <string.h>

/* A folded result may be this many times as large as its inputs, as float32 is beside int8, and
 * SMALL_BYTES more. A larger one, such as a wide Expand, is cheaper to compute than to hold. */
enum { GROWTH = 4, SMALL_BYTES = 1 << 20 };

static void resolve_alias(struct symbol **symbol) {
    if (*symbol && (*symbol)->alias)
        *symbol = (*symbol)->alias;
}

/* Whether `earlier` computes all that `node` would. */
static bool is_repeat(const struct onnx_node *node, const struct onnx_node *earlier) {
    bool same = onnx_same_operation(node, earlier);
    for (size_t i = 0; same && i < node->input_count; i++)
        same = node->inputs[i] == earlier->inputs[i];
    for (size_t i = 0; same && i < node->output_count; i++)
        same = !node->outputs[i] || earlier->outputs[i];
    return same;
}

/* Layers that share a weight reach it through an Identity each, or a Transpose each. With aliases
 * in their place they have one symbol, and so one packing. Returns whether the node is needless. */
static bool make_aliases(struct onnx_node *node) {
    bool from_constants = node->op->lower && node->op != onnx_if && node->op != onnx_merge;
    for (size_t i = 0; i < node->input_count; i++) {
        resolve_alias(&node->inputs[i]);
        from_constants &=
            !node->inputs[i] || node->inputs[i]->constant || node->inputs[i]->from_constants;
    }
    struct symbol *first = node->input_count ? node->inputs[0] : NULL;
    struct onnx_node *earlier = first && from_constants ? first->last_reader : NULL;
    struct symbol *const *same = node->op == onnx_identity             ? node->inputs
                                 : earlier && is_repeat(node, earlier) ? earlier->outputs
                                                                       : NULL;
    /* What two branches compute alike is computed for both, if it needs nothing of either. */
    if (same && earlier && same == earlier->outputs && earlier->guard != node->guard) {
        for (size_t i = 0; i < node->input_count; i++)
            same = !node->inputs[i] || node->inputs[i]->constant ? same : NULL;
        earlier->guard = same ? NULL : earlier->guard;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i]) {
            node->outputs[i]->alias = same ? same[i] : NULL;
            node->outputs[i]->from_constants = from_constants;
        }
    }
    if (first && from_constants && !same)
        first->last_reader = node;
    return same;
}

/* Drops the needless nodes, and counts the readers of each symbol among the others. */
static void drop_repeats(struct model *model) {
    size_t kept = 0;
    for (size_t n = 0; n < model->node_count; n++) {
        struct onnx_node *node = model->nodes[n];
        if (make_aliases(node))
            continue;
        model->nodes[kept++] = node;
        for (size_t i = 0; i < node->input_count; i++) {
            if (node->inputs[i])
                node->inputs[i]->readers++;
        }
    }
    model->node_count = kept;
    for (size_t i = 0; i < model->description.output_count; i++) {
        resolve_alias(&model->outputs[i]);
        model->outputs[i]->readers++;
    }
}

/* A constant goes with its last reader, so a load holds few of those in between at a time. */
static void stop_reading(struct symbol *symbol) {
    if (symbol && --symbol->readers == 0) {
        constant_release(symbol->constant);
        symbol->constant = NULL;
    }
}

static void become_constant(struct symbol *symbol, const struct value *value) {
    symbol->tensor = value->tensor;
    symbol->tensor.data = NULL;
    symbol->constant = constant_retain(value->constant);
}

/* Returns whether the node's outputs have become constants. */
static bool fold(struct onnx_call *call, struct onnx_node *node) {
    size_t bytes = 0;
    for (size_t i = 0; i < node->input_count; i++)
        bytes += call->inputs[i] ? td_tensor_bytes(&call->inputs[i]->tensor) : 0;
    call->graph->fold_bytes = GROWTH * bytes + SMALL_BYTES;
    if (!call_lower(call))
        return false;
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] && !(call->outputs[i] && call->outputs[i]->constant))
            return false;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i])
            become_constant(node->outputs[i], call->outputs[i]);
    }
    for (size_t i = 0; i < node->input_count; i++)
        stop_reading(node->inputs[i]);
    return true;
}

static bool prepare(struct loader *loader, struct onnx_call *call, struct onnx_node *node) {
    call->graph->fold_bytes = SIZE_MAX;
    call->precision = loader->source->precision;
    if (takes_quantization(node->op))
        call_decode_weight(call);
    const td_tensor *weight = call->inputs[1] ? &call->inputs[1]->tensor : NULL;
    if (!node->op->prepare(call) || graph_failed(call->graph))
        return true;
    for (size_t i = 1; i < node->input_count; i++) {
        if (call->inputs[i] && !call->inputs[i]->constant)
            return true;
    }
    if (weight) {
        node->inputs[1]->tensor = *weight;
        node->inputs[1]->tensor.data = NULL;
    }
    node->unpacked = &node->inputs[1]->tensor;
    node->packing = call->packing;
    node->has_given_bytes = call->has_given_bytes;
    for (size_t i = 1; i < node->input_count; i++) {
        if (!node->inputs[i] || !(node->inputs[i]->constant || call->inputs[i]))
            continue;
        stop_reading(node->inputs[i]);
        node->inputs[i] = call->inputs[i] ? loader_symbol(loader) : NULL;
        if (call->inputs[i] && !node->inputs[i])
            return false;
        if (call->inputs[i])
            become_constant(node->inputs[i], call->inputs[i]);
    }
    return true;
}

/* Sets `folded` if the model no longer needs the node. */
static bool fold_or_prepare(struct loader *loader, struct graph *graph, struct onnx_node *node,
                            bool *folded) {
    bool all_constant = node->op->lower && !node->is_deferred;
    for (size_t i = 0; i < node->input_count; i++)
        all_constant &= !node->inputs[i] || node->inputs[i]->constant;
    if (!(all_constant || node->op->prepare))
        return true;
    struct onnx_call call;
    if (call_start(&call, graph, node)) {
        for (size_t i = 0; i < node->input_count; i++)
            call.inputs[i] = emit_constant(graph, node->inputs[i]);
        *folded = all_constant && fold(&call, node);
        if (!all_constant && !prepare(loader, &call, node))
            return false;
    }
    graph_release_constants(graph);
    /* A branch may never be taken. If it is, its error comes again then. */
    if (node->guard && graph->error.code != TD_OVERLOADED && graph->error.code != TD_CANCELLED)
        graph->error = (td_error){TD_OK};
    if (!graph_failed(graph))
        return true;
    *loader->error = graph->error;
    onnx_blame_node(node, loader->error);
    return false;
}

bool onnx_fold_weights(struct loader *loader) {
    struct model *model = loader->model;
    struct graph graph;
    graph_init(&graph, loader->scratch.allocator, loader->isa);
    graph.origin.relaxed_order = true;
    graph.limits.stopped = loader->source->stopped;
    drop_repeats(model);
    size_t kept = 0;
    bool ok = true;
    for (size_t n = 0; ok && n < model->node_count; n++) {
        bool folded = false;
        ok = !loader_stopped(loader) && fold_or_prepare(loader, &graph, model->nodes[n], &folded);
        if (!folded)
            model->nodes[kept++] = model->nodes[n];
    }
    model->node_count = kept;
    for (const struct symbol *symbol = model->symbols; symbol; symbol = symbol->next)
        release_packings(symbol);
    graph_destroy(&graph);
    return ok;
}

static int compare_constants(const void *a, const void *b) {
    uintptr_t first = (uintptr_t)(*(struct symbol *const *)a)->constant;
    uintptr_t second = (uintptr_t)(*(struct symbol *const *)b)->constant;
    return (first > second) - (first < second);
}

/* Reshaped weights share a constant, and they share its copy too. */
bool onnx_own_weights(struct loader *loader) {
    struct model *model = loader->model;
    struct symbol **symbols = loader_scratch(loader, model->symbol_count, sizeof(struct symbol *));
    if (!symbols)
        return false;
    size_t count = 0;
    for (struct symbol *symbol = model->symbols; symbol; symbol = symbol->next) {
        if (symbol->constant && symbol->constant->borrowed)
            symbols[count++] = symbol;
    }
    qsort(symbols, count, sizeof(struct symbol *), compare_constants);
    for (size_t first = 0, last = 0; first < count; first = last) {
        struct constant *borrowed = symbols[first]->constant;
        while (last < count && symbols[last]->constant == borrowed)
            last++;
        if (loader_stopped(loader))
            return false;
        struct constant *copy = constant_new(loader->scratch.allocator, borrowed->bytes);
        if (!copy)
            return loader_lacks_memory(loader);
        memcpy(copy->data, borrowed->data, borrowed->bytes);
        for (size_t i = first; i < last; i++) {
            constant_release(symbols[i]->constant);
            symbols[i]->constant = constant_retain(copy);
        }
        constant_release(copy);
    }
    return true;
}
