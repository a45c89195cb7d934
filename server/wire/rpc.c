#include "server/wire/rpc.h"

#include "server/base/units.h"
#include "server/wire/describe.h"

msgpack_packer *rpc_answer(const struct request_head *head) {
    return output_response(&rpc_of(head)->output, head->id);
}

/* Starts a notification about a request, whose params have `more` elements after its id. */
static msgpack_packer *notify(const struct request_head *head, const char *name, size_t more) {
    msgpack_packer *packer = output_notification(&rpc_of(head)->output, name);
    msgpack_pack_array(packer, 1 + more);
    msgpack_pack_uint32(packer, head->id);
    return packer;
}

static void send_begin(const struct request_head *head, const struct job *job) {
    td_write_tensor_head(notify(head, "begin", 1), &job_plan(job)->outputs[job_first_result(job)],
                         0);
}

static void send_chunk(const struct request_head *head, const struct job *job) {
    const struct task *task = &job->task;
    msgpack_pack_uint64(notify(head, "chunk", 2), task->span.offset);
    output_bytes(&rpc_of(head)->output, task->span_data, task->span_data, task->span.bytes);
}

static void write_step(msgpack_packer *packer, const step_summary *summary, size_t origin,
                       uint64_t start_ns, uint64_t time_ns) {
    td_write_tensor_head(packer, &summary->result, 8);
    write_text_entry(packer, "op", summary->op);
    write_text_entry(packer, "label", summary->label);
    write_count_entry(packer, "step", origin);
    write_count_entry(packer, "start_ns", start_ns);
    write_count_entry(packer, "time_ns", time_ns);
    write_count_entry(packer, "flops", (uint64_t)MIN(summary->flops, 0x1p63));
    write_count_entry(packer, "bytes", (uint64_t)MIN(summary->bytes, 0x1p63));
}

/* The step's last entry. */
static void write_phases(msgpack_packer *packer, const plan_phase_info *phases, size_t count) {
    td_write_string(packer, "phases");
    msgpack_pack_array(packer, count);
    for (size_t i = 0; i < count; i++) {
        msgpack_pack_array(packer, 2);
        msgpack_pack_int64(packer, phases[i].items);
        msgpack_pack_uint64(packer, (uint64_t)phases[i].item_ns + 1);
    }
}

/* A step lasts from the end of the phase before it to the end of its own last phase. One that had
 * no items has no time noted. */
static void write_steps(msgpack_packer *packer, const struct timed_plan *timed, uint64_t zero_ns) {
    const struct plan *plan = timed->cached->plan;
    uint64_t end_ns = timed->started_ns;
    for (size_t step = 0, next = 0, origin = 0; step < plan->step_count; step++) {
        uint64_t start_ns = end_ns;
        size_t first = next;
        for (; next < plan->phase_count && plan->phases[next].step == step; next++) {
            end_ns = MAX(end_ns, timed->phase_end_ns[next]);
            origin = plan->phases[next].origin;
        }
        write_step(packer, &plan->summaries[step], timed->first_step + origin, start_ns - zero_ns,
                   end_ns - start_ns);
        write_phases(packer, plan->phases + first, next - first);
    }
}

static void send_profile(const struct request_head *head, const struct job *job) {
    struct timed_plan own = job_times(job);
    size_t count = job_plan(job)->step_count;
    for (const struct timed_plan *timed = job->earlier; timed; timed = timed->next)
        count += timed->cached->plan->step_count;
    msgpack_packer *packer = notify(head, "profile", 1);
    msgpack_pack_array(packer, count);
    uint64_t zero_ns = (job->earlier ? job->earlier : &own)->started_ns;
    for (const struct timed_plan *timed = job->earlier; timed; timed = timed->next)
        write_steps(packer, timed, zero_ns);
    write_steps(packer, &own, zero_ns);
}

static void write_result(struct output *output, const struct job *job, size_t index) {
    const td_tensor *result = &job_plan(job)->outputs[index];
    const struct job_buffers *buffers = &job->buffers;
    delivery how = job->options->delivery;
    if (job->options->dry_run || how == DELIVER_STREAM || how == DELIVER_STORE) {
        td_write_tensor_head(&output->packer, result, 0);
    } else if (how == DELIVER_OUT) {
        const struct region *region = job->out.region;
        td_write_shared_tensor(&output->packer, result, region->number,
                               (uint64_t)((char *)buffers->outputs[index] - region->data));
    } else {
        output_tensor(output, job_result_block(job, index), result, buffers->outputs[index]);
    }
}

static void send_results(const struct request_head *head, const struct job *job) {
    if (job->options->profile && !job->options->dry_run)
        send_profile(head, job);
    struct output *output = &rpc_of(head)->output;
    msgpack_packer *packer = rpc_answer(head);
    size_t first = job_first_result(job), count = job_result_count(job);
    if (!program_gives_map(job->key.program)) {
        write_result(output, job, first);
        return;
    }
    msgpack_pack_map(packer, count);
    for (size_t i = 0; i < count; i++) {
        td_write_text(packer, result_name(&job->key, i));
        write_result(output, job, first + i);
    }
}

static void send_error(const struct request_head *head, const td_error *error) {
    output_refusal(&rpc_of(head)->output, head->id, error);
}

static void send_model(const struct request_head *head, const struct loaded_model *loaded,
                       bool dry_run) {
    describe_model(rpc_answer(head), loaded, dry_run);
}

static size_t unsent_bytes(const struct session *session) {
    return CONTAINER_OF(session, struct rpc_session, session)->output.unsent;
}

void rpc_init(struct rpc_session *rpc, struct service *service, bool authenticated) {
    static const struct responder responder = {unsent_bytes, send_error, send_results,
                                               send_begin,   send_chunk, send_model};
    *rpc = (struct rpc_session){.authenticated = authenticated};
    session_init(&rpc->session, service, &responder, &service->due);
    output_init(&rpc->output, &service->budget);
}

bool rpc_takes_messages(const struct rpc_session *rpc) {
    return !rpc->session.ended && session_has_room_to_answer(&rpc->session) &&
           rpc->waiting_descriptors < MAX_DESCRIPTORS;
}

void rpc_end(struct rpc_session *rpc, const td_error *fatal) {
    if (fatal)
        output_fatal(&rpc->output, fatal);
    rpc->output.sealed = true;
    session_end(&rpc->session);
    descriptors_clear(&rpc->descriptors);
}

void rpc_destroy(struct rpc_session *rpc) {
    rpc_end(rpc, NULL);
    output_clear(&rpc->output);
    session_destroy(&rpc->session);
}
