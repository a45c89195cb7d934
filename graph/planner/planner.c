/* Nodes are planned in order, each for the layouts that its inputs turn out to have. A view only
 * gets a placement, a concat becomes copies where it needs any, and every other node is a step. */
#include "graph/planner/planner.h"

#include "graph/node.h"
#include "graph/planner/packing.h"
#include "graph/planner/placement.h"

#include <assert.h>
#include <string.h>

static void place_view(struct plan_builder *builder, struct node *node,
                       const struct planned_op *planned) {
    const op_plan *plan = &planned->plan;
    struct buffer_placement *placement = node->results[0]->placement;
    placement->start = with_layout(builder, node->inputs[0], &plan->inputs[0], node->origin)->start;
    placement->start.offset += plan->view_offset * (int64_t)td_dtype_size(node->dtype);
    placement->view = planned->layout;
    placement->is_placed = true;
}

static void add_step(struct plan_builder *builder, struct node *node,
                     const struct planned_op *planned) {
    const op_plan *plan = &planned->plan;
    struct step *step = new_step(builder, planned, node->origin);
    if (!step)
        return;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i])
            step->inputs[i] =
                with_layout(builder, node->inputs[i], &plan->inputs[i], node->origin)->start;
    }
    for (size_t i = 0; i < node->result_count; i++) {
        view layout = i == 0 ? planned->layout : view_row_major(&plan->results[i]);
        place_result(builder, node->results[i], &layout,
                     i == 0 && plan->strided_result && !plan->tiles.run);
        step->results[i] = node->results[i]->placement->start;
    }
    memcpy(step->output_strides, node->results[0]->placement->view.strides,
           sizeof step->output_strides);
    place_packing(builder, node, step);
    append_step(builder, step);
}

/* The shapes in a template's graph have been set from outside, and buffers are sized by them. */
static bool check_results(struct graph *graph, const struct node *node, const op_plan *plan) {
    for (size_t i = 0; i < node->result_count; i++) {
        if (!td_same_shape(&plan->results[i], &node->results[i]->tensor))
            return graph_fail(graph, TD_INVALID_ARGUMENT, "%s gives another shape", node->op->name);
    }
    return true;
}

static void plan_node(struct plan_builder *builder, struct node *node, bool streamed) {
    if (node_result_bytes(node) == 0 || graph_failed(builder->graph))
        return;
    view few[MAX_INPUTS];
    op_plan wanted = {
        node->input_count <= MAX_INPUTS ? few
                                        : take_temporary(builder, node->input_count, sizeof(view)),
        .streamed = streamed,
        .row_major = node->results[0]->placement->wants_row_major || !node->origin.relaxed_order,
    };
    assert(node->input_count <= MAX_INPUTS || node->concat_axis >= 0);
    for (size_t i = 0; wanted.inputs && i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        wanted.inputs[i] = !input ? (view){0}
                           : input->constant || input_spec(node->op, i)->strided
                               ? input->placement->view
                               : view_row_major(&input->tensor);
    }
    const struct planned_op *planned = wanted.inputs ? plan_op(builder, node, &wanted) : NULL;
    if (!planned || !check_results(builder->graph, node, &planned->plan))
        return;
    if (node->concat_axis >= 0)
        place_concat(builder, node);
    else if (planned->plan.is_view)
        place_view(builder, node, planned);
    else
        add_step(builder, node, planned);
}

static bool fills_arena_buffer(const struct buffer_placement *placement) {
    const struct buffer *buffer = placement->start.buffer;
    return buffer && buffer->storage == IN_ARENA && view_is_row_major(&placement->view) &&
           buffer->bytes == td_tensor_bytes(&placement->view.tensor);
}

static void copy_out(struct plan_builder *builder, const struct value *value, enum storage storage,
                     size_t index) {
    struct buffer_placement to = {{add_buffer(builder, storage, td_tensor_bytes(&value->tensor))},
                                  view_row_major(&value->tensor)};
    if (!to.start.buffer)
        return;
    to.start.buffer->index = index;
    node_origin origin = value->node ? value->node->origin : (node_origin){0};
    append_copy(builder, origin, value->placement, &to, storage == IN_SPANS);
}

/* A buffer that holds just the output is moved from the arena to the caller's memory. */
static void give_output(struct plan_builder *builder, const struct value *value, size_t index) {
    if (fills_arena_buffer(value->placement)) {
        value->placement->start.buffer->storage = IN_OUTPUT;
        value->placement->start.buffer->index = index;
    } else {
        copy_out(builder, value, IN_OUTPUT, index);
    }
}

static void stream_output(struct plan_builder *builder, const struct value *value) {
    const struct step *step = builder->last;
    struct buffer *buffer = value->placement->start.buffer;
    if (fills_arena_buffer(value->placement) && step && step->plan->streamed &&
        buffer->first_use == step && (step->plan->tiles.run || step->plan->groups.start))
        buffer->storage = IN_SPANS;
    else
        copy_out(builder, value, IN_SPANS, 0);
}

/* The node that may write the streamed output itself, which it can only do last. */
static struct node *streaming_node(const struct value *value, const struct node *end) {
    struct node *node = value->node;
    return node && node->next == end && node->result_count == 1 && value->uses == 1 ? node : NULL;
}

static void add_steps(struct plan_builder *builder, struct node *first, struct node *end,
                      struct value *const *outputs) {
    const struct plan *plan = builder->plan;
    size_t placed_outputs = plan->output_count - plan->streamed;
    struct node *streaming = plan->streamed ? streaming_node(outputs[placed_outputs], end) : NULL;
    for (struct node *node = first; node != end && node != streaming; node = node->next)
        plan_node(builder, node, false);
    for (size_t i = 0; i < placed_outputs; i++)
        give_output(builder, outputs[i], i);
    if (streaming)
        plan_node(builder, streaming, true);
    if (plan->streamed)
        stream_output(builder, outputs[placed_outputs]);
}

struct plan *plan_nodes(struct graph *graph, struct node *first, struct node *end,
                        struct value *const *outputs, size_t output_count, bool streamed) {
    struct arena memory = {graph->arena.allocator};
    struct plan *plan = graph_failed(graph) ? NULL : arena_take(&memory, 1, sizeof *plan);
    if (!plan)
        return graph_out_of_memory(graph);
    *plan = (struct plan){graph->input_count, output_count,
                          .streamed = streamed && output_count > 0, .memory = memory};
    struct plan_builder builder = {graph, plan, {graph->arena.allocator}};
    plan->outputs = take_for_plan(&builder, output_count, sizeof *plan->outputs);
    if (plan->outputs && start_placements(&builder, first, end, outputs, output_count)) {
        for (size_t i = 0; i < output_count; i++)
            plan->outputs[i] = outputs[i]->placement->view.tensor;
        add_steps(&builder, first, end, outputs);
        list_packings(&builder);
        schedule_steps(&builder);
    }
    arena_free(&builder.temporary);
    if (!graph_failed(graph))
        return plan;
    plan_destroy(plan);
    return NULL;
}
