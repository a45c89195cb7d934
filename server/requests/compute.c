#include "server/requests/compute.h"

#include "server/base/units.h"
#include "server/requests/results.h"

/* A job that is estimated at less is not worth keeping, queueing and collecting. */
#define BRIEF_NS 8e3

static bool fits_inline(const struct request *request, size_t bytes, const char *advice,
                        td_error *error) {
    /* The second bound is that of MessagePack's bin. */
    size_t limit = MIN(request->session->service->settings->max_message, UINT32_MAX);
    return bytes <= limit ||
           td_fail(error, TD_TOO_LARGE,
                   "a result of %zu bytes is over the limit of %zu for an inline one; use %s",
                   bytes, limit, advice);
}

bool compute_fits_inline(const struct request *request, size_t bytes, td_error *error) {
    return fits_inline(request, bytes, "stream", error);
}

static bool fits_limits(const struct request *request, td_error *error) {
    const struct job *job = request->job;
    bool is_inline = job->options->delivery == DELIVER_INLINE;
    bool gives_map = program_gives_map(job->key.program);
    if (is_inline && !fits_inline(request, job->result_bytes, gives_map ? "out" : "stream", error))
        return false;
    size_t cost = job_cost(job) + block_capacity(request->message.block);
    size_t limit = request->session->service->budget.limit;
    if (job->key.program->model_count > 0)
        cost += job->key.models[0]->heap.bytes;
    return cost <= limit ||
           td_fail(error, TD_TOO_LARGE,
                   "the request needs %zu bytes of memory, over the limit of %zu%s", cost, limit,
                   !is_inline  ? ""
                   : gives_map ? "; with out, the results need none"
                               : "; with stream or out, the result needs none");
}

static void count_times(const struct request *request, uint64_t now_ns) {
    uint64_t started_ns = request->job->started_ns;
    if (started_ns == 0)
        return;
    uint64_t queue_ns = started_ns - request->arrived_ns, compute_ns = now_ns - started_ns;
    timings_add(&request->session->service->counters.timings, queue_ns, compute_ns);
    if (request->model_counters)
        timings_add(&request->model_counters->timings, queue_ns, compute_ns);
}

static outcome conclude(struct request *request, td_error *error) {
    struct session *session = request->session;
    count_times(request, session->service->now_ns = uv_hrtime());
    if (!job_commit(request->job, error))
        return REFUSED;
    if (request->job->options->profile)
        send_profile(&session->output, request->id, request->job);
    send_results(&session->output, request->id, request->job);
    return ANSWERED;
}

static bool reserve(struct job *job, bool is_brief, td_error *error) {
    if (job_reserve(job) && (is_brief || job_pay_for_plan(job)))
        return true;
    job_unreserve(job);
    job_fail_for_memory(job);
    *error = job->task.error;
    return false;
}

static outcome run_here(struct request *request, td_error *error) {
    struct job *job = request->job;
    struct session *session = request->session;
    job_read_message(job, &request->message);
    job->started_ns = request->is_kept || job->options->profile ? uv_hrtime() : request->arrived_ns;
    send_begin(&session->output, request->id, job);
    scheduler_run_here(&session->service->scheduler, job);
    send_chunk(&session->output, request->id, job);
    return conclude(request, error);
}

/* A small result is copied into the output, so its buffer is free again at once. */
bool compute_may_repeat(const struct job *job) {
    const struct program *program = job->key.program;
    return !job->options->dry_run && program->stores.count == 0 && program->model_count == 0 &&
           job_plan(job)->packing_count == 0 && job->result_bytes <= OUTPUT_COPIED_BYTES;
}

bool compute_repeat(struct request *request) {
    td_error error;
    if (run_here(request, &error) == ANSWERED)
        return true;
    request_refuse(request, &error);
    return false;
}

static bool is_brief(const struct job *job) {
    return plan_duration_ns(job_plan(job)) < BRIEF_NS &&
           (!job_plan(job)->streamed || job->result_bytes <= job->context->chunk_bytes);
}

