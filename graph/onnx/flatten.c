#include "graph/onnx/stages.h"

#include "graph/onnx/attributes.h"
#include "graph/onnx/flatten.h"
#include "graph/onnx/functions.h"
#include "graph/onnx/obstacles.h"

#include <inttypes.h>
#include <string.h>

enum { LONGEST_LABEL = 128 };

static const char *keep_label(struct loader *loader, const Onnx__Node *message) {
    const char *name = *message->name ? message->name : message->n_output ? message->output[0] : "";
    char label[LONGEST_LABEL];
    td_escape((td_text){name, strnlen(name, sizeof label)}, label, sizeof label);
    return loader_copy(loader, label, strlen(label), 1);
}

struct onnx_node *flatten_add_node(const struct place *place, const struct onnx_operator *op,
                                   const char *label, size_t inputs, size_t outputs) {
    struct loader *loader = place->loader;
    struct onnx_node *node = label ? onnx_node_new(loader, op, inputs, outputs) : NULL;
    if (!node)
        return NULL;
    node->label = label;
    node->guard = place->guard;
    *(loader->last_node ? &loader->last_node->next : &loader->first_node) = node;
    loader->model->node_count++;
    return loader->last_node = node;
}

static bool find_symbols(const struct place *place, char *const *names, size_t count,
                         struct symbol **symbols) {
    for (size_t i = 0; i < count; i++) {
        if (!scope_find(place->loader, place->scope, names[i], &symbols[i]))
            return false;
    }
    return true;
}

static bool read_opset(const struct place *place, struct onnx_node *node) {
    int64_t opset = strchr(node->op->name, '.') ? LAST_OPSET : place->scope->opset;
    if (opset <= 0)
        return td_fail(place->loader->error, TD_INVALID_ARGUMENT,
                       "the model imports no opset of ONNX's default domain");
    node->opset = (int)smaller(opset, LAST_OPSET);
    if (opset >= FIRST_OPSET && opset <= LAST_OPSET)
        return true;
    td_error_set(place->loader->error, TD_UNSUPPORTED,
                 "opset %" PRId64
                 " is not supported, only %d to %d (onnx.version_converter converts a file)",
                 opset, FIRST_OPSET, LAST_OPSET);
    return note_obstacle(place->loader, NULL, NULL);
}

static bool read_attributes(const struct place *place, const Onnx__Node *message,
                            struct onnx_node *node) {
    struct loader *loader = place->loader;
    if (!loader_spend(loader, message->n_attribute, 0) ||
        !(node->attributes = loader_keep(loader, message->n_attribute, sizeof(onnx_attribute))))
        return false;
    for (size_t i = 0; i < message->n_attribute; i++) {
        const struct scope *scope = place->scope;
        const Onnx__Attribute *given = message->attribute[i];
        if (!scope_resolve(loader, &scope, &given) ||
            (given && !onnx_read_attribute(loader, node, message->attribute[i]->name, given) &&
             !note_obstacle(loader, node->op->name, node->label)))
            return false;
    }
    return onnx_check_attributes(node, loader->error);
}

struct onnx_node *flatten_read_node(const struct place *place, const Onnx__Node *message,
                                    const struct onnx_operator *op, size_t output_count) {
    struct onnx_node *node = flatten_add_node(place, op, keep_label(place->loader, message),
                                              message->n_input, output_count);
    if (!node || !read_opset(place, node))
        return NULL;
    if (find_symbols(place, message->input, message->n_input, node->inputs) &&
        find_symbols(place, message->output, output_count, node->outputs) &&
        read_attributes(place, message, node))
        return node;
    onnx_blame_node(node, place->loader->error);
    return NULL;
}

const Onnx__Graph *flatten_find_graph(const struct place *place, const Onnx__Node *message,
                                      const char *name, const struct scope **scope) {
    for (size_t i = 0; i < message->n_attribute; i++) {
        const Onnx__Attribute *given = message->attribute[i];
        if (strcmp(given->name, name) != 0)
            continue;
        *scope = place->scope;
        if (!scope_resolve(place->loader, scope, &given))
            return NULL;
        if (given)
            return given->g;
    }
    return NULL;
}

/* Gives a result for each of the message's outputs. */
static bool flatten_branch(const struct place *place, const Onnx__Node *message, const char *name,
                           struct symbol *guard, struct symbol **results) {
    struct loader *loader = place->loader;
    const struct scope *outer = NULL;
    struct scope scope;
    struct place inner = {loader, &scope, guard, place->depth + 1, place->nodes_read};
    const Onnx__Graph *graph = flatten_find_graph(place, message, name, &outer);
    size_t count = message->n_output;
    if (!graph)
        return false;
    if (graph->n_output != count)
        return td_fail(loader->error, TD_INVALID_ARGUMENT,
                       "an If has %zu outputs, but one of its branches has %zu", count,
                       graph->n_output);
    if (!scope_of_graph(loader, &scope, outer, graph) ||
        !flatten_nodes(&inner, graph->node, graph->n_node))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!scope_find(loader, &scope, graph->output[i]->name, &results[i]))
            return false;
    }
    return true;
}

