#include "server/jobs/batch.h"

#include "server/base/units.h"

#include <string.h>

/* A batch grows until it does this much arithmetic for each byte of weights, from where on reading
 * them is a small share of its time. */
#define FLOPS_PER_WEIGHT_BYTE 150.0

/* The loop thread copies a batch's inputs and results. */
#define MOST_COPIED_BYTES (4 * MIB)

size_t job_samples(const struct job *job) {
    return (size_t)job->key.tensors[0].shape[0];
}

/* The plan has shown that every input and output has the samples along axis 0. */
static bool may_merge(const struct job *job) {
    const struct program *program = job->key.program;
    if (program->is_run || program->operand_count == 0 || program->options.profile ||
        job->stays_alone || job->cached->never_merges ||
        job->key.models[0]->settings.max_batch == 1)
        return false;
    for (const struct operand *operand = program->operands; operand; operand = operand->next) {
        if (operand->strided)
            return false;
    }
    return job_samples(job) > 0;
}

static size_t input_bytes(const struct job *job) {
    size_t bytes = 0;
    for (size_t i = 0; i < job->key.program->operand_count; i++)
        bytes += align_up(td_tensor_bytes(&job->key.tensors[i]), BLOCK_ALIGNMENT);
    return bytes;
}

size_t batch_wanted_samples(const struct job *job) {
    if (!may_merge(job))
        return 0;
    double flops = (double)job_plan(job)->constant_bytes * FLOPS_PER_WEIGHT_BYTE;
    double requests =
        MIN(flops / (job_plan(job)->flops + 1),
            (double)MOST_COPIED_BYTES / (double)(input_bytes(job) + job->result_bytes + 1));
    return (size_t)MIN((double)job->key.models[0]->settings.max_batch,
                       requests * (double)job_samples(job));
}

static bool same_but_for_axis_0(const td_tensor *a, const td_tensor *b) {
    td_tensor stretched = *a;
    stretched.shape[0] = b->shape[0];
    return a->dtype == b->dtype && td_same_shape(&stretched, b);
}

static bool all_same_but_for_axis_0(const td_tensor *a, const td_tensor *b, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!same_but_for_axis_0(&a[i], &b[i]))
            return false;
    }
    return true;
}

bool batch_admits(const struct job *lead, const struct job *job) {
    const struct plan *plan = job_plan(lead);
    return job->key.models[0] == lead->key.models[0] && may_merge(job) &&
           td_text_compare(job->key.program->signature, lead->key.program->signature) == 0 &&
           all_same_but_for_axis_0(lead->key.tensors, job->key.tensors, plan->input_count) &&
           all_same_but_for_axis_0(plan->outputs, job_plan(job)->outputs, plan->output_count);
}

/* A plan that fails does so when nobody looks, so the lead's plan keeps hold of the last one. */
static bool find_plan(struct job *batch, struct plan_cache *cache, struct job *lead) {
    struct cached_plan *own = lead->cached, *tried = own->batch_plan;
    td_error error;
    if (tried && tried->is_pending)
        return false;
    own->batch_plan = NULL;
    own->never_merges = tried && !tried->plan && tried->error.code != TD_OVERLOADED;
    cached_plan_release(tried);
    struct cached_plan *cached =
        own->never_merges ? NULL : plan_cache_get(cache, &batch->key, &error);
    if (!cached || cached->is_pending) {
        own->batch_plan = cached;
        return false;
    }
    job_set_plan(batch, cached, &error);
    own->never_merges = !all_same_but_for_axis_0(own->plan->outputs, cached->plan->outputs,
                                                 own->plan->output_count);
    return !own->never_merges;
}

struct job *batch_new(struct job_context *context, struct plan_cache *cache, struct job *lead,
                      size_t samples) {
    static const call_options inline_results = {.delivery = DELIVER_INLINE};
    struct job *batch = job_allocate(context, lead->key.program);
    if (!batch)
        return NULL;
    batch->options = &inline_results;
    batch->key.models[0] = loaded_model_retain(lead->key.models[0]);
    bool has_shapes = true;
    for (size_t i = 0; i < lead->key.program->operand_count; i++) {
        td_error error;
        batch->key.tensors[i] = lead->key.tensors[i];
        batch->key.tensors[i].shape[0] = (int64_t)samples;
        has_shapes &= td_tensor_check(&batch->key.tensors[i], &error);
    }
    if (has_shapes && find_plan(batch, cache, lead))
        return batch;
    job_free(batch);
    return NULL;
}

static size_t sample_bytes(const td_tensor *tensor) {
    return td_tensor_bytes(tensor) / (size_t)tensor->shape[0];
}

static void stack_inputs(struct job *batch, struct job *const *members, size_t count) {
    char *start = batch->buffers.stacked_inputs;
    for (size_t i = 0; i < batch->key.program->operand_count; i++) {
        size_t bytes = sample_bytes(&batch->key.tensors[i]);
        batch->inputs[i] = start;
        for (size_t k = 0; bytes > 0 && k < count; k++)
            memcpy(start + members[k]->first_sample * bytes, members[k]->inputs[i],
                   job_samples(members[k]) * bytes);
        start += align_up(td_tensor_bytes(&batch->key.tensors[i]), BLOCK_ALIGNMENT);
    }
}

bool batch_gather(struct job *batch, struct job *const *members, size_t count) {
    struct budget *budget = batch->context->store->budget;
    if (!job_reserve(batch) ||
        !(batch->buffers.stacked_inputs = budget_take(budget, input_bytes(batch))))
        return false;
    for (size_t i = 0, samples = 0; i < count; samples += job_samples(members[i++])) {
        members[i]->first_sample = samples;
        if (job_reserve_results(members[i]))
            continue;
        while (i-- > 0)
            job_unreserve(members[i]);
        return false;
    }
    stack_inputs(batch, members, count);
    return true;
}

void batch_scatter(const struct job *batch, struct job *member) {
    const struct plan *plan = job_plan(member);
    for (size_t i = 0; i < plan->output_count; i++) {
        const char *all = batch->buffers.outputs[i];
        memcpy(member->buffers.outputs[i],
               all + member->first_sample * sample_bytes(&plan->outputs[i]),
               td_tensor_bytes(&plan->outputs[i]));
    }
}
