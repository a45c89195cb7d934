#include "graph/planner/builder.h"

#include "graph/node.h"

#include <string.h>

static void *take(struct plan_builder *builder, struct arena *arena, size_t count, size_t size) {
    if (graph_failed(builder->graph))
        return NULL;
    void *piece = arena_take(arena, count, size);
    return piece ? piece : graph_out_of_memory(builder->graph);
}

void *take_for_plan(struct plan_builder *builder, size_t count, size_t size) {
    return take(builder, &builder->plan->memory, count, size);
}

void *take_temporary(struct plan_builder *builder, size_t count, size_t size) {
    return take(builder, &builder->temporary, count, size);
}

struct buffer *add_buffer(struct plan_builder *builder, enum storage storage, size_t bytes) {
    struct buffer *buffer = bytes > 0 ? take_for_plan(builder, 1, sizeof *buffer) : NULL;
    if (buffer)
        *buffer = (struct buffer){storage, bytes};
    return buffer;
}

void place_in_arena(struct plan_builder *builder, struct buffer_placement *placement,
                    const view *layout) {
    placement->start =
        (tensor_start){add_buffer(builder, IN_ARENA, td_tensor_bytes(&layout->tensor))};
    placement->view = *layout;
    placement->is_placed = true;
}

struct step *new_step(struct plan_builder *builder, const struct node *node, void *state,
                      const op_plan *plan) {
    struct step *step = take_for_plan(builder, 1, sizeof *step);
    size_t count = node->input_count + node->result_count;
    tensor_start *inputs = take_for_plan(builder, count + 2, sizeof *inputs);
    if (!step || !inputs)
        return NULL;
    *step = (struct step){node->op,
                          node->origin,
                          state,
                          *plan,
                          inputs,
                          inputs + node->input_count,
                          inputs + count,
                          inputs + count + 1,
                          .first_fused = step};
    for (int i = 0; i < MAX_TILE_SOURCES; i++) {
        const td_tensor *source = plan->tiles.sources[i];
        if (!source)
            continue;
        step->sources[i] = input_of_field(node->op, state, source);
        step->source_plane_bytes[i] = (int64_t)td_tensor_bytes(source) / plan->tiles.planes;
    }
    return step;
}

void append_step(struct plan_builder *builder, struct step *step) {
    step->workspace->buffer = add_buffer(builder, IN_ARENA, (size_t)step->plan.workspace_bytes);
    for (size_t i = 0; i < step_tensor_count(step); i++) {
        struct buffer *buffer = step->inputs[i].buffer;
        if (!buffer)
            continue;
        buffer->first_use = buffer->first_use ? buffer->first_use : step;
        buffer->last_use = step;
    }
    step->index = builder->plan->step_count++;
    *(builder->last ? &builder->last->next : &builder->first) = step;
    builder->last = step;
}

struct step *append_copy(struct plan_builder *builder, node_origin origin,
                         const struct buffer_placement *from, const struct buffer_placement *to,
                         bool streamed) {
    struct graph *graph = builder->graph;
    struct value source = {from->view.tensor}, *inputs[] = {&source};
    struct node node = {&operator_table[OP_copy], source.tensor.dtype, &(attribute){0}, inputs, 1,
                        .result_count = 1,        .origin = origin};
    void *state = take_for_plan(builder, 1, node_build(&node, graph->isa)->state_bytes);
    op_plan plan = {take_for_plan(builder, 1, sizeof(view)), .streamed = streamed,
                    .results = take_for_plan(builder, 1, sizeof(td_tensor))};
    if (!state || !plan.inputs || !plan.results || td_tensor_count(&source.tensor) == 0)
        return NULL;
    plan.inputs[0] = from->view;
    memcpy(plan.strides, to->view.strides, sizeof plan.strides);
    struct step *step = node_plan(&node, graph->isa, state, &plan, NULL, &graph->error)
                            ? new_step(builder, &node, state, &plan)
                            : NULL;
    if (!step)
        return NULL;
    step->inputs[0] = from->start;
    step->results[0] = to->start;
    append_step(builder, step);
    return step;
}
