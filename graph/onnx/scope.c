#include "graph/onnx/scope.h"

#include "graph/onnx/functions.h"
#include "graph/onnx/tensors.h"

#include <string.h>

static bool read_opset(struct loader *loader, struct scope *scope, Onnx__Opset *const *imports,
                       size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (onnx_is_default_domain(imports[i]->domain))
            scope->opset = imports[i]->version;
    }
    return loader_spend(loader, count, 0);
}

static bool define(struct loader *loader, struct scope *scope, const char *name,
                   struct symbol *symbol) {
    td_text text = td_text_of(name);
    name_table_add(&scope->symbols, text, symbol);
    return loader_spend(loader, 1, text.length);
}

static struct symbol *define_new(struct loader *loader, struct scope *scope, const char *name) {
    struct symbol *symbol = loader_symbol(loader);
    return symbol && define(loader, scope, name, symbol) ? symbol : NULL;
}

/* Makes the table, with the nodes' outputs in it and room for `others`. */
static bool define_outputs(struct loader *loader, struct scope *scope, Onnx__Node *const *nodes,
                           size_t count, size_t others) {
    size_t outputs = 0;
    for (size_t n = 0; n < count; n++)
        outputs += nodes[n]->n_output;
    if (!loader_spend(loader, count + outputs, 0) ||
        !loader_table(loader, &scope->symbols, outputs + others))
        return false;
    for (size_t n = 0; n < count; n++) {
        for (size_t i = 0; i < nodes[n]->n_output; i++) {
            if (*nodes[n]->output[i] && !define_new(loader, scope, nodes[n]->output[i]))
                return false;
        }
    }
    return true;
}

static bool define_inputs(struct loader *loader, struct scope *scope) {
    struct model *model = loader->model;
    const model_description *description = &model->description;
    if (!(model->inputs = loader_keep(loader, description->input_count, sizeof(struct symbol *))))
        return false;
    for (size_t i = 0; i < description->input_count; i++) {
        if (!(model->inputs[i] = define_new(loader, scope, description->inputs[i].name)))
            return false;
        model->inputs[i]->tensor.dtype = description->inputs[i].dtype;
        model->inputs[i]->from_elements = true;
    }
    return true;
}

static bool sort_names(struct loader *loader, struct scope *scope) {
    const name_entry *repeat = name_table_sort(&scope->symbols);
    return !repeat || td_fail(loader->error, TD_INVALID_ARGUMENT, "the tensor %s is defined twice",
                              td_quote(repeat->name).string);
}

/* Leaves room for the inputs, and the table unsorted. */
static bool define_graph(struct loader *loader, struct scope *scope, const struct scope *outer,
                         const Onnx__Graph *graph, size_t inputs) {
    *scope = outer ? *outer : (struct scope){0};
    scope->outer = outer;
    if (graph->n_sparse_initializer)
        return td_fail(loader->error, TD_UNSUPPORTED, "sparse initializers are not supported");
    if (!define_outputs(loader, scope, graph->node, graph->n_node, graph->n_initializer + inputs))
        return false;
    if (!outer &&
        !(read_opset(loader, scope, loader->file->opset_import, loader->file->n_opset_import) &&
          define_inputs(loader, scope)))
        return false;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        struct symbol *symbol = define_new(loader, scope, graph->initializer[i]->name);
        if (!symbol || !onnx_read_tensor(loader, graph->initializer[i], symbol))
            return false;
    }
    return true;
}

bool scope_of_graph(struct loader *loader, struct scope *scope, const struct scope *outer,
                    const Onnx__Graph *graph) {
    size_t inputs = outer ? 0 : loader->model->description.input_count;
    return define_graph(loader, scope, outer, graph, inputs) && sort_names(loader, scope);
}

bool scope_of_body(struct loader *loader, struct scope *scope, const struct scope *outer,
                   const Onnx__Graph *graph) {
    if (!define_graph(loader, scope, outer, graph, graph->n_input))
        return false;
    for (size_t i = 0; i < graph->n_input; i++) {
        if (!define_new(loader, scope, graph->input[i]->name))
            return false;
    }
    return sort_names(loader, scope);
}

bool scope_of_call(struct loader *loader, struct scope *scope, const struct scope *caller,
                   const Onnx__Node *call, const Onnx__Function *function) {
    *scope = (struct scope){
        .opset = caller->opset, .function = function, .call = call, .caller = caller};
    if (call->n_input > function->n_input || call->n_output > function->n_output)
        return td_fail(loader->error, TD_INVALID_ARGUMENT,
                       "the function %s has %zu inputs and %zu outputs, but a call has %zu and %zu",
                       quote_name(function->name).string, function->n_input, function->n_output,
                       call->n_input, call->n_output);
    if (!read_opset(loader, scope, function->opset_import, function->n_opset_import) ||
        !define_outputs(loader, scope, function->node, function->n_node, function->n_input))
        return false;
    for (size_t i = 0; i < function->n_input; i++) {
        struct symbol *given = NULL;
        if ((i < call->n_input && !scope_find(loader, caller, call->input[i], &given)) ||
            !define(loader, scope, function->input[i], given))
            return false;
    }
    return sort_names(loader, scope);
}

bool scope_find(struct loader *loader, const struct scope *scope, const char *name,
                struct symbol **symbol) {
    td_text text = td_text_of(name);
    *symbol = NULL;
    if (!loader_spend(loader, 1, text.length))
        return false;
    if (!text.length)
        return true;
    for (; scope; scope = scope->outer) {
        const name_entry *entry = name_table_find(&scope->symbols, text);
        if (entry) {
            *symbol = entry->item;
            return true;
        }
    }
    return td_fail(loader->error, TD_INVALID_ARGUMENT, "nothing defines the tensor %s",
                   td_quote(text).string);
}

static const Onnx__Attribute *find_attribute(Onnx__Attribute *const *attributes, size_t count,
                                             const char *name) {
    for (size_t i = 0; i < count; i++) {
        if (strcmp(attributes[i]->name, name) == 0)
            return attributes[i];
    }
    return NULL;
}

bool scope_resolve(struct loader *loader, const struct scope **scope,
                   const Onnx__Attribute **message) {
    const struct scope *inner = *scope;
    const char *name = (*message)->ref_attr_name;
    if (!*name)
        return true;
    if (!inner->function)
        return td_fail(loader->error, TD_INVALID_ARGUMENT,
                       "an attribute refers to %s outside a function", quote_name(name).string);
    size_t count = inner->call->n_attribute + inner->function->n_attribute_proto + 1;
    if (!loader_spend(loader, count, count * strlen(name)))
        return false;
    *scope = inner->caller;
    *message = find_attribute(inner->call->attribute, inner->call->n_attribute, name);
    if (*message && !scope_resolve(loader, scope, message))
        return false;
    if (!*message) {
        *scope = inner;
        *message = find_attribute(inner->function->attribute_proto,
                                  inner->function->n_attribute_proto, name);
    }
    return true;
}
