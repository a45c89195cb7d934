#include "graph/onnx/stages.h"

#include "graph/onnx/obstacles.h"
#include "graph/onnx/tensors.h"

#include <string.h>

/* A text that is not UTF-8, or has a zero byte, is kept with escapes. */
static const char *keep_text(struct loader *loader, td_text text) {
    if (td_text_is_utf8(text) && !memchr(text.bytes, 0, text.length))
        return loader_copy(loader, text.bytes, text.length, 1);
    size_t capacity = (text.length + 1) * sizeof "\\xFF";
    char *escaped = loader_keep(loader, capacity, 1);
    if (escaped)
        td_escape(text, escaped, capacity);
    return escaped;
}

static bool read_axes(struct loader *loader, const Onnx__Shape *shape, model_port *port) {
    if (shape->n_dim > TD_MAX_RANK)
        return td_fail(loader->error, TD_UNSUPPORTED, "a rank of %zu is over the limit of %d",
                       shape->n_dim, TD_MAX_RANK);
    port->rank = (int)shape->n_dim;
    for (int i = 0; i < port->rank; i++) {
        const Onnx__Dimension *axis = shape->dim[i];
        /* Some exporters write a negative length for an unknown one. */
        port->axes[i].length = axis->has_dim_value ? larger(axis->dim_value, -1) : -1;
        if (port->axes[i].length < 0 && *axis->dim_param &&
            !(port->axes[i].name = keep_text(loader, td_text_of(axis->dim_param))))
            return false;
    }
    return true;
}

static bool read_port(struct loader *loader, const Onnx__ValueInfo *message, bool is_input,
                      model_port *port) {
    td_text name = td_text_of(message->name);
    if (!name.length || !td_text_is_utf8(name))
        return td_fail(loader->error, TD_INVALID_ARGUMENT, "expected a name in UTF-8");
    *port = (model_port){keep_text(loader, name), .rank = -1};
    if (!port->name)
        return false;
    if (!message->type)
        return !is_input || td_fail(loader->error, TD_INVALID_ARGUMENT, "it has no type");
    const Onnx__TensorType *type = message->type->tensor_type;
    if (!type)
        return td_fail(loader->error, TD_UNSUPPORTED,
                       "sequences, maps, optionals and sparse tensors are not supported");
    if ((is_input || type->elem_type) &&
        !onnx_read_dtype(type->elem_type, &port->dtype, loader->error))
        return false;
    return !type->shape || read_axes(loader, type->shape, port);
}

static bool describe_inputs(struct loader *loader) {
    const Onnx__Graph *graph = loader->file->graph;
    model_description *description = &loader->model->description;
    struct name_table initializers;
    model_port *ports = loader_keep(loader, graph->n_input, sizeof *ports);
    if (!ports || !loader_table(loader, &initializers, graph->n_initializer))
        return false;
    for (size_t i = 0; i < graph->n_initializer; i++)
        name_table_add(&initializers, td_text_of(graph->initializer[i]->name), NULL);
    name_table_sort(&initializers);
    description->inputs = ports;
    for (size_t i = 0; i < graph->n_input; i++) {
        const Onnx__ValueInfo *input = graph->input[i];
        if (name_table_find(&initializers, td_text_of(input->name)))
            continue;
        if (!read_port(loader, input, true, &ports[description->input_count++]) &&
            !note_obstacle(loader, "input", input->name)) {
            td_error_prefix(loader->error, "input %s: ", quote_name(input->name).string);
            return false;
        }
    }
    return true;
}

/* Returns whether this is the first time that a name of the table comes up. */
static bool is_first(struct name_table *table, td_text name) {
    name_entry *entry = name_table_find(table, name);
    bool first = !entry->item;
    entry->item = entry;
    return first;
}

/* Results are a map from names, so an output that is listed twice is given once. */
static bool describe_outputs(struct loader *loader) {
    const Onnx__Graph *graph = loader->file->graph;
    model_description *description = &loader->model->description;
    if (!graph->n_output)
        return td_fail(loader->error, TD_INVALID_ARGUMENT, "the model has no output");
    struct name_table names;
    model_port *ports = loader_keep(loader, graph->n_output, sizeof *ports);
    if (!ports || !loader_table(loader, &names, graph->n_output))
        return false;
    for (size_t i = 0; i < graph->n_output; i++)
        name_table_add(&names, td_text_of(graph->output[i]->name), NULL);
    name_table_sort(&names);
    description->outputs = ports;
    for (size_t i = 0; i < graph->n_output; i++) {
        const Onnx__ValueInfo *output = graph->output[i];
        if (is_first(&names, td_text_of(output->name)) &&
            !read_port(loader, output, false, &ports[description->output_count++]) &&
            !note_obstacle(loader, "output", output->name)) {
            td_error_prefix(loader->error, "output %s: ", quote_name(output->name).string);
            return false;
        }
    }
    return true;
}

static bool describe_metadata(struct loader *loader) {
    const Onnx__Model *file = loader->file;
    model_description *description = &loader->model->description;
    struct name_table keys;
    model_metadata *metadata = loader_keep(loader, file->n_metadata_props, sizeof *metadata);
    if (!metadata || !loader_table(loader, &keys, file->n_metadata_props))
        return false;
    for (size_t i = 0; i < file->n_metadata_props; i++)
        name_table_add(&keys, text_of_bytes(file->metadata_props[i]->key), NULL);
    name_table_sort(&keys);
    description->metadata = metadata;
    for (size_t i = 0; i < file->n_metadata_props; i++) {
        const Onnx__Entry *entry = file->metadata_props[i];
        if (!is_first(&keys, text_of_bytes(entry->key)))
            continue;
        model_metadata *kept = &metadata[description->metadata_count++];
        if (!(kept->key = keep_text(loader, text_of_bytes(entry->key))) ||
            !(kept->text = keep_text(loader, text_of_bytes(entry->value))))
            return false;
    }
    return true;
}

bool onnx_describe(struct loader *loader) {
    return describe_inputs(loader) && describe_outputs(loader) && describe_metadata(loader);
}
