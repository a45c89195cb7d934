#include "graph/planner/packing.h"

#include "graph/node.h"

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
    return input_of_field(step->planned->op, step->planned->state, step->plan->packed.source);
}

/* Returns the packing with a reference, or NULL. */
static struct constant *pack_constant(struct graph *graph, const struct step *step,
                                      const struct value *source) {
    uint64_t key = key_with_shape(step->plan->packed.key, &source->tensor);
    size_t bytes = (size_t)step->plan->packed.bytes;
    struct constant *packing = constant_find_packing(source->constant, key, bytes);
    const op_phase *phase = &step->plan->phases[0];
    if (packing || !graph_has_time(graph, (double)phase->items * phase->item_ns) ||
        !graph_scratch(graph))
        return packing;
    if (!(packing = constant_new(source->constant->allocator, bytes)))
        return graph_out_of_memory(graph);
    const void *inputs[MAX_INPUTS] = {0};
    inputs[source_of(step)] = source->tensor.data;
    phase->run(step->planned->state, &(struct work){.last = phase->items,
                                                    .inputs = inputs,
                                                    .packed = packing->data,
                                                    .scratch = graph->scratch,
                                                    .error = &graph->error});
    if (!graph_failed(graph))
        return constant_share_packing(source->constant, key, packing);
    constant_release(packing);
    return NULL;
}

void place_packing(struct plan_builder *builder, const struct node *node, struct step *step) {
    size_t bytes = (size_t)step->plan->packed.bytes;
    const struct value *source =
        bytes && step->plan->packed.source ? node->inputs[source_of(step)] : NULL;
    const struct buffer *read = source ? step->inputs[source_of(step)].buffer : NULL;
    if (!read || source->node || read->storage == IN_ARENA) {
        step->packed->buffer = add_buffer(builder, IN_ARENA, bytes);
    } else if (source->constant) {
        struct constant *packing = pack_constant(builder->graph, step, source);
        step->packed->buffer = packing ? add_constant_buffer(builder, packing, bytes) : NULL;
        step->first_phase = 1;
        constant_release(packing);
    } else if ((step->packed->buffer = add_buffer(builder, IN_PACKING, bytes))) {
        step->packed->buffer->index = builder->plan->packing_count++;
    }
}

void list_packings(struct plan_builder *builder) {
    struct plan *plan = builder->plan;
    plan->packings = take_for_plan(builder, plan->packing_count, sizeof *plan->packings);
    for (const struct step *step = builder->first; step && plan->packings; step = step->next) {
        const struct buffer *buffer = step->packed->buffer;
        if (buffer && buffer->storage == IN_PACKING)
            plan->packings[buffer->index] = (plan_packing){
                step->inputs[source_of(step)].buffer->index, step->plan->packed.key, buffer->bytes};
    }
}
