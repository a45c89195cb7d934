#include "graph/onnx/reshape.h"

#include "graph/onnx/kinds.h"
#include "graph/planner/planner.h"

/* Guesses, for memory that is in no cache. */
#define KIND_NS 1000.0
#define NODE_NS 400.0

/* A choice that a pass has made for speed holds for inputs that are this much larger or smaller. */
#define SIZE_FACTOR 2.0

static void start_replay(struct replay *replay, struct model_template *template,
                         struct allocator *allocator) {
    *replay = (struct replay){template};
    graph_init(&replay->graph, allocator, template->optimized.graph.isa);
    replay->graph.origin = template->origin;
    memset(replay->lengths, -1, sizeof replay->lengths);
    for (struct tensor_kind *kind = template->tensors; kind; kind = kind->next) {
        kind->is_known = kind->is_fixed;
        kind->changed = NULL;
    }
}

static bool replay_nodes(struct replay *replay) {
    for (struct node_kind *kind = replay->template->nodes; kind && !replay->differs;
         kind = kind->next)
        replay_node(replay, kind);
    return !replay->differs;
}

static bool record_traces(struct model_template *template, struct graph *source) {
    struct replay replay;
    start_replay(&replay, template, source->arena.allocator);
    replay.graph.limits = source->limits;
    replay.recorded = arena_take_uninitialized(&source->arena, MAX_TRACE * sizeof(trace_word));
    bool is_recorded = replay.recorded && replay_nodes(&replay);
    graph_destroy(&replay.graph);
    return is_recorded;
}

static bool note_inputs(struct model_template *template, const struct import *import,
                        struct tensor_kind *const *kinds) {
    size_t count = import->model->description.input_count;
    struct arena *memory = &template->optimized.memory;
    template->inputs = arena_take(memory, count, sizeof(struct tensor_kind *));
    template->input_places = arena_take(memory, count, sizeof(size_t));
    if (!template->inputs || !template->input_places)
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct value *input = import->inputs[i];
        for (int axis = 0; axis < input->tensor.rank; axis++) {
            if (length_table_place(&template->optimized.original, input->tensor.shape[axis]) < 0)
                return false;
        }
        template->inputs[i] = kinds[import->model->inputs[i]->index];
        template->input_places[i] = input->input_index;
        template->shapes[input->input_index] = input->tensor;
    }
    return true;
}

/* Tells each kind of constant where the template's graph has it. */
static bool note_constants(struct model_template *template, const struct import *import,
                           struct tensor_kind *const *kinds) {
    for (size_t i = 0; i < import->model->symbol_count; i++) {
        struct tensor_kind *kind = kinds[i];
        if (!kind || !kind->constant || kind->is_fixed || !import->values[i]->replacement)
            continue;
        struct constant_use use = {import->values[i]->replacement, import->values[i]->constant,
                                   kind->uses};
        if (!(kind->uses = arena_copy(&template->optimized.memory, &use, 1, sizeof use)))
            return false;
    }
    return true;
}

static bool fill_template(struct model_template *template, struct graph *graph) {
    const struct import *import = graph->import;
    struct tensor_kind **kinds =
        graph_take(graph, import->model->symbol_count, sizeof(struct tensor_kind *));
    template->shapes =
        arena_take(&template->optimized.memory, graph->input_count, sizeof(td_tensor));
    if (!kinds || !template->shapes || !sort_into_kinds(template, import, kinds) ||
        !note_inputs(template, import, kinds) || !record_traces(template, graph))
        return false;
    template_copy_graph(&template->optimized, graph);
    return !graph_failed(&template->optimized.graph) && note_constants(template, import, kinds);
}

struct model_template *model_template_new(struct graph *graph) {
    const struct import *import = graph->import;
    if (!import || graph->input_count != import->model->description.input_count)
        return NULL;
    struct arena memory = {graph->arena.allocator};
    struct model_template *template = arena_take(&memory, 1, sizeof *template);
    if (!template)
        return NULL;
    template->optimized.memory = memory;
    graph_init(&template->optimized.graph, memory.allocator, graph->isa);
    template->model = import->model;
    template->origin = import->origin;
    template->goes_by_sizes = graph->goes_by_sizes;
    if (fill_template(template, graph))
        return template;
    model_template_destroy(template);
    return NULL;
}

void model_template_destroy(struct model_template *template) {
    if (!template)
        return;
    for (struct tensor_kind *kind = template->tensors; kind; kind = kind->next)
        constant_release(kind->constant);
    graph_destroy(&template->optimized.graph);
    arena_free(&template->optimized.memory);
}

double model_template_ns(const struct model_template *template) {
    return KIND_NS * (double)template->node_count +
           NODE_NS * (double)template->optimized.graph.node_count;
}

static bool replay_inputs(struct replay *replay, const td_tensor *inputs) {
    struct model_template *template = replay->template;
    double bytes = 0, original_bytes = 0;
    for (size_t i = 0; i < template->model->description.input_count; i++) {
        const td_tensor *input = &inputs[template->input_places[i]];
        const td_tensor *original = &template->shapes[template->input_places[i]];
        if (input->rank != original->rank ||
            !model_check_input(template->model, i, input, &replay->graph.error))
            return false;
        for (int axis = 0; axis < input->rank; axis++)
            replay_bind(replay,
                        length_table_place(&template->optimized.original, original->shape[axis]),
                        input->shape[axis]);
        struct tensor_kind *kind = template->inputs[i];
        if (kind && kind->constant)
            replay_settle(replay, kind, graph_literal(&replay->graph, input));
        else if (kind && !kind->is_known && !td_same_shape(input, original) &&
                 !(kind->changed = graph_input(&replay->graph, input, NULL)))
            return false;
        if (kind)
            kind->is_known = true;
        bytes += (double)td_tensor_bytes(input);
        original_bytes += (double)td_tensor_bytes(original);
    }
    return !graph_failed(&replay->graph) &&
           (!template->goes_by_sizes ||
            (bytes <= SIZE_FACTOR * original_bytes && original_bytes <= SIZE_FACTOR * bytes));
}

/* The new constants are swapped out again after planning, since the graph holds references to the
 * original ones. */
static void swap_constants(struct model_template *template, bool to_new) {
    for (const struct tensor_kind *kind = template->tensors; kind; kind = kind->next) {
        for (struct constant_use *use = kind->changed ? kind->uses : NULL; use; use = use->next) {
            use->value->tensor = to_new ? kind->changed->tensor : kind->tensor;
            use->value->constant = to_new ? kind->changed->constant : use->original;
            use->value->outlasts_plans = !to_new;
        }
    }
}

static struct plan *plan_for_replay(struct replay *replay) {
    struct model_template *template = replay->template;
    const struct graph *own = &template->optimized.graph;
    arena_prefetch(&own->arena);
    template_set_lengths(&template->optimized, replay->lengths);
    swap_constants(template, true);
    replay->graph.input_count = own->input_count;
    struct plan *plan =
        plan_nodes(&replay->graph, own->first, NULL, own->outputs, own->output_count, false);
    swap_constants(template, false);
    return plan;
}

struct plan *model_template_plan(struct model_template *template, const td_tensor *inputs,
                                 struct allocator *allocator, planning_limits limits) {
    struct replay replay;
    arena_prefetch(&template->optimized.memory); /* The weights have pushed it out of the cache. */
    start_replay(&replay, template, allocator);
    replay.graph.limits = limits;
    struct plan *plan =
        replay_inputs(&replay, inputs) && replay_nodes(&replay) ? plan_for_replay(&replay) : NULL;
    graph_destroy(&replay.graph);
    return plan;
}
