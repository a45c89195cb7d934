#include "server/requests/compute.h"

#include "server/base/units.h"

/* A job that is estimated at less is not worth keeping, queueing and collecting. */
#define BRIEF_NS 8e3

static const char *advice_for(delivery how) {
    return how == DELIVER_INLINE ? "; with stream or out, the result needs none" : "";
}

bool compute_fits_inline(const request *asked, const td_tensor *result, td_error *error) {
    /* The second bound is that of MessagePack's bin. */
    size_t limit = MIN(asked->session->service->settings->max_message, UINT32_MAX);
    return td_tensor_bytes(result) <= limit ||
           td_fail(error, TD_TOO_LARGE,
                   "a result of %zu bytes is over the limit of %zu for an inline one; use stream",
                   td_tensor_bytes(result), limit);
}

static void announce_stream(request *asked) {
    if (asked->job->delivery != DELIVER_STREAM)
        return;
    msgpack_packer *packer = output_notification(&asked->session->output, "begin");
    msgpack_pack_array(packer, 2);
    msgpack_pack_uint32(packer, asked->id);
    td_write_tensor_head(packer, &asked->job->result, 0);
}

static void send_chunk(request *asked) {
    const task *done = &asked->job->entry.task;
    if (done->failed || done->span.bytes == 0)
        return;
    msgpack_packer *packer = output_notification(&asked->session->output, "chunk");
    msgpack_pack_array(packer, 3);
    msgpack_pack_uint32(packer, asked->id);
    msgpack_pack_uint64(packer, done->span.offset);
    output_bytes(&asked->session->output, done->span_data, done->span_data, done->span.bytes);
}

static void start_clock(request *asked, uint64_t now_ns) {
    asked->started_ns = now_ns;
    histogram_add(&asked->session->service->tally.queue, asked->started_ns - asked->arrived_ns);
}

static outcome conclude(request *asked, td_error *error) {
    job *work = asked->job;
    histogram_add(&asked->session->service->tally.compute, uv_hrtime() - asked->started_ns);
    if (!job_commit(work, error))
        return REFUSED;
    if (work->delivery == DELIVER_INLINE)
        output_tensor(&asked->session->output, asked->id, work->result_block, &work->result);
    else if (work->delivery == DELIVER_OUT)
        td_write_shared_tensor(request_answer(asked), &work->result, work->out.region->number,
                               work->out.offset);
    else
        td_write_tensor_head(request_answer(asked), &work->result, 0);
    return ANSWERED;
}

static outcome run_here(request *asked, uint64_t now_ns, td_error *error) {
    start_clock(asked, now_ns);
    announce_stream(asked);
    task_run_alone(&asked->job->entry.task, team_scratch(&asked->session->service->crew));
    send_chunk(asked);
    return conclude(asked, error);
}

void compute_replay(request *asked) {
    td_error error;
    if (run_here(asked, asked->arrived_ns, &error) == REFUSED)
        request_refuse(asked, &error);
}

static bool is_brief(const job *work) {
    return work->entry.task.estimate_ns < BRIEF_NS &&
           (work->delivery != DELIVER_STREAM ||
            td_tensor_bytes(&work->result) <= work->scope->chunk_bytes);
}

static outcome reserve(request *asked, bool keep_forms, td_error *error) {
    job *work = asked->job;
    const budget *memory = &asked->session->service->memory;
    job_needs needs = job_arrange(work, keep_forms);
    size_t cost = needs.cost + block_capacity(asked->message.block);
    if (cost > memory->limit) {
        td_error_set(error, TD_TOO_LARGE,
                     "the request needs %zu bytes of memory, over the limit of %zu%s", cost,
                     memory->limit, advice_for(work->delivery));
        return REFUSED;
    }
    asked->output_bytes = needs.output_bytes;
    asked->needs_team = !is_brief(work);
    /* A job cannot outlast the landing area; the request will be kept, with a copy, and retried. */
    bool lacks_message = asked->needs_team && work->reads_message && !asked->message.block;
    if (lacks_message || !request_has_room(asked))
        return WAITING;
    size_t room = memory->limit - MIN(memory->limit, memory->used);
    if (!job_reserve(work, &needs)) {
        td_error_set(error, TD_OVERLOADED,
                     "the request needs %zu bytes of memory, and %zu are free", needs.cost, room);
        return REFUSED;
    }
    return RESERVED;
}

static void drop_job(request *asked) {
    job_free(asked->job);
    asked->job = NULL;
}

static outcome prepare(request *asked, const call *decoded, job_builder *build, td_error *error) {
    if (!(asked->job = build(asked, decoded, error)))
        return REFUSED;
    if (decoded->dry_run) {
        td_write_tensor_head(request_answer(asked), &asked->job->result, 0);
        return ANSWERED;
    }
    if (asked->job->delivery == DELIVER_INLINE &&
        !compute_fits_inline(asked, &asked->job->result, error))
        return REFUSED;
    outcome result = reserve(asked, true, error);
    if (result != REFUSED || !asked->job->keeps_forms)
        return result;
    /* Forms only save time, and must not be why a job does not fit. */
    drop_job(asked);
    return (asked->job = build(asked, decoded, error)) ? reserve(asked, false, error) : REFUSED;
}

outcome compute_start(request *asked, const call *decoded, job_builder *build, td_error *error) {
    outcome result = prepare(asked, decoded, build, error);
    if (result == RESERVED && !asked->needs_team) {
        service *shared = asked->session->service;
        result = run_here(asked, uv_hrtime(), error);
        replays_offer(&shared->replays, asked->job, &asked->message, asked->method, &shared->zone);
    }
    if (result != RESERVED)
        drop_job(asked);
    return result;
}

static void submit(request *kept) {
    kept->in_team = true;
    team_submit(&kept->session->service->crew, &kept->session->party, &kept->job->entry);
}

void compute_launch(request *kept) {
    kept->job->owner = kept;
    request_mark_running(kept);
    start_clock(kept, uv_hrtime());
    announce_stream(kept);
    submit(kept);
}

/* A buffer is free once the output has let go of it. */
static void **free_chunk(job *work) {
    for (size_t i = 0; i < STREAM_BUFFERS; i++) {
        if (!block_is_shared(work->chunks[i]))
            return &work->chunks[i];
    }
    return NULL;
}

bool compute_can_resume(const request *kept) {
    return !kept->in_team && free_chunk(kept->job) &&
           kept->session->output.unsent <= kept->session->service->max_unsent;
}

void compute_resume(request *kept) {
    if (job_next_span(kept->job, free_chunk(kept->job)))
        submit(kept);
    else
        request_cancel(kept, TD_OVERLOADED, "no memory now for the stream's next chunk");
}

void compute_collect(request *kept) {
    kept->in_team = false;
    session_wake(kept->session);
    if (kept->ending != TD_OK) {
        request_cancel(kept, kept->ending, kept->ending_reason);
        return;
    }
    send_chunk(kept);
    if (!kept->job->entry.task.failed && job_has_more_spans(kept->job))
        return;
    td_error error;
    if (conclude(kept, &error) == REFUSED)
        request_refuse(kept, &error);
    request_free(kept);
}
