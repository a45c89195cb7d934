#include "server/jobs/buffers.h"

#include "server/base/units.h"
#include "server/memory/pages.h"

#include <string.h>

/* Inline results up to this size share the block of the job's tables. */
#define SMALL_RESULT_BYTES (4 * KIB)

#define NO_PHASE SIZE_MAX

static struct budget *budget_of(const struct job *job) {
    return job->context->store->budget;
}

static bool has_inline_results(const struct job *job) {
    return job->options->delivery == DELIVER_INLINE && job->key.program->gives != GIVES_STORED;
}

/* The size of each of a stream's buffers. One that is no longer than a chunk needs only one. */
static size_t chunk_bytes(const struct job *job, size_t buffer) {
    if (job->result_bytes <= job->context->chunk_bytes)
        return buffer == 0 ? job->result_bytes : 0;
    return MAX(job->context->chunk_bytes, plan_span(job_plan(job), 0, 0).bytes);
}

size_t job_output_bytes(const struct job *job) {
    enum { PROFILE_ENTRY_BYTES = 208, PHASE_BYTES = 20 };
    const call_options *options = job->options;
    const struct plan *plan = job_plan(job);
    size_t bytes = options->profile
                       ? plan->step_count * PROFILE_ENTRY_BYTES + plan->phase_count * PHASE_BYTES
                       : 0;
    if (options->delivery == DELIVER_STREAM)
        return bytes + chunk_bytes(job, 0) + chunk_bytes(job, 1);
    return bytes + (options->delivery == DELIVER_INLINE ? job->result_bytes : 0);
}

/* Offsets in the block of tables, which starts with the work ranges. */
typedef struct {
    size_t outputs, stores, packings, cached, phase_ends, results, end;
} table_layout;

static table_layout lay_out_tables(const struct job *job) {
    const struct plan *plan = job_plan(job);
    size_t timed_phases = job->options->profile ? plan->phase_count : 0;
    bool holds_results = has_inline_results(job) && job->result_bytes <= SMALL_RESULT_BYTES;
    table_layout at = {.outputs = (size_t)job->context->threads * sizeof(struct work_range)};
    at.stores = at.outputs + plan->output_count * sizeof(void *);
    at.packings = at.stores + job->key.program->stores.count * sizeof(struct stored_tensor *);
    at.cached = at.packings + plan->packing_count * sizeof(packing_buffer);
    at.phase_ends = at.cached + plan->packing_count * sizeof(struct cached_packing);
    at.results = align_up(at.phase_ends + timed_phases * sizeof(uint64_t), BLOCK_ALIGNMENT);
    at.end = at.results + (holds_results ? job->result_bytes : 0);
    return at;
}

/* A plan with a model is in the budget already. */
static size_t plan_cost(const struct job *job) {
    return job->key.program->model_count > 0 ? 0 : job->cached->bytes;
}

/* A model's arena fills its huge pages. The next shape then finds the block in the budget's cache,
 * and meets no page fault. */
static size_t arena_bytes(const struct job *job) {
    size_t bytes = job_plan(job)->arena_bytes;
    if (job->key.program->model_count == 0 || bytes < HUGE_PAGE_BYTES / 16)
        return bytes;
    return align_up(bytes + BLOCK_ALIGNMENT, HUGE_PAGE_BYTES) - BLOCK_ALIGNMENT;
}

/* A model's shapes tend to change from call to call. */
static void *take_buffer(const struct job *job, size_t bytes) {
    return (job->key.program->model_count > 0 ? budget_take_roomy : budget_take)(budget_of(job),
                                                                                 bytes);
}

static size_t cost_unless_empty(size_t bytes) {
    return bytes > 0 ? budget_cost(bytes) : 0;
}

