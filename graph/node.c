#include "graph/node.h"

#include <assert.h>
#include <string.h>

const operator_build *node_build(const struct node *node, isa set) {
    return node->op->builds[set][node->dtype];
}

size_t node_result_bytes(const struct node *node) {
    size_t bytes = 0;
    for (size_t i = 0; i < node->result_count; i++)
        bytes += td_tensor_bytes(&node->results[i]->tensor);
    return bytes;
}

size_t argument_place(const operator_row *op, td_text name) {
    const schema *known = operator_schema(op);
    size_t place = schema_find(known, name);
    assert(place < known->count);
    return place;
}

static bool same_numbers(const double *a, const double *b, size_t count) {
    return count == 0 || memcmp((const char *)a, (const char *)b, count * sizeof *a) == 0;
}

static bool same_attribute(const attribute *a, const attribute *b) {
    switch (a->kind == b->kind ? a->kind : ATTRIBUTE_OTHER) {
    case ATTRIBUTE_NONE:
        return true;
    case ATTRIBUTE_NUMBER:
        return same_numbers(&a->number, &b->number, 1) && a->bits == b->bits;
    case ATTRIBUTE_BOOL:
        return a->flag == b->flag;
    case ATTRIBUTE_TEXT:
        return td_text_is(a->text, b->text.bytes);
    case ATTRIBUTE_LIST:
        return a->list.count == b->list.count &&
               same_numbers(a->list.items, b->list.items, a->list.count);
    default:
        return false;
    }
}

bool same_attributes(const operator_row *op, const attribute *a, const attribute *b) {
    for (size_t i = 0, count = operator_schema(op)->count; i < count; i++) {
        if (!same_attribute(&a[i], &b[i]))
            return false;
    }
    return true;
}

const arg_spec *input_spec(const operator_row *op, size_t index) {
    const schema *known = operator_schema(op);
    const arg_spec *list = NULL;
    for (const arg_spec *spec = known->args; spec < known->args + known->count; spec++) {
        if (spec->type == ARG_TENSOR && index-- == 0)
            return spec;
        if (spec->type == ARG_TENSORS)
            list = spec;
    }
    return list;
}

size_t input_of_field(const operator_row *op, const void *state, const td_tensor *field) {
    size_t offset = (size_t)((const char *)field - (const char *)state), index = 0;
    for (const arg_spec *spec = operator_schema(op)->args; spec->offset != offset; spec++)
        index += spec->type == ARG_TENSOR;
    return index;
}

static bool check_input(const arg_spec *spec, const td_tensor *tensor, td_dtype dtype,
                        td_error *error) {
    td_dtype expected = spec->dtype ? spec->dtype : dtype;
    if (tensor->dtype != expected && !spec->any_dtype)
        return td_fail(error, TD_INVALID_ARGUMENT, "%s: expected %s, got %s; cast converts it",
                       spec->name, td_dtype_name(expected), td_dtype_name(tensor->dtype));
    return tensor->rank >= spec->least_rank ||
           td_fail(error, TD_INVALID_ARGUMENT, "%s: expected %d axes or more, got the shape %s",
                   spec->name, spec->least_rank, td_shape_phrase(tensor).string);
}

static bool bind_tensor(const arg_spec *spec, const struct value *value, td_dtype dtype,
                        td_tensor *field, td_error *error) {
    *field = value->tensor;
    field->data = NULL;
    return check_input(spec, field, dtype, error);
}

static bool bind_list(const struct node *node, const arg_spec *spec, size_t first,
                      input_list *field, td_error *error) {
    *field = (input_list){first, node->input_count - first};
    for (size_t i = first; i < node->input_count; i++) {
        if (!check_input(spec, &node->inputs[i]->tensor, node->dtype, error))
            return false;
    }
    return true;
}

static bool bind_attribute(const arg_spec *spec, const attribute *given, void *field,
                           struct arena *keep, td_error *error) {
    bool is_given = given->kind != ATTRIBUTE_NONE;
    if (spec->type != ARG_NUMBERS || (!is_given && spec->presence != ARG_DEFAULTED))
        return arg_read(spec, is_given ? given : NULL, field, error);
    number_list *list = field;
    if (!is_given) {
        *list = (number_list){1, &spec->fallback};
        return true;
    }
    return arg_read(spec, given, field, error) &&
           (!keep || (list->items = arena_copy(keep, list->items, list->count, sizeof(double))) ||
            td_fail(error, TD_OVERLOADED, "no memory to plan the request"));
}

static size_t count_tensor_args(const schema *known) {
    size_t count = 0;
    for (size_t i = 0; i < known->count; i++)
        count += known->args[i].type == ARG_TENSOR;
    return count;
}

bool node_plan(const struct node *node, isa set, void *state, op_plan *plan, struct arena *keep,
               td_error *error) {
    const operator_build *build = node_build(node, set);
    size_t next_input = 0, tensor_args = count_tensor_args(&build->schema);
    for (size_t i = 0; i < build->schema.count; i++) {
        const arg_spec *spec = &build->schema.args[i];
        void *field = (char *)state + spec->offset;
        const struct value *value = spec->type == ARG_TENSOR ? node->inputs[next_input++] : NULL;
        bool is_list = spec->type == ARG_TENSORS && node->input_count > tensor_args;
        if (!(value     ? bind_tensor(spec, value, node->dtype, field, error)
              : is_list ? bind_list(node, spec, tensor_args, field, error)
                        : bind_attribute(spec, &node->attributes[i], field, keep, error)))
            return false;
    }
    plan->input_count = node->input_count;
    plan->relaxed_order = node->origin.relaxed_order;
    plan->threads = node->origin.threads;
    plan->batch_invariant = node->origin.batch_invariant;
    plan->result_count = node->result_count;
    for (size_t i = 0; i < node->result_count; i++)
        plan->results[i] = (td_tensor){node->dtype};
    return build->plan(state, plan, error);
}
