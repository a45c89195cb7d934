#include "server/jobs/held.h"

#include "server/base/units.h"

struct held_tensor held_share(const struct held_tensor *held) {
    if (held->block)
        block_retain(held->block);
    return *held;
}

void held_replace(struct holder *holder, struct held_tensor *place, struct held_tensor value) {
    if (place->block && !block_is_shared(place->block))
        holder->bytes -= block_capacity(place->block);
    block_release(place->block);
    *place = value;
}

struct held_tensor held_result(struct holder *holder, struct job *job, size_t index) {
    struct held_tensor held = {job_plan(job)->outputs[index]};
    held.tensor.data = NULL;
    if (job->buffers.tables) {
        held.tensor.data = held.block = job->buffers.outputs[index];
        job->buffers.outputs[index] = NULL;
    }
    holder->bytes += block_capacity(held.block);
    return held;
}

static void *grow(struct budget *budget, const struct held_tensor *held, size_t bytes) {
    return held->block ? block_grow_roomy(held->block, td_tensor_bytes(&held->tensor), bytes)
                       : budget_take(budget, bytes);
}

/* A block doubles, so that the time is linear. Near the limit it takes only what it needs. */
bool held_reserve(struct holder *holder, struct held_tensor *held, size_t bytes, td_error *error) {
    struct budget *budget = holder->request->context->store->budget;
    size_t capacity = block_capacity(held->block), doubled = MAX(bytes, 2 * capacity);
    if (bytes <= capacity)
        return true;
    void *block = budget_has_room(budget, 2 * doubled) ? grow(budget, held, doubled) : NULL;
    if (!block && !(block = grow(budget, held, bytes))) {
        size_t needed = holder->bytes - capacity + budget_cost(bytes);
        bool is_alone = needed > budget->limit - budget->limit / 8;
        return td_fail(error, is_alone ? TD_TOO_LARGE : TD_OVERLOADED,
                       "the request has come to need %zu bytes of memory, and the limit is %zu",
                       needed, budget->limit);
    }
    holder->bytes += block_capacity(block) - capacity;
    held->tensor.data = held->block = block;
    return true;
}

struct job *held_job_new(const struct holder *holder, struct program *program, size_t first_model,
                         td_error *error) {
    struct job *job = job_allocate(holder->request->context, program);
    if (!job)
        td_error_set(error, TD_OVERLOADED, "no memory to plan the request");
    for (size_t i = 0; job && i < program->model_count; i++)
        job->key.models[i] = loaded_model_retain(holder->request->key.models[first_model + i]);
    return job;
}

void held_give(const struct held_tensor *held, struct job *job, size_t operand) {
    job->key.tensors[operand] = held->tensor;
    job->inputs[operand] = held->tensor.data;
    if (held->source)
        job->sources[operand] = *held->source;
    if (job->sources[operand].stored)
        stored_retain(job->sources[operand].stored);
}
