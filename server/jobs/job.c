/* A job's inputs, its plan, and its end. buffers.c has the memory that it computes in. */
#include "server/jobs/job.h"

#include "server/base/units.h"

#include <string.h>

#define NO_PHASE SIZE_MAX

/* It overdraws, so that a dry run works when memory is full. A job that goes on to run is held to
 * the limit when it is reserved. */
struct job *job_allocate(struct job_context *context, struct program *program) {
    size_t count = program->operand_count;
    size_t array_bytes = count * (sizeof(struct source) + sizeof(td_tensor) + sizeof(void *)) +
                         program->model_count * sizeof(struct loaded_model *);
    struct job *job = budget_overdraw(context->scope.store->budget, sizeof *job + array_bytes);
    if (!job)
        return NULL;
    memset(job, 0, offsetof(struct job, task.error));
    job->context = context;
    job->options = &program->options;
    job->sources = memset(job + 1, 0, array_bytes);
    td_tensor *tensors = (td_tensor *)(job->sources + count);
    job->inputs = (const void **)(tensors + count);
    job->key =
        (plan_key){program_retain(program), tensors, (struct loaded_model **)(job->inputs + count)};
    list_init(&job->link);
    list_init(&job->members);
    return job;
}

static bool find_tensors(struct job *job, td_error *error) {
    const struct program *program = job->key.program;
    size_t i = 0;
    for (const struct operand *operand = program->operands; operand; operand = operand->next, i++) {
        if (!source_find(&job->context->scope, &operand->tensor, &job->sources[i],
                         &job->key.tensors[i], error))
            return blame(operand->key, error) || program_blame(program, operand->step, error);
        job->inputs[i] = job->key.tensors[i].data;
        job->region_slots |= extent_slot(&job->sources[i].shared);
    }
    return true;
}

static bool find_models(struct job *job, struct registry *registry,
                        struct loaded_model *const *models, td_error *error) {
    const struct program *program = job->key.program;
    for (size_t step = 0, count = 0; count < program->model_count; step++) {
        if (program->steps[step].op)
            continue;
        struct loaded_model *loaded =
            models ? models[count] : registry_find(registry, program->steps[step].model, error);
        if (!loaded)
            return blame("model", error) || program_blame(program, step, error);
        job->key.models[count++] = loaded_model_retain(loaded);
    }
    return true;
}

struct job *job_new(struct job_context *context, struct program *program, struct registry *registry,
                    struct loaded_model *const *models, td_error *error) {
    struct job *job = job_allocate(context, program);
    if (!job)
        td_error_set(error, TD_OVERLOADED, "no memory to plan the request");
    else if (find_models(job, registry, models, error) && find_tensors(job, error))
        return job;
    job_free(job);
    return NULL;
}

void job_read_message(struct job *job, const struct message *message) {
    const void **input = job->inputs;
    for (const struct operand *operand = job->key.program->operands; operand;
         operand = operand->next, input++) {
        if (operand->data_from_end > 0)
            *input = message->bytes + (message->length - operand->data_from_end) +
                     operand->tensor.location.offset;
    }
}

size_t job_first_result(const struct job *job) {
    const struct program *program = job->key.program;
    return program->gives == GIVES_STORED ? program->result_store : program->stores.count;
}

size_t job_result_count(const struct job *job) {
    const struct program *program = job->key.program;
    return program_gives_map(program) ? job_plan(job)->output_count - program->stores.count : 1;
}

static bool check_out_size(const struct job *job, td_error *error) {
    const td_tensor *result = &job_plan(job)->outputs[job_first_result(job)];
    size_t room = job->options->out_bytes;
    if (job->result_bytes <= room)
        return true;
    if (program_gives_map(job->key.program))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the results have %zu bytes, and there is room for %zu", job->result_bytes,
                       room);
    return td_fail(
        error, TD_INVALID_ARGUMENT, "the result, %s %s, has %zu bytes, and there is room for %zu",
        td_dtype_name(result->dtype), td_shape_phrase(result).string, job->result_bytes, room);
}

static bool place_out(struct job *job, td_error *error) {
    const struct plan *plan = job_plan(job);
    location out = job->options->out;
    size_t element_bytes = 1;
    for (size_t i = job_first_result(job); i < plan->output_count; i++)
        element_bytes = MAX(element_bytes, td_dtype_size(plan->outputs[i].dtype));
    const struct region *region;
    if (!check_out_size(job, error) ||
        !(region = regions_find(job->context->scope.regions, out.region, error)) ||
        !region_locate(region, out.offset, element_bytes, (range){0, (int64_t)job->result_bytes},
                       &job->out, error))
        return false;
    job->region_slots |= extent_slot(&job->out);
    for (size_t i = 0; i < plan->input_count; i++) {
        const struct extent *read = &job->sources[i].shared;
        if (read->region && extents_overlap(read, &job->out))
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%zu bytes at offset %zu overlap the tensor at offset %zu, which the "
                           "request reads",
                           job->out.bytes, job->out.offset, read->offset);
    }
    return true;
}

/* A result has less than 2^44 bytes, and there are fewer than 2^18, so the sum cannot overflow. */
bool job_set_plan(struct job *job, struct cached_plan *cached, td_error *error) {
    job->cached = cached;
    const td_tensor *results = &cached->plan->outputs[job_first_result(job)];
    for (size_t i = 0, count = job_result_count(job); i < count; i++)
        job->result_bytes =
            align_up(job->result_bytes, BLOCK_ALIGNMENT) + td_tensor_bytes(&results[i]);
    return job->options->delivery != DELIVER_OUT || place_out(job, error) || blame("out", error);
}

void job_fail_for_memory(struct job *job) {
    const struct budget *budget = job->context->scope.store->budget;
    td_error_set(&job->task.error, TD_OVERLOADED,
                 "the request needs %zu bytes of memory, and %zu are free", job_cost(job),
                 budget->limit - MIN(budget->limit, budget_used(budget)));
    job->task.failed = true;
    job->task.failed_phase = NO_PHASE;
}

bool job_commit(struct job *job, td_error *error) {
    const struct program *program = job->key.program;
    const struct plan *plan = job_plan(job);
    if (job->task.failed) {
        *error = job->task.error;
        return job->task.failed_phase != NO_PHASE &&
               program_blame(program, plan->phases[job->task.failed_phase].origin, error);
    }
    for (size_t i = 0; i < plan->packing_count; i++) {
        if (job->buffers.kept[i].packing)
            job->buffers.kept[i].packing->filled = true;
    }
    for (size_t i = 0; i < program->operand_count; i++) {
        if (job->sources[i].stored)
            job->sources[i].stored->read_before = true;
    }
    const struct scope *scope = &job->context->scope;
    store_publish(scope->store, scope->own_names, job->buffers.stores, program->stores.count);
    return true;
}

void job_free(struct job *job) {
    if (!job)
        return;
    struct program *program = job->key.program;
    job_unreserve(job);
    cached_plan_release(job->cached);
    for (size_t i = 0; i < program->operand_count; i++)
        stored_release(job->sources[i].stored);
    for (size_t i = 0; i < program->model_count; i++)
        loaded_model_release(job->key.models[i]);
    program_release(program);
    block_release(job);
}
