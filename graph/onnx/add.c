/* Adding a loaded model to a graph, for one set of input shapes. */
#include "graph/onnx/operators/operator.h"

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
    bool fits = tensor->dtype == port->dtype && (port->rank < 0 || tensor->rank == port->rank);
    for (int i = 0; fits && i < port->rank; i++)
        fits = port->axes[i].length < 0 || port->axes[i].length == tensor->shape[i];
    return fits || td_fail(error, TD_INVALID_ARGUMENT, "input %s: expected %s %s, got %s %s",
                           td_quote(td_text_of(port->name)).string, td_dtype_name(port->dtype),
                           axes_phrase(port).string, td_dtype_name(tensor->dtype),
                           td_shape_phrase(tensor).string);
}

/* `values` has a place for each symbol. A constant gets its value when it is first read. */
static struct value *value_of(struct graph *graph, struct value **values,
                              const struct symbol *symbol) {
    if (!symbol)
        return NULL;
    if (!values[symbol->index])
        values[symbol->index] = emit_constant(graph, symbol);
    return values[symbol->index];
}

static void add_node(struct graph *graph, struct value **values, const struct onnx_node *node) {
    struct onnx_call call;
    if (!call_start(&call, graph, node))
        return;
    for (size_t i = 0; i < node->input_count; i++)
        call.inputs[i] = value_of(graph, values, node->inputs[i]);
    graph->origin.label = node->label;
    if (!call_lower(&call))
        onnx_blame_node(node, &graph->error);
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i])
            values[node->outputs[i]->index] = call.outputs[i];
    }
}

/* A sum may follow the strides of its input, and those follow the layout that later steps ask for.
 * With its inputs and outputs row-major, a model has the same bits alone and as a step. */
static void add_inputs(const struct model *model, struct graph *graph, struct value **values,
                       struct value *const *inputs, const bool *needed) {
    for (size_t i = 0; i < model->description.input_count && !graph_failed(graph); i++) {
        size_t index = model->inputs[i]->index;
        graph->origin.label = model->description.inputs[i].name;
        if (model_check_input(model, i, &inputs[i]->tensor, &graph->error) && needed[index])
            values[index] = emit_unary(graph, OP_contiguous, inputs[i]);
    }
}

bool model_add(const struct model *model, struct graph *graph, struct value *const *inputs,
               const size_t *wanted, size_t count, struct value **results) {
    if (model->dry_run)
        graph_fail(graph, TD_INVALID_ARGUMENT, "the model was loaded without its weights");
    struct value **values = graph_take(graph, model->symbol_count, sizeof(struct value *));
    bool *needed = graph_take(graph, model->symbol_count, sizeof *needed);
    if (!values || !needed || graph_failed(graph))
        return false;
    for (size_t i = 0; i < count; i++)
        needed[model->outputs[wanted[i]]->index] = true;
    onnx_mark_needed(model, needed);

    node_origin origin = graph->origin;
    graph->origin.relaxed_order = true;
    add_inputs(model, graph, values, inputs, needed);
    for (size_t n = 0; n < model->node_count && !graph_failed(graph); n++) {
        const struct onnx_node *node = model->nodes[n];
        if (onnx_node_is_needed(node, needed) && (!node->guard || values[node->guard->index]))
            add_node(graph, values, node);
    }
    for (size_t i = 0; i < count; i++) {
        graph->origin.label = model->description.outputs[wanted[i]].name;
        struct value *output = value_of(graph, values, model->outputs[wanted[i]]);
        results[i] = emit_unary(graph, OP_contiguous, output);
    }
    graph->origin = origin;
    return !graph_failed(graph);
}