/* An If becomes a node that gives one of two guards, the nodes of both branches, and for each of
 * its outputs a node that picks the result of the branch taken. */
static bool flatten_if(const struct place *place, const Onnx__Node *message) {
    struct loader *loader = place->loader;
    size_t count = message->n_output;
    struct onnx_node *node = flatten_read_node(place, message, onnx_if, 0);
    struct symbol **results =
        node ? loader_scratch(loader, 2 * count, sizeof(struct symbol *)) : NULL;
    if (!results || !(node->outputs[0] = loader_symbol(loader)) ||
        !(node->outputs[1] = loader_symbol(loader)))
        return false;
    if (!flatten_branch(place, message, "then_branch", node->outputs[0], results) ||
        !flatten_branch(place, message, "else_branch", node->outputs[1], results + count))
        return false;
    for (size_t i = 0; i < count; i++) {
        struct onnx_node *merge = flatten_add_node(place, onnx_merge, node->label, 3, 1);
        if (!merge || !find_symbols(place, &message->output[i], 1, merge->outputs))
            return false;
        merge->inputs[0] = node->outputs[0];
        merge->inputs[1] = results[i];
        merge->inputs[2] = results[count + i];
    }
    return true;
}

/* The caller's outputs already have their symbols, so each gets an Identity. */
static bool flatten_call(const struct place *place, const Onnx__Node *call,
                         const Onnx__Function *function) {
    struct scope scope;
    struct place inner = {place->loader, &scope, place->guard, place->depth + 1, place->nodes_read};
    const char *label = keep_label(place->loader, call);
    if (!label || !scope_of_call(place->loader, &scope, place->scope, call, function) ||
        !flatten_nodes(&inner, function->node, function->n_node))
        return false;
    for (size_t i = 0; i < call->n_output; i++) {
        struct onnx_node *node = flatten_add_node(place, onnx_identity, label, 1, 1);
        if (!node || !find_symbols(&inner, &function->output[i], 1, node->inputs) ||
            !find_symbols(place, &call->output[i], 1, node->outputs))
            return false;
    }
    return true;
}

static bool flatten_in_two(const struct place *place, const Onnx__Node *message,
                           const struct onnx_operator *op) {
    struct onnx_node *first = flatten_read_node(place, message, op, 0);
    struct onnx_node *second =
        first ? flatten_add_node(place, op->finish, first->label, 0, message->n_output) : NULL;
    if (!second)
        return false;
    second->attributes = first->attributes;
    second->attribute_count = first->attribute_count;
    for (size_t i = 0; i < second->input_count; i++) {
        if (i >= first->output_count)
            second->inputs[i] = first->inputs[i - first->output_count];
        else if (!(second->inputs[i] = first->outputs[i] = loader_symbol(place->loader)))
            return false;
    }
    return find_symbols(place, message->output, message->n_output, second->outputs);
}

static bool flatten_node(const struct place *place, const Onnx__Node *message) {
    onnx_callee callee;
    if (!loader_count_node(place->loader, place->nodes_read) ||
        !onnx_find_callee(place->loader, message, &callee))
        return false;
    if (callee.function)
        return flatten_call(place, message, callee.function);
    if (!callee.op && place->loader->obstacles)
        return true;
    if (!callee.op) /* in the default value of a function's attribute */
        return td_fail(place->loader->error, TD_UNSUPPORTED, "unsupported operators: %s",
                       quote_name(message->op_type).string);
    if (callee.op == onnx_if)
        return flatten_if(place, message);
    if (callee.op == onnx_loop || callee.op == onnx_scan)
        return flatten_loop(place, message, callee.op);
    if (callee.op->finish)
        return flatten_in_two(place, message, callee.op);
    return flatten_read_node(place, message, callee.op, message->n_output);
}

bool flatten_nodes(const struct place *place, Onnx__Node *const *nodes, size_t count) {
    if (place->depth > MAX_NESTING)
        return loader_too_deep(place->loader);
    for (size_t i = 0; i < count; i++) {
        if (!flatten_node(place, nodes[i]))
            return false;
    }
    return true;
}

bool onnx_flatten(struct loader *loader) {
    const Onnx__Graph *graph = loader->file->graph;
    struct model *model = loader->model;
    size_t count = model->description.output_count, nodes_read = 0;
    struct scope scope;
    struct place place = {loader, &scope, .nodes_read = &nodes_read};
    if (!(model->outputs = loader_keep(loader, count, sizeof(struct symbol *))) ||
        !scope_of_graph(loader, &scope, NULL, graph) ||
        !flatten_nodes(&place, graph->node, graph->n_node))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!scope_find(loader, &scope, model->description.outputs[i].name, &model->outputs[i]))
            return false;
    }
    return true;
}
