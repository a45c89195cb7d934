#include "server/requests/compute.h"

#include "server/base/units.h"
#include "server/jobs/sequence.h"

/* A job that is estimated at less runs on the loop thread: it is not worth queueing. */
#define SHORT_JOB_NS 8e3

/* For so long may the short jobs of a sequence follow one another on the loop thread. The next one
 * then goes to the scheduler, which gives other requests their turn. */
#define SHORT_JOBS_NS (100 * MICROSECOND)

struct computation {
    struct job *job;                       /* NULL while it waits */
    struct cached_plan *awaited;           /* held, and with it the models that it is planned for */
    struct model_counters *model_counters; /* of its first model, if it has one */
    struct sequence *sequence; /* of a dynamic request; `job` is then the one under way */
    uint64_t started_ns;       /* of the sequence's first job */
};

static struct service *service_of(const struct request *request) {
    return request->head.session->service;
}

static struct job *job_of(const struct request *request) {
    return ((const struct computation *)request->state)->job;
}

bool compute_fits_inline(const struct service *service, size_t bytes, const char *advice,
                         td_error *error) {
    size_t limit = MIN(service->settings->max_message, UINT32_MAX); /* a length has 32 bits */
    return bytes <= limit ||
           td_fail(error, TD_TOO_LARGE,
                   "a result of %zu bytes is over the limit of %zu for an inline one; use %s",
                   bytes, limit, advice);
}

/* What the job's model and plan hold. Beyond `room`, the packings of idle plans go first. */
static size_t model_cost(const struct request *request, size_t room) {
    const struct job *job = job_of(request);
    const struct heap *weights = &job->key.models[0]->heap;
    size_t plan_bytes = job->cached->bytes;
    while (weights->bytes + plan_bytes > room && plan_bytes < room &&
           plan_cache_reclaim(&service_of(request)->plans))
        continue;
    return weights->bytes + plan_bytes;
}

static bool fits_limits(const struct request *request, td_error *error) {
    const struct job *job = job_of(request);
    bool is_inline = job->options->delivery == DELIVER_INLINE;
    bool gives_map = program_gives_map(job->key.program);
    if (is_inline && !compute_fits_inline(service_of(request), job->result_bytes,
                                          gives_map ? "out" : "stream", error))
        return false;
    size_t cost = job_cost(job) + request_payload_cost(request) +
                  sequence_bytes(((const struct computation *)request->state)->sequence);
    size_t limit = service_of(request)->budget.limit;
    if (job->key.program->model_count > 0)
        cost += model_cost(request, limit - MIN(limit, cost));
    return cost <= limit ||
           td_fail(error, TD_TOO_LARGE,
                   "the request needs %zu bytes of memory, over the limit of %zu%s", cost, limit,
                   !is_inline  ? ""
                   : gives_map ? "; with out, the results need none"
                               : "; with stream or out, the result needs none");
}

static outcome conclude(struct request *request, td_error *error) {
    struct computation *computation = request->state;
    struct job *job = computation->job;
    uint64_t started_ns = computation->started_ns ? computation->started_ns : job->started_ns;
    if (started_ns > 0) {
        uint64_t queue_ns = started_ns - request->head.arrived_ns;
        uint64_t compute_ns = uv_hrtime() - started_ns;
        timings_add(&service_of(request)->counters.timings, queue_ns, compute_ns);
        if (computation->model_counters)
            timings_add(&computation->model_counters->timings, queue_ns, compute_ns);
    }
    if (!job_commit(job, error))
        return REFUSED;
    request->head.session->responder->results(&request->head, job);
    return ANSWERED;
}

static void begin(const struct request *request, struct job *job) {
    job_set_payloads(job, request->payloads);
    if (job_plan(job)->streamed)
        request->head.session->responder->begin_stream(&request->head, job);
}

static void send_chunk(const struct request *request, const struct job *job) {
    if (job->task.span.bytes > 0 && !job->task.failed)
        request->head.session->responder->chunk(&request->head, job);
}

static outcome run_here(struct request *request, struct job *job, td_error *error) {
    bool is_fresh = !request->is_detached && !job->options->profile;
    job->started_ns = is_fresh ? request->head.arrived_ns : uv_hrtime();
    begin(request, job);
    scheduler_run_here(&service_of(request)->scheduler, job);
    send_chunk(request, job);
    return conclude(request, error);
}

