#include "graph/planner/packing.h"

#include "graph/node.h"

struct constant_packer {
    struct graph *graph;
    const struct step *step;
    size_t source;
};

static bool pack_constant(void *packing, void *context) {
    const struct constant_packer *packer = context;
    const struct step *step = packer->step;
    const void *inputs[MAX_INPUTS] = {0};
    inputs[packer->source] = step->inputs[packer->source].buffer->data;
    struct work work = {
        .last = step->plan.phases[0].items,
        .inputs = inputs,
        .packed = packing,
        .scratch = graph_scratch(packer->graph),
        .error = &packer->graph->error,
    };
    if (work.scratch)
        step->plan.phases[0].run(step->state, &work);
    return !graph_failed(packer->graph);
}

/* Reshaped constants share their elements, so the shape is part of a packing's key. */
static uint64_t key_with_shape(uint64_t key, const td_tensor *tensor) {
    const uint64_t multiplier = 0x9e3779b97f4a7c15;
    for (int axis = 0; axis < tensor->rank; axis++) {
        key = (key ^ (uint64_t)tensor->shape[axis]) * multiplier;
        key ^= key >> 32;
    }
    return key;
}

static size_t source_of(const struct step *step) {
    return input_of_field(step->op, step->state, step->plan.packed.source);
}

void place_packing(struct plan_builder *builder, const struct node *node, struct step *step) {
    struct buffer *buffer = add_buffer(builder, IN_ARENA, (size_t)step->plan.packed.bytes);
    step->packed->buffer = buffer;
    if (!buffer || !step->plan.packed.source)
        return;
    struct constant_packer packer = {builder->graph, step, source_of(step)};
    const struct value *source = node->inputs[packer.source];
    const struct buffer *read = step->inputs[packer.source].buffer;
    if (source->node || !read || read->storage == IN_ARENA)
        return;
    if (!source->constant) {
        buffer->storage = IN_PACKING;
        buffer->index = builder->plan->packing_count++;
        return;
    }
    buffer->storage = IN_CONSTANT;
    buffer->data =
        constant_packing(source->constant, key_with_shape(step->plan.packed.key, &source->tensor),
                         buffer->bytes, pack_constant, &packer);
    step->first_phase = 1;
    if (!buffer->data)
        graph_out_of_memory(builder->graph);
}

void list_packings(struct plan_builder *builder) {
    struct plan *plan = builder->plan;
    plan->packings = take_for_plan(builder, plan->packing_count, sizeof *plan->packings);
    for (const struct step *step = builder->first; step && plan->packings; step = step->next) {
        const struct buffer *buffer = step->packed->buffer;
        if (buffer && buffer->storage == IN_PACKING)
            plan->packings[buffer->index] = (plan_packing){
                step->inputs[source_of(step)].buffer->index, step->plan.packed.key, buffer->bytes};
    }
}