/* A request that has waited for a plan holds it, even if it has failed or left the cache. */
static struct cached_plan *find_plan(struct request *request, td_error *error) {
    struct cached_plan *awaited = request->awaited;
    if (awaited && cached_plan_fits(awaited, &request->job->key))
        return cached_plan_retain(awaited);
    return plan_cache_get(&request->session->service->plans, &request->job->key, error);
}

static outcome await_plan(struct request *request, struct cached_plan *cached) {
    cached_plan_release(request->awaited);
    request->awaited = cached;
    return request_await(request, &cached->ready);
}

static outcome prepare(struct request *request, td_error *error) {
    struct job *job = request->job;
    struct cached_plan *cached = find_plan(request, error);
    if (!cached)
        return REFUSED;
    if (cached->is_pending)
        return await_plan(request, cached);
    if (!cached->plan) {
        *error = cached->error;
        cached_plan_release(cached);
        return REFUSED;
    }
    if (!job_set_plan(job, cached, error))
        return REFUSED;
    if (job->options->dry_run) {
        send_results(&request->session->output, request->id, job);
        return ANSWERED;
    }
    if (!fits_limits(request, error))
        return REFUSED;
    request->output_bytes = job_output_bytes(job);
    request->needs_scheduler = !is_brief(job);
    if (!request_has_room(request))
        return WAITING;
    if (!request->needs_scheduler)
        return reserve(job, true, error) ? run_here(request, error) : REFUSED;
    return job_waits_for_slot(job) || reserve(job, false, error) ? PREPARED : REFUSED;
}

outcome compute_start(struct request *request, struct program *program, td_error *error) {
    struct session *session = request->session;
    struct loaded_model *const *models = request->awaited ? request->awaited->key.models : NULL;
    request->job = job_new(&session->context, program, &session->service->registry, models, error);
    if (!request->job)
        return REFUSED;
    if (program->model_count > 0 && !request->model_counters) {
        request->model_counters = request->job->key.models[0]->counters;
        request->model_counters->requests++;
    }
    outcome result = prepare(request, error);
    if (result == WAITING) {
        job_free(request->job);
        request->job = NULL;
    }
    return result;
}

outcome compute_start_new(struct request *request, struct program *program, td_error *error) {
    if (!program)
        return REFUSED;
    outcome result = compute_start(request, program, error);
    if (result != REFUSED && request->body_offset)
        recent_add(&request->session->service->recent, request_body(request), request->method,
                   program);
    program_release(program);
    return result;
}

static bool stop_job(struct request *request) {
    return scheduler_stop(&request->session->service->scheduler, request->job);
}

void compute_launch(struct request *request) {
    struct job *job = request->job;
    job->owner = request;
    job_read_message(job, &request->message);
    request_mark_running(request, stop_job, job->region_slots, job->key.program->stores.count > 0);
    send_begin(&request->session->output, request->id, job);
    scheduler_submit(&request->session->service->scheduler, job);
}

/* A buffer is free once the output has let go of it. */
static void **free_chunk(struct job *job) {
    for (size_t i = 0; i < STREAM_BUFFERS; i++) {
        if (!block_is_shared(job->buffers.chunks[i]))
            return &job->buffers.chunks[i];
    }
    return NULL;
}

bool compute_can_resume(const struct request *request) {
    return request->job && request->job->state == JOB_IDLE && free_chunk(request->job) &&
           request->session->output.unsent <= request->session->service->max_unsent;
}

void compute_resume(struct request *request) {
    if (job_next_span(request->job, free_chunk(request->job)))
        scheduler_submit(&request->session->service->scheduler, request->job);
    else
        request_cancel(request, TD_OVERLOADED, "no memory now for the stream's next chunk");
}

void compute_collect(struct request *request) {
    session_wake(request->session);
    if (request->ending != TD_OK) {
        request_end_early(request);
        return;
    }
    send_chunk(&request->session->output, request->id, request->job);
    if (!request->job->task.failed && job_has_more_spans(request->job))
        return;
    td_error error;
    if (conclude(request, &error) == REFUSED)
        request_refuse(request, &error);
    request_free(request);
}
