#include "graph/planner/builder.h"

#include "graph/node.h"

#include <string.h>

static void *take(struct plan_builder *builder, struct arena *arena, size_t count, size_t size) {
    if (graph_must_stop(builder->graph))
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

struct buffer *add_constant_buffer(struct plan_builder *builder, struct constant *constant,
                                   size_t bytes) {
    struct buffer *buffer = add_buffer(builder, IN_CONSTANT, bytes);
    if (!buffer)
        return NULL;
    buffer->constant = constant_retain(constant);
    buffer->data = constant->data;
    buffer->next = builder->plan->constants;
    return builder->plan->constants = buffer;
}

struct step *new_step(struct plan_builder *builder, const struct planned_op *planned,
                      node_origin origin) {
    if (!planned)
        return NULL;
    const op_plan *plan = &planned->plan;
    size_t count = plan->input_count + plan->result_count;
    struct step *step =
        take_for_plan(builder, 1, sizeof *step + (count + 2) * sizeof(tensor_start));
    if (!step)
        return NULL;
    tensor_start *inputs = (tensor_start *)(step + 1);
    *step = (struct step){planned,
                          plan,
                          origin,
                          inputs,
                          inputs + plan->input_count,
                          inputs + count,
                          inputs + count + 1,
                          .first_fused = step};
    return step;
}

void append_step(struct plan_builder *builder, struct step *step) {
    step->workspace->buffer = add_buffer(builder, IN_ARENA, (size_t)step->plan->workspace_bytes);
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
    static attribute none;
    if (td_tensor_count(&from->view.tensor) == 0)
        return NULL;
    struct value source = {from->view.tensor}, *inputs[] = {&source};
    struct node node = {
        &operator_table[OP_copy], source.tensor.dtype, &none, inputs, 1, .result_count = 1,
        .origin = origin,         .concat_axis = -1};
    view given = from->view;
    op_plan wanted = {&given, .streamed = streamed};
    memcpy(wanted.strides, to->view.strides, sizeof wanted.strides);
    struct step *step = new_step(builder, plan_op(builder, &node, &wanted), origin);
    if (!step)
        return NULL;
    step->inputs[0] = from->start;
    step->results[0] = to->start;
    append_step(builder, step);
    return step;
}