static bool mark_running(struct request *request, const struct job *job, td_error *error) {
    return request_run(request, job->region_mask, request->program->stores.count > 0, error);
}

static outcome launch(struct request *request, struct job *job, td_error *error) {
    if (!request->is_running && !mark_running(request, job, error))
        return REFUSED;
    job->owner = request;
    begin(request, job);
    scheduler_submit(&service_of(request)->scheduler, job);
    return RUNNING;
}

static bool reserve(struct job *job, bool is_short, td_error *error) {
    if (job_reserve(job) && (is_short || job_pay_for_plan(job)))
        return true;
    job_unreserve(job);
    job_fail_for_memory(job);
    *error = job->task.error;
    return false;
}

static bool is_short_job(const struct job *job) {
    return plan_duration_ns(job_plan(job)) < SHORT_JOB_NS &&
           (!job_plan(job)->streamed || job->result_bytes <= job->context->chunk_bytes);
}

/* A request that has waited for a plan holds it, even if it has failed or left the cache. */
static struct cached_plan *find_plan(struct request *request, td_error *error) {
    const struct computation *computation = request->state;
    const plan_key *key = &computation->job->key;
    if (computation->awaited && cached_plan_fits(computation->awaited, key))
        return cached_plan_retain(computation->awaited);
    return plan_cache_get(&service_of(request)->plans, key, error);
}

/* Gives RUNNING if the job has its plan. */
static outcome plan_job(struct request *request, struct job *job, td_error *error) {
    struct computation *computation = request->state;
    struct cached_plan *cached = find_plan(request, error);
    if (!cached)
        return REFUSED;
    if (cached->is_pending) {
        cached_plan_release(computation->awaited);
        computation->awaited = cached;
        request_await(request, &cached->ready);
        return WAITING;
    }
    if (!cached->plan) {
        *error = cached->error;
        cached_plan_release(cached);
        return REFUSED;
    }
    return job_set_plan(job, cached, error) ? RUNNING : REFUSED;
}

static outcome queue_job(struct request *request, struct job *job, td_error *error) {
    return job_waits_for_slot(job) || reserve(job, false, error) ? launch(request, job, error)
                                                                 : REFUSED;
}

/* For the job that gives the response, once it has its plan. */
static outcome start_job(struct request *request, struct job *job, td_error *error) {
    if (job->options->dry_run) {
        request->head.session->responder->results(&request->head, job);
        return ANSWERED;
    }
    if (!fits_limits(request, error))
        return REFUSED;
    request_set_output_bytes(request, job_output_bytes(job));
    request->needs_scheduler = !is_short_job(job);
    if (!request->is_running && !request_has_room(request))
        return WAITING;
    if (!request->needs_scheduler)
        return reserve(job, true, error) ? run_here(request, job, error) : REFUSED;
    return queue_job(request, job, error);
}

/* Hands a job's results to its sequence, and frees it. */
static bool end_earlier_job(struct computation *computation, td_error *error) {
    struct job *job = computation->job;
    computation->started_ns = computation->started_ns ? computation->started_ns : job->started_ns;
    if (!job->options->dry_run && !job_commit(job, error))
        return false;
    sequence_collect(computation->sequence, job);
    job_free(job);
    computation->job = NULL;
    return true;
}

/* Gives ANSWERED if the job has ended at once, and its sequence can go on. */
static outcome start_earlier_job(struct request *request, struct job *job, uint64_t until_ns,
                                 td_error *error) {
    if (!job->options->dry_run) {
        if (!fits_limits(request, error))
            return REFUSED;
        uint64_t now_ns = uv_hrtime();
        if (!is_short_job(job) || now_ns >= until_ns || !job_reserve(job))
            return queue_job(request, job, error);
        job->started_ns = now_ns;
        scheduler_run_here(&service_of(request)->scheduler, job);
    }
    return end_earlier_job(request->state, error) ? ANSWERED : REFUSED;
}

