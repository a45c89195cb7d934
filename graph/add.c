/* graph_add: arguments find their places in the schema, the dtype chooses a build, and planning it
 * once on row-major inputs gives the shapes of the results. */
#include "graph/node.h"
#include "kernels/scalar.h"

#include <assert.h>
#include <stdalign.h>
#include <string.h>

enum { STACK_VIEWS = 8 };

/* A call's arguments by their place in the schema, with NULL for one that is absent. */
typedef const node_arg *placed_args[MAX_ARGS];

static bool place_args(const schema *known, const node_arg *args, size_t count, placed_args placed,
                       td_error *error) {
    const attribute *given[MAX_ARGS] = {0};
    for (const node_arg *arg = args; arg < args + count; arg++) {
        size_t place;
        if (!arg->value && !arg->values && arg->attribute.kind == ATTRIBUTE_NONE)
            continue;
        if (!schema_place(known, arg->name, given, &place, error))
            return false;
        given[place] = &arg->attribute;
        placed[place] = arg;
    }
    return true;
}

static bool refuse_dtype(const struct node *node, isa set, const char *name, td_error *error) {
    td_phrase names = {""};
    const char *last = NULL;
    for (td_dtype dtype = TD_FLOAT32; dtype < (td_dtype)TD_DTYPE_END; dtype++) {
        if (node->op->builds[set][dtype] && last)
            td_list_append(&names, last);
        if (node->op->builds[set][dtype])
            last = td_dtype_name(dtype);
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "%s: %s takes %s%s%s, got %s", name, node->op->name,
                   names.string, *names.string ? " or " : "", last, td_dtype_name(node->dtype));
}

static const struct value *first_value(const node_arg *arg) {
    return !arg ? NULL : arg->value_count > 0 ? arg->values[0] : arg->value;
}

/* The call's dtype is that of its first tensor that has none of its own. An operator that takes no
 * tensor before its dtype argument goes by that. */
static bool choose_dtype(struct node *node, isa set, const placed_args placed, td_error *error) {
    const schema *known = operator_schema(node->op);
    bool takes_tensor = false;
    for (size_t i = 0; i < known->count; i++) {
        const arg_spec *spec = &known->args[i];
        bool is_tensor = spec->type == ARG_TENSOR || spec->type == ARG_TENSORS;
        const struct value *value = is_tensor ? first_value(placed[i]) : NULL;
        takes_tensor |= is_tensor;
        if (value && !spec->dtype && !spec->any_dtype)
            node->dtype = value->tensor.dtype;
        else if (spec->type != ARG_DTYPE || takes_tensor)
            continue;
        else if (!arg_read(spec, placed[i] ? &placed[i]->attribute : NULL, &node->dtype, error))
            return false;
        return node_build(node, set) || refuse_dtype(node, set, spec->name, error);
    }
    for (node->dtype = TD_FLOAT32; !node_build(node, set);)
        node->dtype++;
    return true;
}

static struct value *scalar_of(struct graph *graph, const arg_spec *spec, attribute given,
                               td_dtype dtype) {
    if (given.kind == ATTRIBUTE_BOOL)
        given = attribute_of_unsigned(given.flag);
    /* A number beyond the range of float32 stands for infinity. */
    if (dtype == TD_FLOAT32)
        given.number = (float)given.number;
    uint64_t data;
    if (dtype == TD_FLOAT16 || !scalar_store(dtype, given, &data))
        return graph_fail(graph, TD_INVALID_ARGUMENT, "%s: the number %s cannot stand for %s",
                          spec->name, attribute_phrase(&given).string, td_dtype_name(dtype));
    return graph_literal(graph, &(td_tensor){dtype, .data = &data});
}

static attribute copy_attribute(struct graph *graph, const node_arg *arg) {
    if (arg->value || arg->values)
        return (attribute){ATTRIBUTE_OTHER, .description = arg->value ? "a tensor" : "a list"};
    return graph_copy_attribute(graph, arg->attribute);
}

