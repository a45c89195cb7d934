/* Adding a loaded model to a graph, for one set of input shapes. */
#include "graph/onnx/flow.h"
#include "graph/onnx/import.h"

#include <inttypes.h>
#include <stdio.h>

/* As "[batch, 3, ?]". */
static td_phrase axes_phrase(const model_port *port) {
    td_phrase axes = {""}, phrase = {"of any shape"};
    for (int i = 0; i < port->rank; i++) {
        char axis[22] = "?";
        if (port->axes[i].length >= 0)
            snprintf(axis, sizeof axis, "%" PRId64, port->axes[i].length);
        else if (port->axes[i].name)
            td_escape(td_text_of(port->axes[i].name), axis, sizeof axis);
        td_list_append(&axes, axis);
    }
    if (port->rank >= 0)
        snprintf(phrase.string, sizeof phrase.string, "[%.190s]", axes.string);
    return phrase;
}

bool model_check_input(const struct model *model, size_t index, const td_tensor *tensor,
                       td_error *error) {
    const model_port *port = &model->description.inputs[index];
    bool fits = (!port->dtype || tensor->dtype == port->dtype) &&
                (port->rank < 0 || tensor->rank == port->rank);
    for (int i = 0; fits && i < port->rank; i++)
        fits = port->axes[i].length < 0 || port->axes[i].length == tensor->shape[i];
    return fits || td_fail(error, TD_INVALID_ARGUMENT, "input %s: expected %s %s, got %s %s",
                           td_quote(td_text_of(port->name)).string, td_dtype_name(port->dtype),
                           axes_phrase(port).string, td_dtype_name(tensor->dtype),
                           td_shape_phrase(tensor).string);
}

struct value *import_value(const struct import *import, const struct symbol *symbol) {
    if (symbol && !import->values[symbol->index])
        import->values[symbol->index] = emit_constant(import->graph, symbol);
    return symbol ? import->values[symbol->index] : NULL;
}

bool import_needs(const struct import *import, const struct onnx_node *node) {
    return onnx_node_is_needed(node, import->needed) &&
           (!node->guard || import->values[node->guard->index]);
}

void import_node(const struct import *import, const struct onnx_node *node) {
    struct onnx_call call;
    if (!call_start(&call, import->graph, node))
        return;
    for (size_t i = 0; i < node->input_count; i++)
        call.inputs[i] = import_value(import, node->inputs[i]);
    import->graph->origin = onnx_origin(import->graph->origin, node);
    if (!call_lower(&call))
        onnx_blame_node(node, &import->graph->error);
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i])
            import->values[node->outputs[i]->index] = call.outputs[i];
    }
}

void import_nodes(const struct import *import) {
    for (size_t n = 0; n < import->model->node_count && !graph_failed(import->graph); n++) {
        if (import_needs(import, import->model->nodes[n]))
            import_node(import, import->model->nodes[n]);
    }
}

/* A sum may follow the strides of its input, and those follow the layout that later steps ask for.
 * With its inputs and outputs row-major, a model has the same bits alone and as a step. */
bool import_inputs(struct import *import, struct value *const *inputs) {
    const struct model *model = import->model;
    struct graph *graph = import->graph;
    import->inputs = inputs;
    import->origin = graph->origin;
    import->values = graph_take(graph, model->symbol_count, sizeof(struct value *));
    for (size_t i = 0; import->values && i < model->description.input_count; i++) {
        size_t index = model->inputs[i]->index;
        graph->origin.label = model->description.inputs[i].name;
        if (graph_failed(graph) || !model_check_input(model, i, &inputs[i]->tensor, &graph->error))
            return false;
        if (import->needed[index])
            import->values[index] = emit_unary(graph, OP_contiguous, inputs[i]);
    }
    return !graph_failed(graph);
}

void model_mark_needed(const struct model *model, const size_t *wanted, size_t count,
                       bool *needed) {
    for (size_t i = 0; i < count; i++)
        needed[model->outputs[wanted[i]]->index] = true;
    onnx_mark_needed(model, needed);
}

/* The output of a piece has no value if its branch is not taken. */
static struct value *import_output(const struct import *import, size_t index) {
    struct graph *graph = import->graph;
    graph->origin.label = import->model->description.outputs[index].name;
    struct value *value = import_value(import, import->model->outputs[index]);
    if (!value)
        return graph_literal(graph, &(td_tensor){TD_BOOL8, 1});
    return value->constant ? value : emit_unary(graph, OP_contiguous, value);
}

bool model_add(const struct model *model, struct graph *graph, struct value *const *inputs,
               const size_t *wanted, size_t count, struct value **results) {
    if (model->dry_run)
        graph_fail(graph, TD_INVALID_ARGUMENT, "the model was loaded without its weights");
    if (model->flow)
        graph_fail(graph, TD_UNSUPPORTED, "a dynamic model has a graph for each of its pieces");
    bool *needed = graph_take(graph, model->symbol_count, sizeof *needed);
    struct import *import = graph_take(graph, 1, sizeof *import);
    if (!needed || !import)
        return false;
    model_mark_needed(model, wanted, count, needed);

    node_origin origin = graph->origin;
    graph->origin.relaxed_order = true;
    *import = (struct import){model, graph, needed};
    graph->import = import;
    if (import_inputs(import, inputs) && origin.batch_invariant)
        import_batch(import, inputs);
    else
        import_nodes(import);
    for (size_t i = 0; i < count && !graph_failed(graph); i++)
        results[i] = import_output(import, wanted[i]);
    for (size_t i = 0; import->values && i < model->symbol_count; i++) {
        if (import->values[i])
            import->values[i]->has_symbol = true;
    }
    graph->origin = origin;
    return !graph_failed(graph);
}
