#include "server/requests/compute.h"

#include "server/base/units.h"

/* A job that is estimated at less is not worth keeping, queueing and collecting. */
#define BRIEF_NS 8e3

static const char *advice_for(delivery how) {
    return how == DELIVER_INLINE ? "; with stream or out, the result needs none" : "";
}

bool compute_fits_inline(const struct request *request, const td_tensor *result, td_error *error) {
    /* The second bound is that of MessagePack's bin. */
    size_t limit = MIN(request->session->service->settings->max_message, UINT32_MAX);
    return td_tensor_bytes(result) <= limit ||
           td_fail(error, TD_TOO_LARGE,
                   "a result of %zu bytes is over the limit of %zu for an inline one; use stream",
                   td_tensor_bytes(result), limit);
}

static void announce_stream(struct request *request) {
    if (request->job->delivery != DELIVER_STREAM)
        return;
    msgpack_packer *packer = output_notification(&request->session->output, "begin");
    msgpack_pack_array(packer, 2);
    msgpack_pack_uint32(packer, request->id);
    td_write_tensor_head(packer, &request->job->result, 0);
}

static void send_chunk(struct request *request) {
    const struct task *done = &request->job->entry.task;
    if (done->failed || done->span.bytes == 0)
        return;
    msgpack_packer *packer = output_notification(&request->session->output, "chunk");
    msgpack_pack_array(packer, 3);
    msgpack_pack_uint32(packer, request->id);
    msgpack_pack_uint64(packer, done->span.offset);
    output_bytes(&request->session->output, done->span_data, done->span_data, done->span.bytes);
}

static void start_clock(struct request *request, uint64_t now_ns) {
    request->started_ns = now_ns;
    histogram_add(&request->session->service->counters.queue,
                  request->started_ns - request->arrived_ns);
}

static outcome conclude(struct request *request, td_error *error) {
    struct job *job = request->job;
    histogram_add(&request->session->service->counters.compute, uv_hrtime() - request->started_ns);
    if (!job_commit(job, error))
        return REFUSED;
    if (job->delivery == DELIVER_INLINE)
        output_tensor(&request->session->output, request->id, job->result_block, &job->result);
    else if (job->delivery == DELIVER_OUT)
        td_write_shared_tensor(request_answer(request), &job->result, job->out.region->number,
                               job->out.offset);
    else
        td_write_tensor_head(request_answer(request), &job->result, 0);
    return ANSWERED;
}

static outcome run_here(struct request *request, uint64_t now_ns, td_error *error) {
    start_clock(request, now_ns);
    announce_stream(request);
    task_run_alone(&request->job->entry.task, pool_scratch(&request->session->service->pool));
    send_chunk(request);
    return conclude(request, error);
}

void compute_replay(struct request *request) {
    td_error error;
    if (run_here(request, request->arrived_ns, &error) == REFUSED)
        request_refuse(request, &error);
}

static bool is_brief(const struct job *job) {
    return job->entry.task.estimate_ns < BRIEF_NS &&
           (job->delivery != DELIVER_STREAM ||
            td_tensor_bytes(&job->result) <= job->scope->chunk_bytes);
}

static outcome reserve(struct request *request, bool keep_forms, td_error *error) {
    struct job *job = request->job;
    const struct budget *budget = &request->session->service->budget;
    job_needs needs = job_arrange(job, keep_forms);
    size_t cost = needs.cost + block_capacity(request->message.block);
    if (cost > budget->limit) {
        td_error_set(error, TD_TOO_LARGE,
                     "the request needs %zu bytes of memory, over the limit of %zu%s", cost,
                     budget->limit, advice_for(job->delivery));
        return REFUSED;
    }
    request->output_bytes = needs.output_bytes;
    request->needs_pool = !is_brief(job);
    /* A job cannot outlast the landing area; the request will be kept, with a copy, and retried. */
    bool lacks_message = request->needs_pool && job->reads_message && !request->message.block;
    if (lacks_message || !request_has_room(request))
        return WAITING;
    size_t room = budget->limit - MIN(budget->limit, budget->used);
    if (!job_reserve(job, &needs)) {
        td_error_set(error, TD_OVERLOADED,
                     "the request needs %zu bytes of memory, and %zu are free", needs.cost, room);
        return REFUSED;
    }
    return RESERVED;
}

static void drop_job(struct request *request) {
    job_free(request->job);
    request->job = NULL;
}

static outcome prepare(struct request *request, const struct call *call, job_builder *build,
                       td_error *error) {
    if (!(request->job = build(request, call, error)))
        return REFUSED;
    if (call->dry_run) {
        td_write_tensor_head(request_answer(request), &request->job->result, 0);
        return ANSWERED;
    }
    if (request->job->delivery == DELIVER_INLINE &&
        !compute_fits_inline(request, &request->job->result, error))
        return REFUSED;
    outcome result = reserve(request, true, error);
    if (result != REFUSED || !request->job->keeps_forms)
        return result;
    /* Forms only save time, and must not be why a job does not fit. */
    drop_job(request);
    return (request->job = build(request, call, error)) ? reserve(request, false, error) : REFUSED;
}

outcome compute_start(struct request *request, const struct call *call, job_builder *build,
                      td_error *error) {
    outcome result = prepare(request, call, build, error);
    if (result == RESERVED && !request->needs_pool) {
        struct service *service = request->session->service;
        result = run_here(request, uv_hrtime(), error);
        replays_offer(&service->replays, request->job, &request->message, request->method,
                      &service->zone);
    }
    if (result != RESERVED)
        drop_job(request);
    return result;
}

static void submit(struct request *request) {
    request->in_pool = true;
    pool_submit(&request->session->service->pool, &request->session->client_queue,
                &request->job->entry);
}

void compute_launch(struct request *request) {
    request->job->owner = request;
    request_mark_running(request);
    start_clock(request, uv_hrtime());
    announce_stream(request);
    submit(request);
}

/* A buffer is free once the output has let go of it. */
static void **free_chunk(struct job *job) {
    for (size_t i = 0; i < STREAM_BUFFERS; i++) {
        if (!block_is_shared(job->chunks[i]))
            return &job->chunks[i];
    }
    return NULL;
}

bool compute_can_resume(const struct request *request) {
    return !request->in_pool && free_chunk(request->job) &&
           request->session->output.unsent <= request->session->service->max_unsent;
}

void compute_resume(struct request *request) {
    if (job_next_span(request->job, free_chunk(request->job)))
        submit(request);
    else
        request_cancel(request, TD_OVERLOADED, "no memory now for the stream's next chunk");
}

void compute_collect(struct request *request) {
    request->in_pool = false;
    session_wake(request->session);
    if (request->ending != TD_OK) {
        request_cancel(request, request->ending, request->ending_reason);
        return;
    }
    send_chunk(request);
    if (!request->job->entry.task.failed && job_has_more_spans(request->job))
        return;
    td_error error;
    if (conclude(request, &error) == REFUSED)
        request_refuse(request, &error);
    request_free(request);
}