/* Starts a running request's jobs, until one has to wait for its plan or for the scheduler. */
static outcome follow_sequence(struct request *request, td_error *error) {
    struct computation *computation = request->state;
    for (uint64_t until_ns = uv_hrtime() + SHORT_JOBS_NS;;) {
        if (!computation->job && !sequence_next(computation->sequence, &computation->job, error))
            return REFUSED;
        struct job *job = computation->job;
        outcome result = plan_job(request, job, error);
        if (result == RUNNING && job_is_last(job))
            return start_job(request, job, error);
        if (result == RUNNING)
            result = start_earlier_job(request, job, until_ns, error);
        if (result == REFUSED)
            sequence_blame(computation->sequence, error);
        if (result != ANSWERED)
            return result == WAITING ? RUNNING : result;
    }
}

/* The size of its output is not known yet, so it waits only while the session has no room at all.
 */
static outcome start_sequence(struct request *request, struct job *job, td_error *error) {
    struct computation *computation = request->state;
    request->needs_scheduler = true;
    request_set_output_bytes(request, 1);
    if (!request_has_room(request))
        return WAITING;
    if (!(computation->sequence = sequence_new(job, error)))
        return REFUSED;
    computation->job = NULL;
    if (!mark_running(request, job, error))
        return REFUSED;
    sequence_set_payloads(computation->sequence, request->payloads);
    return follow_sequence(request, error);
}

static outcome start_static(struct request *request, struct job *job, td_error *error) {
    outcome result = plan_job(request, job, error);
    return result == RUNNING ? start_job(request, job, error) : result;
}

/* Each attempt has a new job, since stored tensors may have changed while the request waited. */
static outcome start_computation(struct request *request, td_error *error) {
    struct computation *computation = request->state;
    struct job *job = computation->job =
        job_new(&request->head.session->context, request->program, &service_of(request)->registry,
                computation->awaited ? computation->awaited->key.models : NULL, error);
    if (!job)
        return REFUSED;
    if (request->program->model_count > 0 && !computation->model_counters) {
        computation->model_counters = job->key.models[0]->counters;
        computation->model_counters->requests++;
    }
    outcome result = (job_is_dynamic(job) ? start_sequence : start_static)(request, job, error);
    if (result == WAITING) {
        job_free(job);
        computation->job = NULL;
    }
    return result;
}

static bool stop_computation(struct request *request) {
    return scheduler_stop(&service_of(request)->scheduler, job_of(request));
}

static void clear_computation(struct request *request) {
    struct computation *computation = request->state;
    if (computation->model_counters && request->failure != TD_OK)
        computation->model_counters->errors++;
    job_free(computation->job);
    sequence_free(computation->sequence);
    cached_plan_release(computation->awaited);
}

const struct request_type computation_type = {sizeof(struct computation), start_computation,
                                              stop_computation, clear_computation};

/* A buffer is free once the output has let go of it. */
static void **free_chunk(struct job *job) {
    for (size_t i = 0; i < STREAM_BUFFERS; i++) {
        if (!block_is_shared(job->buffers.chunks[i]))
            return &job->buffers.chunks[i];
    }
    return NULL;
}

bool compute_can_resume(const struct request *request) {
    if (request->type != &computation_type || job_of(request)->state != JOB_IDLE)
        return false;
    if (!job_of(request)->cached)
        return list_is_empty(&request->waiter.link);
    return free_chunk(job_of(request)) &&
           session_unsent_bytes(request->head.session) <= service_of(request)->max_unsent;
}

static void resume_sequence(struct request *request) {
    td_error error;
    outcome result = follow_sequence(request, &error);
    if (result != RUNNING)
        request_end(request, result == REFUSED ? &error : NULL);
}

void compute_resume(struct request *request) {
    struct job *job = job_of(request);
    if (!job->cached)
        resume_sequence(request);
    else if (job_next_span(job, free_chunk(job)))
        scheduler_submit(&service_of(request)->scheduler, job);
    else
        request_cancel(request, TD_OVERLOADED, "no memory now for the stream's next chunk");
}

void compute_collect(struct request *request) {
    struct job *job = job_of(request);
    td_error error;
    if (request->failure != TD_OK) {
        request_end(request, NULL);
        return;
    }
    if (!job_is_last(job)) {
        struct computation *computation = request->state;
        if (end_earlier_job(computation, &error)) {
            resume_sequence(request);
        } else {
            sequence_blame(computation->sequence, &error);
            request_end(request, &error);
        }
        return;
    }
    session_wake(request->head.session);
    send_chunk(request, job);
    if (job->task.failed || !job_has_more_spans(job))
        request_end(request, conclude(request, &error) == REFUSED ? &error : NULL);
}
