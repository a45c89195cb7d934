/* Calls the operators' plan functions. A model repeats its layers, so nodes that are alike share
 * one op_plan and one state. */
#include "graph/node.h"
#include "graph/planner/builder.h"

#include <string.h>

static const int64_t no_strides[TD_MAX_RANK];

static size_t hash_of(const struct node *node, const op_plan *wanted) {
    uint64_t hash = node->op->id;
    for (size_t i = 0; i < node->input_count; i++) {
        const view *input = &wanted->inputs[i];
        for (int axis = 0; axis < input->tensor.rank; axis++)
            hash = hash * 31 + (uint64_t)(input->tensor.shape[axis] + 7 * input->strides[axis]);
    }
    return (size_t)((hash + (uint64_t)wanted->strides[0]) * 0x9e3779b97f4a7c15 >> 32);
}

static bool same_view(const view *a, const view *b) {
    bool same = a->tensor.dtype == b->tensor.dtype && a->tensor.rank == b->tensor.rank;
    for (int axis = 0; same && axis < a->tensor.rank; axis++)
        same =
            a->tensor.shape[axis] == b->tensor.shape[axis] && a->strides[axis] == b->strides[axis];
    return same;
}

static bool is_alike(const struct planned_op *known, const struct node *node,
                     const op_plan *wanted) {
    bool same =
        known->op == node->op && known->plan.input_count == node->input_count &&
        known->plan.relaxed_order == node->origin.relaxed_order &&
        known->plan.batch_invariant == node->origin.batch_invariant &&
        known->plan.row_major == wanted->row_major && known->plan.streamed == wanted->streamed &&
        memcmp(known->given[node->input_count].strides, wanted->strides, sizeof wanted->strides) ==
            0;
    for (size_t i = 0; same && i < node->input_count; i++)
        same = same_view(&known->given[i], &wanted->inputs[i]);
    return same && same_attributes(node->op, known->attributes, node->attributes);
}

static void derive_from_plan(struct planned_op *made) {
    const op_plan *plan = &made->plan;
    made->layout = view_row_major(&plan->results[0]);
    if (plan->is_view || memcmp(plan->strides, no_strides, sizeof no_strides) != 0)
        memcpy(made->layout.strides, plan->strides, sizeof plan->strides);
    for (int i = 0; i < MAX_TILE_SOURCES; i++) {
        const td_tensor *source = plan->tiles.sources[i];
        if (!source)
            continue;
        made->sources[i] = input_of_field(made->op, made->state, source);
        made->source_plane_bytes[i] = (int64_t)td_tensor_bytes(source) / plan->tiles.planes;
    }
}

const struct planned_op *plan_op(struct plan_builder *builder, const struct node *node,
                                 const op_plan *wanted) {
    struct graph *graph = builder->graph;
    struct planned_op **bucket = &builder->planned[hash_of(node, wanted) % PLANNED_BUCKETS];
    struct planned_op *known = *bucket;
    for (int i = 0; known && i < PLANNED_COMPARED; i++, known = known->next) {
        if (is_alike(known, node, wanted))
            return known;
    }
    void *(*take)(struct plan_builder *, size_t, size_t) =
        node->is_view || node->concat_axis >= 0 ? take_temporary : take_for_plan;
    struct planned_op *made = take(builder, 1, sizeof *made);
    void *state = take(builder, 1, node_build(node, graph->isa)->state_bytes);
    view *inputs = take(builder, node->input_count, sizeof(view));
    td_tensor *results = take(builder, node->result_count, sizeof(td_tensor));
    view *given = take_temporary(builder, node->input_count + 1, sizeof(view));
    if (!made || !state || !inputs || !results || !given)
        return NULL;
    memcpy(given, wanted->inputs, node->input_count * sizeof(view));
    memcpy(given[node->input_count].strides, wanted->strides, sizeof wanted->strides);
    *made = (struct planned_op){
        node->op, state, *wanted, .attributes = node->attributes, .given = given, .next = *bucket};
    made->plan.inputs = memcpy(inputs, given, node->input_count * sizeof(view));
    made->plan.results = results;
    if (!node_plan(node, graph->isa, state, &made->plan, &builder->plan->memory, &graph->error))
        return NULL;
    derive_from_plan(made);
    return *bucket = made;
}
