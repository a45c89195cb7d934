#include "graph/passes/pass.h"

#include "graph/node.h"

#include <math.h>
#include <string.h>

static void follow_replacements(struct value **values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        while (values[i] && values[i]->replacement)
            values[i] = values[i]->replacement;
    }
}

void run_pass(struct graph *graph, pass_function *pass) {
    for (struct node *node = graph->first, *next; node && !graph_must_stop(graph); node = next) {
        next = node->next;
        follow_replacements(node->inputs, node->input_count);
        graph->insert_before = node;
        graph->origin = node->origin;
        pass(graph, node);
    }
    graph->insert_before = NULL;
    follow_replacements(graph->outputs, graph->output_count);
}

void replace_value(struct graph *graph, struct value *old, struct value *fresh) {
    if (!fresh || graph_failed(graph))
        return;
    fresh->uses += old->uses;
    old->uses = 0;
    old->replacement = fresh;
    if (!node_is_used(old->node))
        graph_remove(graph, old->node);
}

static void forgive_refusal(struct graph *graph) {
    if (graph->error.code == TD_INVALID_ARGUMENT || graph->error.code == TD_TOO_LARGE)
        graph->error.code = TD_OK;
}

struct value *try_op(struct graph *graph, operator_id op, const node_arg *args, size_t count) {
    if (graph_failed(graph))
        return NULL;
    struct value *result = emit_op(graph, op, args, count);
    forgive_refusal(graph);
    return result;
}

void discard_value(struct graph *graph, struct value *value) {
    if (value && value->node && !node_is_used(value->node))
        graph_remove(graph, value->node);
}

/* The argument at this place in the schema, as the node was given it. */
static node_arg own_arg(const struct node *node, size_t place) {
    const schema *known = operator_schema(node->op);
    const arg_spec *spec = &known->args[place];
    node_arg arg = {td_text_of(spec->name), node->attributes[place]};
    size_t input = 0, end = spec->type == ARG_TENSORS ? known->count : place;
    for (size_t i = 0; i < end; i++)
        input += known->args[i].type == ARG_TENSOR;
    if (spec->type == ARG_TENSOR)
        arg.value = node->inputs[input];
    else if (spec->type == ARG_TENSORS && input < node->input_count)
        arg = WITH_VALUES(spec->name, node->inputs + input, node->input_count - input);
    return arg;
}

struct value *amend_node(struct graph *graph, const struct node *node, const node_arg *args,
                         size_t count) {
    node_arg all[MAX_ARGS];
    size_t total = operator_schema(node->op)->count;
    for (size_t place = 0; place < total; place++)
        all[place] = own_arg(node, place);
    for (size_t i = 0; i < count; i++)
        all[argument_place(node->op, args[i].name)] = args[i];
    if (graph_failed(graph))
        return NULL;
    node_origin shown = graph->origin;
    graph->origin = node->origin;
    struct node *amended = graph_add(graph, node->op, all, total);
    graph->origin = shown;
    forgive_refusal(graph);
    return amended ? amended->results[0] : NULL;
}

struct node *producer(const struct value *value, operator_id op) {
    return value && node_is(value->node, op) ? value->node : NULL;
}

struct node *sole_producer(const struct value *value, operator_id op) {
    struct node *node = producer(value, op);
    return node && value->uses == 1 && node->origin.relaxed_order ? node : NULL;
}

bool node_takes(const struct node *node, const char *name) {
    const schema *known = operator_schema(node->op);
    return schema_find(known, td_text_of(name)) < known->count;
}

node_arg node_argument(const struct node *node, const char *name) {
    return own_arg(node, argument_place(node->op, td_text_of(name)));
}

bool node_has(const struct node *node, const char *name) {
    node_arg arg = node_argument(node, name);
    return arg.value || arg.values || arg.attribute.kind != ATTRIBUTE_NONE;
}

struct value *node_input(const struct node *node, const char *name) {
    return node_argument(node, name).value;
}

attribute node_attribute(const struct node *node, const char *name) {
    const schema *known = operator_schema(node->op);
    size_t place = argument_place(node->op, td_text_of(name));
    bool is_defaulted = node->attributes[place].kind == ATTRIBUTE_NONE &&
                        known->args[place].presence == ARG_DEFAULTED;
    return is_defaulted ? arg_default(&known->args[place]) : node->attributes[place];
}

double node_number(const struct node *node, const char *name) {
    attribute given = node_attribute(node, name);
    if (given.kind == ATTRIBUTE_BOOL)
        return given.flag;
    return given.kind == ATTRIBUTE_NUMBER ? given.number : NAN;
}

bool read_scalar(struct value *value, double *number) {
    if (!value || !value->constant || value->tensor.dtype != TD_FLOAT32 ||
        td_tensor_count(&value->tensor) != 1)
        return false;
    float single;
    memcpy(&single, read_constant(value), sizeof single);
    *number = single;
    return true;
}
