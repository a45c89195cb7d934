#include "graph/template.h"

#include <string.h>

/* Where a length is written. One of the three is set. */
struct length_use {
    int64_t *axis;
    attribute *number;
    double *item;
    struct length_use *next;
};

static size_t find_length(const struct length_table *table, int64_t length) {
    size_t place = 0;
    while (place < table->count && table->items[place] != length)
        place++;
    return place;
}

int length_table_place(struct length_table *table, int64_t length) {
    size_t place = find_length(table, length);
    if (place == MAX_LENGTHS)
        return -1;
    table->items[place] = length;
    table->count += place == table->count;
    return (int)place;
}

static void note_use(struct graph_template *template, int64_t length, struct length_use use) {
    size_t place = length > 1 ? find_length(&template->original, length) : SIZE_MAX;
    if (place >= template->original.count)
        return;
    use.next = template->uses[place];
    if (!(template->uses[place] = arena_copy(&template->memory, &use, 1, sizeof use)))
        graph_out_of_memory(&template->graph);
}

static struct value *copy_value(struct graph_template *template, struct value *value,
                                struct node *node) {
    struct graph *graph = &template->graph;
    if (!value || value->replacement)
        return value ? value->replacement : NULL;
    struct value *copy = value->constant ? graph_constant(graph, &value->tensor, value->constant)
                         : node          ? graph_take(graph, 1, sizeof *copy)
                                         : graph_input(graph, &value->tensor, NULL);
    if (!copy)
        return NULL;
    copy->tensor = value->tensor;
    copy->node = node;
    copy->outlasts_plans = true;
    copy->uses = value->uses;
    copy->input_index = value->input_index;
    for (int axis = 0; !value->constant && axis < copy->tensor.rank; axis++)
        note_use(template, copy->tensor.shape[axis],
                 (struct length_use){.axis = &copy->tensor.shape[axis]});
    return value->replacement = copy;
}

static void copy_attributes(struct graph_template *template, struct node *copy,
                            const attribute *attributes) {
    const schema *known = operator_schema(copy->op);
    for (size_t i = 0; i < known->count; i++) {
        attribute *own = &copy->attributes[i];
        *own = graph_copy_attribute(&template->graph, attributes[i]);
        if (!known->args[i].is_length || graph_failed(&template->graph))
            continue;
        if (own->kind == ATTRIBUTE_NUMBER)
            note_use(template, (int64_t)own->number, (struct length_use){.number = own});
        for (size_t k = 0; own->kind == ATTRIBUTE_LIST && k < own->list.count; k++)
            note_use(template, (int64_t)own->list.items[k],
                     (struct length_use){.item = (double *)&own->list.items[k]});
    }
}

static void copy_node(struct graph_template *template, const struct node *node) {
    struct graph *graph = &template->graph;
    struct node *copy = graph_take(graph, 1, sizeof *copy);
    struct value **values =
        graph_take(graph, node->input_count + node->result_count, sizeof(struct value *));
    attribute *attributes = graph_take(graph, operator_schema(node->op)->count, sizeof *attributes);
    if (!copy || !values || !attributes)
        return;
    *copy = *node;
    copy->inputs = values;
    copy->results = values + node->input_count;
    copy->attributes = attributes;
    copy_attributes(template, copy, node->attributes);
    for (size_t i = 0; i < node->input_count; i++)
        copy->inputs[i] = copy_value(template, node->inputs[i], NULL);
    for (size_t i = 0; i < node->result_count; i++)
        copy->results[i] = copy_value(template, node->results[i], copy);
    copy->previous = graph->last;
    copy->next = NULL;
    *(graph->last ? &graph->last->next : &graph->first) = copy;
    graph->last = copy;
    graph->node_count++;
}

/* The copy lies in the order in which the planner reads it, without what the passes have dropped.
 * That matters, since a model's weights leave none of it in the caches. */
void template_copy_graph(struct graph_template *template, struct graph *source) {
    struct graph *graph = &template->graph;
    for (struct value *input = source->inputs; input; input = input->next_held)
        copy_value(template, input, NULL);
    for (const struct node *node = source->first; node && !graph_failed(graph); node = node->next)
        copy_node(template, node);
    graph->outputs = graph_take(graph, source->output_count, sizeof(struct value *));
    for (; graph->outputs && graph->output_count < source->output_count; graph->output_count++)
        graph->outputs[graph->output_count] =
            copy_value(template, source->outputs[graph->output_count], NULL);
    memcpy(template->current, template->original.items, sizeof template->current);
}

void template_set_lengths(struct graph_template *template, const int64_t *lengths) {
    for (size_t i = 0; i < template->original.count; i++) {
        if (template->current[i] == lengths[i])
            continue;
        template->current[i] = lengths[i];
        for (const struct length_use *use = template->uses[i]; use; use = use->next) {
            if (use->axis)
                *use->axis = lengths[i];
            else if (use->number)
                *use->number = attribute_of_signed(lengths[i]);
            else
                *use->item = (double)lengths[i];
        }
    }
    for (struct value *input = template->graph.inputs; input; input = input->next_held)
        memcpy(input->strides, view_row_major(&input->tensor).strides,
               sizeof(int64_t[TD_MAX_RANK]));
}