/* An argument of the wrong kind stays an attribute, for the schema to refuse. */
static struct value *tensor_of(struct graph *graph, const struct node *node, const arg_spec *spec,
                               const node_arg *arg) {
    if (!arg || arg->value)
        return arg ? arg->value : NULL;
    td_dtype dtype = spec->dtype ? spec->dtype : node->dtype;
    bool is_number = arg->attribute.kind == ATTRIBUTE_NUMBER ||
                     (arg->attribute.kind == ATTRIBUTE_BOOL && dtype == TD_BOOL8);
    return spec->broadcasts && is_number ? scalar_of(graph, spec, arg->attribute, dtype) : NULL;
}

static bool take_args(struct graph *graph, struct node *node, const placed_args placed) {
    const schema *known = operator_schema(node->op);
    const node_arg *list = NULL;
    size_t room = 0;
    for (size_t i = 0; i < known->count; i++) {
        room += known->args[i].type == ARG_TENSOR;
        if (known->args[i].type == ARG_TENSORS && placed[i] && placed[i]->value_count > 0)
            list = placed[i];
    }
    node->inputs = graph_take(graph, room + (list ? list->value_count : 0), sizeof(struct value *));
    node->attributes = graph_take(graph, known->count, sizeof *node->attributes);
    if (!node->inputs || !node->attributes)
        return false;
    for (size_t i = 0; i < known->count; i++) {
        struct value *value = NULL;
        if (known->args[i].type == ARG_TENSOR)
            value = node->inputs[node->input_count++] =
                tensor_of(graph, node, &known->args[i], placed[i]);
        if (!value && placed[i] && placed[i] != list)
            node->attributes[i] = copy_attribute(graph, placed[i]);
    }
    for (size_t i = 0; list && i < list->value_count; i++)
        node->inputs[node->input_count++] = list->values[i];
    return !graph_failed(graph);
}

static void note_plan(struct node *node, const op_plan *plan) {
    view result = {plan->results[0]};
    memcpy(result.strides, plan->strides, sizeof result.strides);
    node->is_view = plan->is_view;
    node->is_reshape = plan->is_view && plan->view_offset == 0 && view_is_row_major(&result) &&
                       td_tensor_count(&result.tensor) == td_tensor_count(&node->inputs[0]->tensor);
    node->concat_axis = plan->is_concat ? plan->concat_axis : -1;
}

static bool infer_results(struct graph *graph, struct node *node) {
    alignas(BLOCK_ALIGNMENT) unsigned char state[STATE_BYTES];
    view few[STACK_VIEWS];
    td_tensor results[MAX_RESULTS];
    op_plan plan = {few, .row_major = true, .results = results};
    node->result_count =
        schema_result_count(operator_schema(node->op)) + !!(node->op->traits & COUNTED);
    assert(node->result_count <= MAX_RESULTS);
    node->results = graph_take(graph, node->result_count, sizeof(struct value *));
    struct value *values = graph_take(graph, node->result_count, sizeof *values);
    if (node->input_count > STACK_VIEWS)
        plan.inputs = graph_take(graph, node->input_count, sizeof(view));
    if (!node->results || !values || !plan.inputs)
        return false;
    for (size_t i = 0; i < node->input_count; i++)
        plan.inputs[i] = node->inputs[i] ? view_row_major(&node->inputs[i]->tensor) : (view){0};
    memset(state, 0, node_build(node, graph->isa)->state_bytes);
    if (!node_plan(node, graph->isa, state, &plan, NULL, &graph->error))
        return false;
    note_plan(node, &plan);
    for (size_t i = 0; i < node->result_count; i++) {
        values[i] = (struct value){results[i], .node = node};
        node->results[i] = &values[i];
    }
    return true;
}

static void link_node(struct graph *graph, struct node *node) {
    node->next = graph->insert_before;
    node->previous = node->next ? node->next->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(node->next ? &node->next->previous : &graph->last) = node;
    graph->node_count++;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i])
            node->inputs[i]->uses++;
    }
}

struct node *graph_add(struct graph *graph, const operator_row *op, const node_arg *args,
                       size_t count) {
    struct node *node = graph_take(graph, 1, sizeof *node);
    if (!node)
        return NULL;
    *node = (struct node){op, .origin = graph->origin};
    placed_args placed = {0};
    if (!place_args(operator_schema(op), args, count, placed, &graph->error) ||
        !choose_dtype(node, graph->isa, placed, &graph->error) || !take_args(graph, node, placed) ||
        !infer_results(graph, node))
        return NULL;
    link_node(graph, node);
    return node;
}
