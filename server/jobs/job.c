#include "server/jobs/job.h"

#include "server/base/units.h"

static stored *stored_source(const job_step *step, const void *data) {
    for (size_t i = 0; i < step->source_count; i++) {
        stored *entry = step->sources[i].entry;
        if (entry && entry->tensor.data == data)
            return entry;
    }
    return NULL;
}

/* A weight that is read only once, as in training, is better packed in the arena. So is one whose
 * form another step or job is still filling. */
static void keep_form(job *work, size_t index) {
    job_step *step = &work->steps[index];
    derived_form wanted;
    stored *entry;
    if (!pipeline_form(work->line, index, &wanted) || !(entry = stored_source(step, wanted.source)))
        return;
    form *kept = form_find(work->scope->store, entry, wanted.key);
    if (!kept && entry->read_before) {
        kept = form_new(work->scope->store, entry, &wanted);
        step->fills_form = kept;
    }
    if (!kept || !(kept->filled || step->fills_form))
        return;
    step->form = block_retain(kept);
    work->keeps_forms = true;
    pipeline_keep_form(work->line, index, kept->data, kept->filled);
}

static bool has_own_result(const job *work) {
    return work->delivery == DELIVER_INLINE &&
           work->steps[work->step_count - 1].store_name.length == 0;
}

/* The size of each of a stream's buffers. One that is no longer than a chunk needs only one. */
static size_t chunk_bytes(const job *work, size_t buffer) {
    size_t total = td_tensor_bytes(&work->result);
    if (total <= work->scope->chunk_bytes)
        return buffer == 0 ? total : 0;
    return MAX(work->scope->chunk_bytes, pipeline_span(work->line, 0, 0).bytes);
}

job_needs job_arrange(job *work, bool keep_forms) {
    job_needs needs = {.cost = block_capacity(work)};
    for (size_t i = 0; i < work->step_count; i++) {
        if (keep_forms)
            keep_form(work, i);
        if (work->steps[i].store_name.length > 0) {
            work->stores = true;
            pipeline_keep(work->line, i);
            needs.cost += stored_cost(work->steps[i].store_name, pipeline_result(work->line, i));
        }
    }
    needs.arena_bytes = pipeline_arrange(work->line);
    task_init(&work->entry.task, work->line, work->lanes, work->scope->threads);
    if (work->delivery == DELIVER_INLINE)
        needs.output_bytes = td_tensor_bytes(&work->result);
    needs.cost += budget_cost(needs.arena_bytes);
    needs.cost += has_own_result(work) ? budget_cost(needs.output_bytes) : 0;
    for (size_t i = 0; work->delivery == DELIVER_STREAM && i < STREAM_BUFFERS; i++) {
        needs.output_bytes += chunk_bytes(work, i);
        needs.cost += budget_cost(chunk_bytes(work, i));
    }
    return needs;
}

static bool reserve_targets(job *work) {
    for (size_t i = 0; i < work->step_count; i++) {
        td_text name = work->steps[i].store_name;
        if (name.length == 0)
            continue;
        work->targets[i] = stored_new(work->scope->store, name, pipeline_result(work->line, i));
        if (!work->targets[i])
            return false;
        pipeline_place(work->line, i, work->targets[i]->tensor.data);
    }
    return true;
}

static bool reserve_result(job *work, budget *memory) {
    stored *target = work->targets[work->step_count - 1];
    if (target) {
        work->result_block = block_retain(target);
        work->result.data = target->tensor.data;
        return true;
    }
    if (work->delivery == DELIVER_INLINE)
        work->result.data = work->result_block =
            budget_take(memory, td_tensor_bytes(&work->result));
    pipeline_place(work->line, work->step_count - 1, work->result.data);
    return work->result.data;
}

static bool reserve_chunks(job *work, budget *memory) {
    for (size_t i = 0; i < STREAM_BUFFERS; i++) {
        if (!(work->chunks[i] = budget_take(memory, chunk_bytes(work, i))))
            return false;
    }
    return true;
}

bool job_reserve(job *work, const job_needs *needs) {
    budget *memory = work->scope->store->memory;
    bool streams = work->delivery == DELIVER_STREAM;
    if (!budget_make_room(memory, needs->cost - block_capacity(work)) ||
        !(work->arena = budget_take(memory, needs->arena_bytes)) || !reserve_targets(work) ||
        !(streams ? reserve_chunks(work, memory) : reserve_result(work, memory)))
        return false;
    pipeline_start(work->line, work->arena);
    return !job_has_more_spans(work) || job_next_span(work, &work->chunks[0]);
}

bool job_has_more_spans(const job *work) {
    const result_span *span = &work->entry.task.span;
    return work->delivery == DELIVER_STREAM &&
           span->offset + span->bytes < td_tensor_bytes(&work->result);
}

bool job_next_span(job *work, void **chunk) {
    task *running = &work->entry.task;
    result_span next = pipeline_span(work->line, running->span.last, work->scope->chunk_bytes);
    void *grown = block_grow(*chunk, 0, next.bytes);
    if (!grown)
        return false;
    if (running->span_data)
        running->phase = pipeline_phase_count(work->line) - 1;
    running->span = next;
    running->span_data = *chunk = grown;
    return true;
}

bool job_commit(job *work, td_error *error) {
    const task *ended = &work->entry.task;
    if (ended->failed) {
        *error = ended->error;
        if (work->numbers_steps)
            td_error_prefix(error, "step %zu: ", pipeline_phase(work->line, ended->phase).step);
        return false;
    }
    for (job_step *step = work->steps; step < work->steps + work->step_count; step++) {
        if (step->form)
            step->form->filled = true;
        for (size_t i = 0; i < step->source_count; i++) {
            if (step->sources[i].entry)
                step->sources[i].entry->read_before = true;
        }
    }
    return !work->stores || store_publish(work->scope->store, work->scope->own_names, work->targets,
                                          work->step_count, error);
}

static void release_step(job_step *step) {
    if (step->form && !step->form->filled)
        form_discard(step->form);
    block_release(step->form);
    for (size_t i = 0; i < step->source_count; i++)
        stored_release(step->sources[i].entry);
}

void job_free(job *work) {
    if (!work)
        return;
    for (size_t i = 0; i < work->step_count; i++) {
        release_step(&work->steps[i]);
        stored_release(work->targets[i]);
    }
    for (size_t i = 0; i < STREAM_BUFFERS; i++)
        block_release(work->chunks[i]);
    block_release(work->result_block);
    block_release(work->arena);
    block_release(work);
}
