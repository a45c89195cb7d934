#include "server/plans/build.h"

#include "graph/compile.h"
#include "server/plans/ports.h"

#include <inttypes.h>

typedef struct {
    struct value **items;
    size_t count;
} value_list;

/* Errors are the graph's. */
struct builder {
    int threads;
    struct graph graph;
    const struct program *program;
    struct value **operands;
    value_list *results; /* of each step */
};

static struct value *value_of(const struct builder *builder, reference source) {
    return source.step == AN_OPERAND ? builder->operands[source.index]
                                     : builder->results[source.step].items[source.index];
}

static struct value **take_values(struct builder *builder, size_t count) {
    return graph_take(&builder->graph, count, sizeof(struct value *));
}

static bool add_operator(struct builder *builder, const struct program_step *step,
                         value_list *results) {
    node_arg args[MAX_ARGS];
    for (size_t i = 0; i < step->argument_count; i++) {
        const struct argument *argument = &step->arguments[i];
        args[i] = (node_arg){argument->name, argument->attribute};
        if (!argument->is_list) {
            args[i].value = argument->tensors ? value_of(builder, argument->tensors[0]) : NULL;
            continue;
        }
        struct value **values = take_values(builder, argument->tensor_count);
        if (!values)
            return false;
        for (size_t k = 0; k < argument->tensor_count; k++)
            values[k] = value_of(builder, argument->tensors[k]);
        args[i].values = values;
        args[i].value_count = argument->tensor_count;
    }
    struct node *node = graph_add(&builder->graph, step->op, args, step->argument_count);
    if (node)
        *results = (value_list){node->results, schema_result_count(operator_schema(step->op))};
    return node;
}

static const td_tensor *find_tensor(const void *builder, reference source) {
    return &value_of(builder, source)->tensor;
}

/* In the model's order. */
static struct value **find_inputs(struct builder *builder, const struct program_step *step,
                                  const struct model *model) {
    struct graph *graph = &builder->graph;
    const model_description *description = model_describe(model);
    struct value **inputs = take_values(builder, description->input_count);
    const struct argument **arguments =
        inputs ? match_inputs(step, model, (tensor_finder){find_tensor, builder}, &graph->arena,
                              &graph->error)
               : NULL;
    for (size_t i = 0; arguments && i < description->input_count; i++)
        inputs[i] = value_of(builder, arguments[i]->tensors[0]);
    return arguments ? inputs : NULL;
}

/* A model that may be batched has the same samples along axis 0 of all its inputs and outputs. */
static bool check_samples(struct graph *graph, const td_tensor *first, const td_tensor *tensor,
                          const char *name) {
    return (tensor->rank > 0 && tensor->shape[0] == first->shape[0]) ||
           graph_fail(graph, TD_INVALID_ARGUMENT,
                      "%s has the shape %s; with max_batch, axis 0 of every input and output "
                      "holds the samples, here %" PRId64,
                      td_quote(td_text_of(name)).string, td_shape_phrase(tensor).string,
                      first->shape[0]);
}

static bool add_model(struct builder *builder, const struct program_step *step,
                      const struct loaded_model *loaded, value_list *results) {
    struct graph *graph = &builder->graph;
    const model_description *description = model_describe(loaded->model);
    bool is_batched = loaded->settings.max_batch > 1 && description->input_count > 0;
    struct value **inputs = find_inputs(builder, step, loaded->model);
    size_t *wanted = inputs ? match_outputs(builder->program, step, description, &graph->arena,
                                            &results->count, &graph->error)
                            : NULL;
    if (!wanted || !(results->items = take_values(builder, results->count)))
        return false;
    for (size_t i = 0; is_batched && i < description->input_count; i++)
        check_samples(graph, &inputs[0]->tensor, &inputs[i]->tensor, description->inputs[i].name);
    graph->origin.batch_invariant = is_batched;
    if (graph_failed(graph) ||
        !model_add(loaded->model, graph, inputs, wanted, results->count, results->items))
        return false;
    for (size_t i = 0; is_batched && i < results->count; i++)
        check_samples(graph, &inputs[0]->tensor, &results->items[i]->tensor,
                      description->outputs[wanted[i]].name);
    return !graph_failed(graph);
}

static bool add_piece(struct builder *builder, value_list *results) {
    const struct program_piece *piece = &builder->program->piece;
    *results = (value_list){take_values(builder, piece->count), piece->count};
    return results->items && model_add(piece->model, &builder->graph, builder->operands,
                                       piece->wanted, piece->count, results->items);
}

