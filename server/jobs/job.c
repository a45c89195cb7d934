#include "server/jobs/job.h"

#include "server/base/units.h"

static struct stored_tensor *stored_source(const job_step *step, const void *data) {
    for (size_t i = 0; i < step->source_count; i++) {
        struct stored_tensor *entry = step->sources[i].entry;
        if (entry && entry->tensor.data == data)
            return entry;
    }
    return NULL;
}

/* A weight that is read only once, as in training, is better packed in the arena. So is one whose
 * form another step or job is still filling. */
static void keep_form(struct job *job, size_t index) {
    job_step *step = &job->steps[index];
    derived_form wanted;
    struct stored_tensor *entry;
    if (!pipeline_form(job->line, index, &wanted) || !(entry = stored_source(step, wanted.source)))
        return;
    struct packing *kept = packing_find(job->scope->store, entry, wanted.key);
    if (!kept && entry->read_before) {
        kept = packing_new(job->scope->store, entry, &wanted);
        step->fills_form = kept;
    }
    if (!kept || !(kept->filled || step->fills_form))
        return;
    step->form = block_retain(kept);
    job->keeps_forms = true;
    pipeline_keep_form(job->line, index, kept->data, kept->filled);
}

static bool has_own_result(const struct job *job) {
    return job->delivery == DELIVER_INLINE &&
           job->steps[job->step_count - 1].store_name.length == 0;
}

/* The size of each of a stream's buffers. One that is no longer than a chunk needs only one. */
static size_t chunk_bytes(const struct job *job, size_t buffer) {
    size_t total = td_tensor_bytes(&job->result);
    if (total <= job->scope->chunk_bytes)
        return buffer == 0 ? total : 0;
    return MAX(job->scope->chunk_bytes, pipeline_span(job->line, 0, 0).bytes);
}

job_needs job_arrange(struct job *job, bool keep_forms) {
    job_needs needs = {.cost = block_capacity(job)};
    for (size_t i = 0; i < job->step_count; i++) {
        if (keep_forms)
            keep_form(job, i);
        if (job->steps[i].store_name.length > 0) {
            job->stores = true;
            pipeline_keep(job->line, i);
            needs.cost += stored_cost(job->steps[i].store_name, pipeline_result(job->line, i));
        }
    }
    needs.arena_bytes = pipeline_arrange(job->line);
    task_init(&job->entry.task, job->line, job->ranges, job->scope->threads);
    if (job->delivery == DELIVER_INLINE)
        needs.output_bytes = td_tensor_bytes(&job->result);
    needs.cost += budget_cost(needs.arena_bytes);
    needs.cost += has_own_result(job) ? budget_cost(needs.output_bytes) : 0;
    for (size_t i = 0; job->delivery == DELIVER_STREAM && i < STREAM_BUFFERS; i++) {
        needs.output_bytes += chunk_bytes(job, i);
        needs.cost += budget_cost(chunk_bytes(job, i));
    }
    return needs;
}

static bool reserve_targets(struct job *job) {
    for (size_t i = 0; i < job->step_count; i++) {
        td_text name = job->steps[i].store_name;
        if (name.length == 0)
            continue;
        job->targets[i] = stored_new(job->scope->store, name, pipeline_result(job->line, i));
        if (!job->targets[i])
            return false;
        pipeline_place(job->line, i, job->targets[i]->tensor.data);
    }
    return true;
}

static bool reserve_result(struct job *job, struct budget *budget) {
    struct stored_tensor *target = job->targets[job->step_count - 1];
    if (target) {
        job->result_block = block_retain(target);
        job->result.data = target->tensor.data;
        return true;
    }
    if (job->delivery == DELIVER_INLINE)
        job->result.data = job->result_block = budget_take(budget, td_tensor_bytes(&job->result));
    pipeline_place(job->line, job->step_count - 1, job->result.data);
    return job->result.data;
}

static bool reserve_chunks(struct job *job, struct budget *budget) {
    for (size_t i = 0; i < STREAM_BUFFERS; i++) {
        if (!(job->chunks[i] = budget_take(budget, chunk_bytes(job, i))))
            return false;
    }
    return true;
}

bool job_reserve(struct job *job, const job_needs *needs) {
    struct budget *budget = job->scope->store->budget;
    bool streams = job->delivery == DELIVER_STREAM;
    if (!budget_make_room(budget, needs->cost - block_capacity(job)) ||
        !(job->arena = budget_take(budget, needs->arena_bytes)) || !reserve_targets(job) ||
        !(streams ? reserve_chunks(job, budget) : reserve_result(job, budget)))
        return false;
    pipeline_start(job->line, job->arena);
    return !job_has_more_spans(job) || job_next_span(job, &job->chunks[0]);
}

bool job_has_more_spans(const struct job *job) {
    const result_span *span = &job->entry.task.span;
    return job->delivery == DELIVER_STREAM &&
           span->offset + span->bytes < td_tensor_bytes(&job->result);
}

bool job_next_span(struct job *job, void **chunk) {
    struct task *running = &job->entry.task;
    result_span next = pipeline_span(job->line, running->span.last, job->scope->chunk_bytes);
    void *grown = block_grow(*chunk, 0, next.bytes);
    if (!grown)
        return false;
    if (running->span_data)
        running->phase = pipeline_phase_count(job->line) - 1;
    running->span = next;
    running->span_data = *chunk = grown;
    return true;
}

bool job_commit(struct job *job, td_error *error) {
    const struct task *ended = &job->entry.task;
    if (ended->failed) {
        *error = ended->error;
        if (job->numbers_steps)
            td_error_prefix(error, "step %zu: ", pipeline_phase(job->line, ended->phase).step);
        return false;
    }
    for (job_step *step = job->steps; step < job->steps + job->step_count; step++) {
        if (step->form)
            step->form->filled = true;
        for (size_t i = 0; i < step->source_count; i++) {
            if (step->sources[i].entry)
                step->sources[i].entry->read_before = true;
        }
    }
    return !job->stores || store_publish(job->scope->store, job->scope->own_names, job->targets,
                                         job->step_count, error);
}

static void release_step(job_step *step) {
    if (step->form && !step->form->filled)
        packing_discard(step->form);
    block_release(step->form);
    for (size_t i = 0; i < step->source_count; i++)
        stored_release(step->sources[i].entry);
}

void job_free(struct job *job) {
    if (!job)
        return;
    for (size_t i = 0; i < job->step_count; i++) {
        release_step(&job->steps[i]);
        stored_release(job->targets[i]);
    }
    for (size_t i = 0; i < STREAM_BUFFERS; i++)
        block_release(job->chunks[i]);
    block_release(job->result_block);
    block_release(job->arena);
    block_release(job);
}
