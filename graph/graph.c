#include "graph/graph.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { DEFAULT_FOLD_BYTES = 1 << 20 };

void graph_init(struct graph *graph, struct allocator *allocator, isa set) {
    *graph = (struct graph){{allocator}, set, .fold_bytes = DEFAULT_FOLD_BYTES};
}

void graph_release_constants(struct graph *graph) {
    for (; graph->constants; graph->constants = graph->constants->next_held)
        constant_release(graph->constants->constant);
}

void graph_destroy(struct graph *graph) {
    struct allocator *allocator = graph->arena.allocator;
    graph_release_constants(graph);
    if (graph->scratch)
        allocator->release(allocator, graph->scratch, PLAN_SCRATCH_BYTES);
    arena_free(&graph->arena);
    graph->scratch = NULL;
}

void *graph_fail(struct graph *graph, td_code code, const char *format, ...) {
    if (graph_failed(graph))
        return NULL;
    char message[2 * sizeof graph->error.message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    td_error_set(&graph->error, code, "%s", message);
    return NULL;
}

void *graph_out_of_memory(struct graph *graph) {
    return graph_fail(graph, TD_OVERLOADED, "no memory to plan the request");
}

void *graph_take(struct graph *graph, size_t count, size_t size) {
    if (graph_must_stop(graph))
        return NULL;
    void *piece = arena_take(&graph->arena, count, size);
    return piece ? piece : graph_out_of_memory(graph);
}

bool graph_has_time(struct graph *graph, double ns) {
    graph->folded_ns += ns;
    if (graph->limits.longest_ns > 0 && graph->folded_ns > graph->limits.longest_ns)
        graph_fail(graph, TD_CANCELLED, "planning would take too long");
    return !graph_must_stop(graph);
}

attribute graph_copy_attribute(struct graph *graph, attribute original) {
    attribute copy = original;
    bool copied = true;
    if (copy.kind == ATTRIBUTE_TEXT)
        copied =
            (copy.text.bytes = arena_copy(&graph->arena, copy.text.bytes, copy.text.length, 1));
    else if (copy.kind == ATTRIBUTE_LIST && copy.list.items)
        copied = (copy.list.items =
                      arena_copy(&graph->arena, copy.list.items, copy.list.count, sizeof(double)));
    if (!copied)
        graph_out_of_memory(graph);
    return copy;
}

void *graph_scratch(struct graph *graph) {
    struct allocator *allocator = graph->arena.allocator;
    if (!graph->scratch)
        graph->scratch = allocator->take(allocator, PLAN_SCRATCH_BYTES);
    return graph->scratch ? graph->scratch : graph_out_of_memory(graph);
}

node_arg with_integers(struct graph *graph, const char *name, const int64_t *items, size_t count) {
    double *numbers = graph_take(graph, count, sizeof *numbers);
    for (size_t i = 0; numbers && i < count; i++)
        numbers[i] = (double)items[i];
    return WITH_NUMBERS(name, numbers, numbers ? count : 0);
}

struct value *graph_input(struct graph *graph, const td_tensor *tensor, const int64_t *strides) {
    view *layout = graph_take(graph, 1, sizeof *layout);
    struct value *value = graph_take(graph, 1, sizeof *value);
    if (!layout || !value)
        return NULL;
    *layout = view_row_major(tensor);
    if (strides)
        memcpy(layout->strides, strides, (size_t)tensor->rank * sizeof *strides);
    *value = (struct value){layout->tensor, .strides = layout->strides,
                            .input_index = graph->input_count++, .next_held = graph->inputs};
    return graph->inputs = value;
}

struct value *graph_constant(struct graph *graph, const td_tensor *tensor,
                             struct constant *constant) {
    struct value *value = graph_take(graph, 1, sizeof *value);
    if (!value)
        return NULL;
    *value = (struct value){*tensor, constant_retain(constant), .next_held = graph->constants};
    value->tensor.data = constant->data;
    return graph->constants = value;
}

struct value *graph_literal(struct graph *graph, const td_tensor *tensor) {
    if (graph_failed(graph))
        return NULL;
    struct constant *constant = constant_new(graph->arena.allocator, td_tensor_bytes(tensor));
    if (!constant)
        return graph_out_of_memory(graph);
    if (tensor->data)
        memcpy(constant->data, tensor->data, constant->bytes);
    struct value *value = graph_constant(graph, tensor, constant);
    constant_release(constant);
    return value;
}

static void unlink_node(struct graph *graph, struct node *node) {
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
    if (graph->insert_before == node)
        graph->insert_before = node->next;
    graph->node_count--;
}

bool node_is_used(const struct node *node) {
    for (size_t i = 0; i < node->result_count; i++) {
        if (node->results[i]->uses > 0)
            return true;
    }
    return false;
}

void graph_remove(struct graph *graph, struct node *node) {
    /* The nodes that have left the list are stacked by `previous`, since a chain may be long. */
    unlink_node(graph, node);
    node->previous = NULL;
    while (node) {
        struct node *stack = node->previous;
        for (size_t i = 0; i < node->input_count; i++) {
            struct value *input = node->inputs[i];
            if (!input || --input->uses > 0 || !input->node || node_is_used(input->node))
                continue;
            unlink_node(graph, input->node);
            input->node->previous = stack;
            stack = input->node;
        }
        node = stack;
    }
}

bool graph_set_outputs(struct graph *graph, struct value *const *values, size_t count) {
    if (!(graph->outputs = graph_take(graph, count, sizeof(struct value *))))
        return false;
    graph->output_count = count;
    for (size_t i = 0; i < count; i++) {
        graph->outputs[i] = values[i];
        values[i]->uses++;
    }
    return true;
}