static bool add_steps(struct builder *builder, struct loaded_model *const *models) {
    const struct program *program = builder->program;
    struct graph *graph = &builder->graph;
    if (!(builder->results = graph_take(graph, program->step_count, sizeof *builder->results)))
        return false;
    for (size_t i = 0; i < program->step_count; i++) {
        const struct program_step *step = &program->steps[i];
        value_list *results = &builder->results[i];
        graph->origin = (node_origin){.step = i, .threads = builder->threads};
        bool is_added = step->op               ? add_operator(builder, step, results)
                        : program->piece.model ? add_piece(builder, results)
                                               : add_model(builder, step, *models++, results);
        if (is_added)
            check_named_results(program, step, results->count, &graph->error);
        if (graph_failed(graph))
            return program_blame(program, i, &graph->error);
    }
    return true;
}

static bool add_operands(struct builder *builder, const td_tensor *tensors) {
    struct value **next = builder->operands = take_values(builder, builder->program->operand_count);
    for (const struct operand *operand = builder->program->operands;
         !graph_failed(&builder->graph) && operand; operand = operand->next) {
        const int64_t *strides = operand->strided ? operand->view.strides : NULL;
        size_t index = builder->graph.input_count;
        *next = graph_input(&builder->graph, &tensors[index], strides);
        if (program_has_setting(builder->program, index) &&
            (*next = graph_literal(&builder->graph, &tensors[index])))
            (*next)->input_index = index;
        next++;
    }
    return !graph_failed(&builder->graph);
}

static bool set_outputs(struct builder *builder) {
    const struct program *program = builder->program;
    size_t own_count = program->gives == GIVES_ALL ? builder->results[0].count : 0, count = 0;
    struct value **values =
        take_values(builder, program->stores.count + program->output_count + own_count + 1);
    if (!values)
        return false;
    for (const struct named_result *store = program->stores.first; store; store = store->next)
        values[count++] = value_of(builder, store->source);
    for (size_t i = 0; i < program->output_count; i++)
        values[count++] = value_of(builder, program->outputs[i].source);
    for (size_t i = 0; i < own_count; i++)
        values[count++] = builder->results[0].items[i];
    if (program->gives == GIVES_TENSOR)
        values[count++] = value_of(builder, program->result);
    return graph_set_outputs(&builder->graph, values, count);
}

static bool has_open_axes(const model_description *description) {
    for (size_t i = 0; i < description->input_count; i++) {
        const model_port *input = &description->inputs[i];
        for (int axis = 0; axis < input->rank; axis++) {
            if (input->axes[axis].length < 0)
                return true;
        }
        if (input->rank < 0)
            return true;
    }
    return false;
}

static bool suits_template(const plan_key *key) {
    const struct program *program = key->program;
    for (const struct operand *operand = program->operands; operand; operand = operand->next) {
        if (operand->strided)
            return false;
    }
    return !program->is_run && program->model_count == 1 &&
           has_open_axes(
               model_describe(program->piece.model ? program->piece.model : key->models[0]->model));
}

struct plan *build_plan(const plan_key *key, struct allocator *allocator, isa set,
                        planning_limits limits, struct model_template **template, td_error *error) {
    struct builder builder = {.program = key->program, .threads = key->threads};
    compile_options options = {.streamed = key->program->options.delivery == DELIVER_STREAM};
    struct plan *plan = NULL;
    graph_init(&builder.graph, allocator, set);
    builder.graph.limits = limits;
    if (add_operands(&builder, key->tensors) && add_steps(&builder, key->models) &&
        set_outputs(&builder))
        plan = graph_compile(&builder.graph, options);
    if (!plan)
        *error = builder.graph.error;
    else if (suits_template(key))
        *template = model_template_new(&builder.graph);
    graph_destroy(&builder.graph);
    return plan;
}

td_text result_name(const plan_key *key, size_t index) {
    const struct program_step *step = key->program->steps;
    if (key->program->gives == GIVES_OUTPUTS)
        return key->program->outputs[index].name;
    if (step->op)
        return td_text_of(operator_schema(step->op)->results[index]);
    if (step->outputs)
        return step->outputs[index];
    return td_text_of(model_describe(key->models[0]->model)->outputs[index].name);
}
