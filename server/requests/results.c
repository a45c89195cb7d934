#include "server/requests/results.h"

#include "server/base/units.h"

void send_begin(struct output *output, uint32_t id, const struct job *job) {
    if (!job_plan(job)->streamed)
        return;
    msgpack_packer *packer = output_notification(output, "begin");
    msgpack_pack_array(packer, 2);
    msgpack_pack_uint32(packer, id);
    td_write_tensor_head(packer, &job_plan(job)->outputs[job_first_result(job)], 0);
}

void send_chunk(struct output *output, uint32_t id, const struct job *job) {
    const struct task *task = &job->task;
    if (task->span.bytes == 0 || task->failed)
        return;
    msgpack_packer *packer = output_notification(output, "chunk");
    msgpack_pack_array(packer, 3);
    msgpack_pack_uint32(packer, id);
    msgpack_pack_uint64(packer, task->span.offset);
    output_bytes(output, task->span_data, task->span_data, task->span.bytes);
}

static void write_step(msgpack_packer *packer, const step_summary *summary, size_t origin,
                       uint64_t start_ns, uint64_t time_ns) {
    td_write_tensor_head(packer, &summary->result, 7);
    write_text_entry(packer, "op", summary->op);
    write_text_entry(packer, "label", summary->label);
    write_count_entry(packer, "step", origin);
    write_count_entry(packer, "start_ns", start_ns);
    write_count_entry(packer, "time_ns", time_ns);
    write_count_entry(packer, "flops", (uint64_t)MIN(summary->flops, 0x1p63));
    write_count_entry(packer, "bytes", (uint64_t)MIN(summary->bytes, 0x1p63));
}

/* A step lasts from the end of the phase before it to the end of its own last phase. One that had
 * no items has no time noted. */
void send_profile(struct output *output, uint32_t id, const struct job *job) {
    const struct plan *plan = job_plan(job);
    msgpack_packer *packer = output_notification(output, "profile");
    msgpack_pack_array(packer, 2);
    msgpack_pack_uint32(packer, id);
    msgpack_pack_array(packer, plan->step_count);
    uint64_t end_ns = job->started_ns;
    for (size_t step = 0, next = 0, origin = 0; step < plan->step_count; step++) {
        uint64_t start_ns = end_ns;
        for (; next < plan->phase_count && plan->phases[next].step == step; next++) {
            end_ns = MAX(end_ns, job->task.phase_end_ns[next]);
            origin = plan->phases[next].origin;
        }
        write_step(packer, &plan->summaries[step], origin, start_ns - job->started_ns,
                   end_ns - start_ns);
    }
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
        bool is_stored = job->key.program->gives == GIVES_STORED;
        output_tensor(output, is_stored ? buffers->stores[index] : buffers->result_block, result,
                      buffers->outputs[index]);
    }
}

void send_results(struct output *output, uint32_t id, const struct job *job) {
    msgpack_packer *packer = output_response(output, id);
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
