#include "server/jobs/job.h"

#include "server/base/units.h"

#include <string.h>

/* It overdraws, so that a dry run works when memory is full. A job that goes on to run is held to
 * the limit when it is reserved. */
struct job *job_allocate(struct job_context *context, struct program *program) {
    size_t count = program->operand_count;
    size_t array_bytes = count * (sizeof(struct source) + sizeof(td_tensor) + sizeof(void *)) +
                         program->model_count * sizeof(struct loaded_model *);
    struct job *job = budget_overdraw(context->store->budget, sizeof *job + array_bytes);
    if (!job)
        return NULL;
    memset(job, 0, offsetof(struct job, task.error));
    job->context = context;
    job->options = &program->options;
    job->sources = memset(job + 1, 0, array_bytes);
    td_tensor *tensors = (td_tensor *)(job->sources + count);
    job->inputs = (const void **)(tensors + count);
    job->key = (plan_key){program_retain(program), tensors,
                          (struct loaded_model **)(job->inputs + count), context->threads};
    list_init(&job->link);
    list_init(&job->members);
    return job;
}

static uint64_t region_bit(const struct extent *extent) {
    return extent->region ? UINT64_C(1) << extent->region->index : 0;
}

/* Sets `tensor`, with its first element as `data` unless it is inline. */
static bool find_tensor(const struct job_context *context, const struct operand *operand,
                        struct source *source, td_tensor *tensor, td_error *error) {
    *tensor = operand->view.tensor;
    if (operand->kind == TENSOR_NAMED) {
        source->stored = store_find(context->store, context->own_names, operand->name, error);
        if (!source->stored)
            return false;
        *tensor = stored_retain(source->stored)->tensor;
    } else if (operand->kind == TENSOR_SHARED) {
        location place = operand->location;
        const struct region *region = regions_find(context->regions, place.region, error);
        if (!region || !region_locate(region, place.offset, td_dtype_size(tensor->dtype),
                                      operand->reach, &source->shared, error))
            return false;
        tensor->data = region->data + place.offset;
    }
    return true;
}

static bool find_tensors(struct job *job, td_error *error) {
    const struct program *program = job->key.program;
    size_t i = 0;
    for (const struct operand *operand = program->operands; operand; operand = operand->next, i++) {
        if (!find_tensor(job->context, operand, &job->sources[i], &job->key.tensors[i], error))
            return td_blame(operand->key, error) || program_blame(program, operand->step, error);
        job->inputs[i] = job->key.tensors[i].data;
        job->region_mask |= region_bit(&job->sources[i].shared);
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
            return td_blame("model", error) || program_blame(program, step, error);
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

void job_set_payloads(struct job *job, const struct payload *payloads) {
    const void **input = job->inputs;
    for (const struct operand *operand = job->key.program->operands; operand;
         operand = operand->next, input++) {
        if (operand->kind == TENSOR_INLINE)
            *input = payloads++->bytes + operand->location.offset;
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
    /* The caller of a dynamic request could not have known. */
    td_code code = job->key.program->whole ? TD_TOO_LARGE : TD_INVALID_ARGUMENT;
    if (program_gives_map(job->key.program))
        return td_fail(error, code, "the results have %zu bytes, and there is room for %zu",
                       job->result_bytes, room);
    return td_fail(error, code, "the result, %s %s, has %zu bytes, and there is room for %zu",
                   td_dtype_name(result->dtype), td_shape_phrase(result).string, job->result_bytes,
                   room);
}

bool job_find_out(struct job *job, td_error *error) {
    if (job->options->delivery != DELIVER_OUT)
        return true;
    job->out.region = regions_find(job->context->regions, job->options->out.region, error);
    job->region_mask |= region_bit(&job->out);
    return job->out.region || td_blame("out", error);
}

static bool place_out(struct job *job, td_error *error) {
    const struct plan *plan = job_plan(job);
    location out = job->options->out;
    size_t element_bytes = 1;
    for (size_t i = job_first_result(job); i < plan->output_count; i++)
        element_bytes = MAX(element_bytes, td_dtype_size(plan->outputs[i].dtype));
    const struct region *region;
    if (!check_out_size(job, error) ||
        !(region = regions_find(job->context->regions, out.region, error)) ||
        !region_locate(region, out.offset, element_bytes, (range){0, (int64_t)job->result_bytes},
                       &job->out, error))
        return false;
    job->region_mask |= region_bit(&job->out);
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
    return job->options->delivery != DELIVER_OUT || place_out(job, error) || td_blame("out", error);
}

void job_unreserve(struct job *job) {
    struct job_buffers *buffers = &job->buffers;
    if (!buffers->tables)
        return;
    for (size_t i = 0; i < job_plan(job)->packing_count; i++) {
        struct cached_packing cached = buffers->cached_packings[i];
        if (cached.fills && !cached.packing->filled)
            packing_discard(cached.packing);
        block_release(cached.packing);
    }
    for (size_t i = 0; i < job->key.program->stores.count; i++)
        stored_release(buffers->stores[i]);
    for (size_t i = 0; job->options->delivery == DELIVER_BLOCKS && i < job_plan(job)->output_count;
         i++)
        block_release(buffers->outputs[i]);
    void *blocks[] = {buffers->chunks[0],      buffers->chunks[1],      buffers->result_block,
                      buffers->shared_packing, buffers->stacked_inputs, buffers->arena,
                      buffers->tables};
    for (size_t i = 0; i < LENGTH_OF(blocks); i++)
        block_release(blocks[i]);
    if (buffers->charged > 0)
        budget_refund(job->context->store->budget, buffers->charged);
    *buffers = (struct job_buffers){0};
    job->task.span = (output_span){0};
    job->task.span_data = NULL;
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
