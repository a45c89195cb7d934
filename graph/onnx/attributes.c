#include "graph/onnx/attributes.h"

#include "graph/onnx/operators/operator.h"
#include "graph/onnx/tensors.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

static bool read_choice(const onnx_attribute_spec *spec, td_text text, int64_t *place,
                        td_error *error) {
    td_phrase choices = {""};
    for (; spec->choices[*place]; ++*place) {
        if (strlen(spec->choices[*place]) == text.length &&
            strncasecmp(spec->choices[*place], text.bytes, text.length) == 0)
            return true;
        td_list_append(&choices, spec->choices[*place]);
    }
    return td_fail(error, TD_UNSUPPORTED, "%s is not supported, only %s", td_quote(text).string,
                   choices.string);
}

static bool read_list(struct loader *loader, const void *items, size_t count, size_t size,
                      onnx_attribute *read) {
    read->count = count;
    return loader_spend(loader, 0, count * size) &&
           (read->items = loader_copy(loader, items, count, size));
}

static bool read_choices(struct loader *loader, const onnx_attribute_spec *spec,
                         const Onnx__Attribute *message, onnx_attribute *read) {
    int64_t *places = loader_spend(loader, message->n_strings, 0)
                          ? loader_keep(loader, message->n_strings, sizeof *places)
                          : NULL;
    read->items = places;
    for (; places && read->count < message->n_strings; read->count++) {
        if (!read_choice(spec, text_of_bytes(message->strings[read->count]), &places[read->count],
                         loader->error))
            return false;
    }
    return places;
}

static bool read_value(struct loader *loader, const onnx_attribute_spec *spec,
                       const Onnx__Attribute *message, onnx_attribute *read) {
    td_error *error = loader->error;
    td_dtype dtype = 0;
    switch (spec->type) {
    case ONNX_FLOAT:
        read->number = message->f;
        return true;
    case ONNX_INT:
        read->integer = message->i;
        return !spec->fixed || message->i == spec->value ||
               td_fail(error, TD_UNSUPPORTED, "%" PRId64 " is not supported, only %" PRId64,
                       message->i, spec->value);
    case ONNX_DTYPE:
        if (!onnx_read_dtype(message->i, &dtype, error))
            return false;
        read->integer = dtype;
        return true;
    case ONNX_STRING:
        return spec->choices ? read_choice(spec, text_of_bytes(message->s), &read->integer, error)
                             : read_list(loader, message->s.data, message->s.len, 1, read);
    case ONNX_STRINGS:
        return read_choices(loader, spec, message, read);
    case ONNX_FLOATS:
        return read_list(loader, message->floats, message->n_floats, sizeof(float), read);
    case ONNX_INTS:
        if (spec->per_axis && message->n_ints > 3)
            return td_fail(error, TD_UNSUPPORTED, "%zu dimensions are not supported, only 1 to 3",
                           message->n_ints);
        return read_list(loader, message->ints, message->n_ints, sizeof(int64_t), read);
    case ONNX_TENSOR:
        if (!message->t)
            return td_fail(error, TD_INVALID_ARGUMENT, "it holds no tensor");
        return (read->tensor = loader_symbol(loader)) &&
               onnx_read_tensor(loader, message->t, read->tensor);
    default:
        return message->g || td_fail(error, TD_INVALID_ARGUMENT, "it holds no graph");
    }
}

bool onnx_read_attribute(struct loader *loader, struct onnx_node *node, const char *name,
                         const Onnx__Attribute *message) {
    const onnx_attribute_spec *spec = node->op->attributes;
    while (spec && spec->name && strcmp(spec->name, name) != 0)
        spec++;
    if (!spec || !spec->name)
        return td_fail(loader->error, TD_UNSUPPORTED, "the attribute %s is not supported",
                       quote_name(name).string);
    int type = (int)(spec->type == ONNX_DTYPE ? ONNX_INT : spec->type);
    if (message->type && message->type != type)
        return td_fail(loader->error, TD_INVALID_ARGUMENT, "%s has the wrong type", spec->name);
    if (onnx_attribute_find(node, name))
        return td_fail(loader->error, TD_INVALID_ARGUMENT, "%s is given twice", spec->name);
    /* Some exporters write every default, and that of an optional dtype is 0. */
    if (spec->type == ONNX_DTYPE && !spec->required && message->i == 0)
        return true;
    onnx_attribute *read = &node->attributes[node->attribute_count++];
    *read = (onnx_attribute){spec->name, spec->type};
    if (read_value(loader, spec, message, read))
        return true;
    td_error_prefix(loader->error, "%s: ", spec->name);
    return false;
}

bool onnx_check_attributes(const struct onnx_node *node, td_error *error) {
    for (const onnx_attribute_spec *spec = node->op->attributes; spec && spec->name; spec++) {
        if (spec->required && !onnx_attribute_find(node, spec->name))
            return td_fail(error, TD_INVALID_ARGUMENT, "it lacks the attribute %s", spec->name);
    }
    return true;
}