size_t job_cost(const struct job *job) {
    const struct plan *plan = job_plan(job);
    size_t cost = block_capacity(job) + plan_cost(job) + budget_cost(lay_out_tables(job).end) +
                  cost_unless_empty(arena_bytes(job));
    size_t packing_bytes = 0;
    for (size_t i = 0; i < plan->packing_count; i++)
        packing_bytes = MAX(packing_bytes, plan->packings[i].bytes);
    const td_tensor *output = plan->outputs;
    for (const struct named_result *store = job->key.program->stores.first; store;
         store = store->next)
        cost += stored_cost(store->name, output++);
    if (has_inline_results(job) && job->result_bytes > SMALL_RESULT_BYTES)
        cost += budget_cost(job->result_bytes);
    for (size_t i = 0; job->options->delivery == DELIVER_BLOCKS && i < plan->output_count; i++)
        cost += cost_unless_empty(td_tensor_bytes(&plan->outputs[i]));
    for (size_t i = 0; plan->streamed && i < STREAM_BUFFERS; i++)
        cost += budget_cost(chunk_bytes(job, i));
    return cost + cost_unless_empty(packing_bytes);
}

static bool reserve_tables(struct job *job) {
    struct job_buffers *buffers = &job->buffers;
    table_layout at = lay_out_tables(job);
    char *tables = buffers->tables = budget_take(budget_of(job), at.end);
    if (!tables)
        return false;
    memset(tables + at.outputs, 0, at.results - at.outputs);
    buffers->outputs = (void **)(tables + at.outputs);
    buffers->stores = (struct stored_tensor **)(tables + at.stores);
    buffers->packings = (packing_buffer *)(tables + at.packings);
    buffers->cached_packings = (struct cached_packing *)(tables + at.cached);
    buffers->results = tables + at.results;
    job->task.ranges = buffers->tables;
    job->task.range_count = job->context->threads;
    job->task.phase_end_ns = job->options->profile ? (uint64_t *)(tables + at.phase_ends) : NULL;
    return true;
}

static bool reserve_stores(struct job *job) {
    size_t i = 0;
    for (const struct named_result *store = job->key.program->stores.first; store;
         store = store->next, i++) {
        struct stored_tensor *stored =
            stored_new(job->context->store, store->name, &job_plan(job)->outputs[i]);
        if (!(job->buffers.stores[i] = stored))
            return false;
        job->buffers.outputs[i] = stored->tensor.data;
    }
    return true;
}

static bool reserve_blocks(struct job *job) {
    const struct plan *plan = job_plan(job);
    for (size_t i = 0; i < plan->output_count; i++) {
        size_t bytes = td_tensor_bytes(&plan->outputs[i]);
        if (bytes > 0 && !(job->buffers.outputs[i] = budget_take(budget_of(job), bytes)))
            return false;
    }
    return true;
}

static bool place_results(struct job *job) {
    struct job_buffers *buffers = &job->buffers;
    const struct plan *plan = job_plan(job);
    if (job->options->delivery == DELIVER_BLOCKS)
        return reserve_blocks(job);
    if (job->options->delivery == DELIVER_OUT)
        buffers->results = job->out.region->data + job->out.offset;
    else if (!has_inline_results(job))
        return true;
    else if (job->result_bytes > SMALL_RESULT_BYTES)
        buffers->results = buffers->result_block = take_buffer(job, job->result_bytes);
    if (!buffers->results)
        return false;
    for (size_t i = job->key.program->stores.count, offset = 0; i < plan->output_count; i++) {
        buffers->outputs[i] = buffers->results + offset;
        offset = align_up(offset + td_tensor_bytes(&plan->outputs[i]), BLOCK_ALIGNMENT);
    }
    return true;
}

bool job_reserve_results(struct job *job) {
    if (reserve_tables(job) && reserve_stores(job) && place_results(job))
        return true;
    job_unreserve(job);
    return false;
}

/* A weight that is read only once, as in training, is better packed in the job's own buffer. So is
 * one whose packing another step or job is still filling. */
static struct cached_packing find_cached_packing(struct job *job, const plan_packing *wanted) {
    struct store *store = job->context->store;
    struct stored_tensor *stored = job->sources[wanted->input].stored;
    struct packing *packing = stored ? packing_find(store, stored, wanted->key) : NULL;
    bool fills = !packing && stored && stored->read_before;
    if (fills)
        packing = packing_new(store, stored, wanted->key, wanted->bytes);
    if (!packing || !(packing->filled || fills))
        return (struct cached_packing){0};
    return (struct cached_packing){block_retain(packing), fills};
}

static bool reserve_packings(struct job *job, bool caches) {
    struct job_buffers *buffers = &job->buffers;
    const struct plan *plan = job_plan(job);
    size_t shared_bytes = 0;
    for (size_t i = 0; i < plan->packing_count; i++) {
        if (caches)
            buffers->cached_packings[i] = find_cached_packing(job, &plan->packings[i]);
        if (!buffers->cached_packings[i].packing)
            shared_bytes = MAX(shared_bytes, plan->packings[i].bytes);
    }
    if (shared_bytes > 0 && !(buffers->shared_packing = budget_take(budget_of(job), shared_bytes)))
        return false;
    for (size_t i = 0; i < plan->packing_count; i++) {
        const struct packing *packing = buffers->cached_packings[i].packing;
        buffers->packings[i] = packing ? (packing_buffer){packing->data, packing->filled}
                                       : (packing_buffer){buffers->shared_packing, false};
    }
    return true;
}

static bool reserve_chunks(struct job *job) {
    for (size_t i = 0; i < STREAM_BUFFERS; i++) {
        if (!(job->buffers.chunks[i] = budget_take(budget_of(job), chunk_bytes(job, i))))
            return false;
    }
    return !job_has_more_spans(job) || job_next_span(job, &job->buffers.chunks[0]);
}

static bool reserve_all(struct job *job, bool caches) {
    struct job_buffers *buffers = &job->buffers;
    const struct plan *plan = job_plan(job);
    if (!job_reserve_results(job))
        return false;
    if (reserve_packings(job, caches) &&
        (plan->arena_bytes == 0 || (buffers->arena = take_buffer(job, arena_bytes(job)))) &&
        (!plan->streamed || reserve_chunks(job)))
        return true;
    job_unreserve(job);
    return false;
}

bool job_reserve(struct job *job) {
    /* Room is made for all of it at once, so that no model is evicted for a job that then fails. */
    if (!budget_make_room(budget_of(job), job_cost(job) - block_capacity(job) - plan_cost(job)))
        return false;
    /* Cached packings only save time, and must not be why a job does not fit. */
    if (!reserve_all(job, true) && (job_plan(job)->packing_count == 0 || !reserve_all(job, false)))
        return false;
    job->task.execution = (struct execution){job_plan(job), job->inputs, job->buffers.outputs,
                                             job->buffers.arena, job->buffers.packings};
    task_start_at(&job->task, 0);
    return true;
}

bool job_pay_for_plan(struct job *job) {
    if (budget_charge(budget_of(job), plan_cost(job)))
        job->buffers.charged = plan_cost(job);
    return job->buffers.charged == plan_cost(job);
}

void job_fail_for_memory(struct job *job) {
    const struct budget *budget = budget_of(job);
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
        if (job->buffers.cached_packings[i].packing)
            job->buffers.cached_packings[i].packing->filled = true;
    }
    for (size_t i = 0; i < program->operand_count; i++) {
        if (job->sources[i].stored)
            job->sources[i].stored->read_before = true;
    }
    store_publish(job->context->store, job->context->own_names, job->buffers.stores,
                  program->stores.count);
    return true;
}

void *job_result_block(const struct job *job, size_t index) {
    if (job->key.program->gives == GIVES_STORED)
        return job->buffers.stores[index];
    return job->buffers.result_block ? job->buffers.result_block : job->buffers.tables;
}

bool job_has_more_spans(const struct job *job) {
    const output_span *span = &job->task.span;
    return job_plan(job)->streamed && span->offset + span->bytes < job->result_bytes;
}

bool job_next_span(struct job *job, void **chunk) {
    struct task *task = &job->task;
    const struct plan *plan = job_plan(job);
    output_span next = plan_span(plan, task->span.last, job->context->chunk_bytes);
    void *grown = block_grow(*chunk, 0, next.bytes);
    if (!grown)
        return false;
    if (task->span_data)
        task_start_at(task, plan->phase_count - 1);
    task->span = next;
    task->span_data = *chunk = grown;
    return true;
}
