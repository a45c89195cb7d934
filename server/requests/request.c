#include "server/requests/request.h"

#include "server/base/units.h"

#include <search.h>
#include <string.h>
#include <unistd.h>

/* So much may wait on each connection when memory is full, so that a `drop` can. */
#define ALLOWANCE_BYTES (16 * KIB)

static int compare_ids(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}
_Static_assert(offsetof(request, id) == 0, "an id alone serves as a key");

msgpack_packer *request_answer(request *asked) {
    return output_response(&asked->session->output, asked->id);
}

void request_refuse(request *asked, const td_error *error) {
    tally *counts = &asked->session->service->tally;
    counts->errors++;
    counts->methods[asked->method].errors[error->code]++;
    log_event(LOG_DEBUG, "request %u: %s: %s", asked->id, td_code_name(error->code),
              error->message);
    output_refusal(&asked->session->output, asked->id, error);
}

static uint64_t slots_in_use(const session *client) {
    uint64_t slots = 0;
    LIST_EACH (link, &client->running)
        slots |= CONTAINER_OF(link, request, link)->job->region_slots;
    return slots;
}

bool request_has_room(const request *asked) {
    const session *client = asked->session;
    size_t pending = client->output.unsent + client->running_output_bytes;
    if ((asked->needs_team && client->running_count == MAX_RUNNING) ||
        (asked->region_slots & slots_in_use(client)))
        return false;
    return asked->output_bytes == 0 || pending == 0 ||
           pending + asked->output_bytes <= client->service->max_unsent;
}

request *request_find(const session *client, uint32_t id) {
    request **slot = tfind(&id, &client->in_flight, compare_ids);
    return slot ? *slot : NULL;
}

static void *allocate_for(const request *asked, size_t bytes) {
    budget *memory = &asked->session->service->memory;
    bool allowed = asked->job || (asked->session->waiting_bytes < ALLOWANCE_BYTES &&
                                  bytes <= SMALL_MESSAGE_BYTES);
    return allowed ? budget_overdraw(memory, bytes) : budget_take(memory, bytes);
}

static bool keep_message(request *kept, const message *incoming) {
    if (kept->job && !kept->job->reads_message)
        return true;
    if (incoming->block) {
        kept->message = *incoming;
        return block_retain(incoming->block);
    }
    char *copy = allocate_for(kept, incoming->length);
    if (copy)
        kept->message = (message){memcpy(copy, incoming->bytes, incoming->length), incoming->length,
                                  .block = copy};
    return copy;
}

static void on_deadline(uv_timer_t *timer) {
    request_cancel(timer->data, TD_DEADLINE_EXCEEDED, "the request took longer than timeout_ms");
}

/* The loop's clock is in whole milliseconds, and may be one behind. */
static void start_deadline(request *kept, uint64_t timeout_ms) {
    uv_loop_t *loop = kept->session->service->loop;
    uint64_t due_ms = kept->arrived_ns / MILLISECOND + timeout_ms + 1;
    uv_update_time(loop);
    uv_timer_init(loop, kept->deadline);
    kept->deadline->data = kept;
    uv_timer_start(kept->deadline, on_deadline, due_ms - MIN(due_ms, uv_now(loop)), 0);
}

static size_t held_bytes(const request *kept) {
    return block_capacity(kept) + block_capacity(kept->message.block);
}

static void stop_waiting(request *kept) {
    session *client = kept->session;
    client->waiting_count--;
    client->waiting_bytes -= held_bytes(kept);
    client->waiting_descriptors -= kept->descriptor >= 0;
}

static bool fill_kept(request *kept, const request *asked, bool has_deadline) {
    *kept = *asked;
    kept->message = (message){0};
    if (keep_message(kept, &asked->message) &&
        (!has_deadline || (kept->deadline = allocate_for(asked, sizeof *kept->deadline))) &&
        tsearch(kept, &asked->session->in_flight, compare_ids))
        return true;
    block_release(kept->deadline);
    block_release(kept->message.block);
    return false;
}

request *request_keep(const request *asked, uint64_t timeout_ms, td_error *error) {
    session *client = asked->session;
    request *kept = allocate_for(asked, sizeof *kept);
    if (!kept || !fill_kept(kept, asked, timeout_ms > 0)) {
        block_release(kept);
        td_error_set(error, TD_OVERLOADED, "no memory now to hold the request until its turn");
        return NULL;
    }
    if (timeout_ms > 0)
        start_deadline(kept, timeout_ms);
    list_init(&kept->link);
    list_append(&client->waiting, &kept->link);
    client->waiting_count++;
    client->waiting_bytes += held_bytes(kept);
    client->waiting_descriptors += kept->descriptor >= 0;
    client->service->tally.in_flight++;
    return kept;
}

void request_mark_running(request *kept) {
    session *client = kept->session;
    stop_waiting(kept);
    list_append(&client->running, &kept->link);
    client->running_count++;
    client->running_output_bytes += kept->output_bytes;
    client->storing |= kept->job->stores;
    kept->is_running = true;
}

static void stop_running(request *kept) {
    session *client = kept->session;
    client->running_count--;
    client->running_output_bytes -= kept->output_bytes;
    client->storing &= !kept->job->stores;
}

void request_cancel(request *kept, td_code code, const char *reason) {
    if (kept->ending == TD_OK) {
        kept->ending = code;
        kept->ending_reason = reason;
    }
    if (kept->in_team) {
        task_stop(&kept->job->entry.task);
        return;
    }
    td_error error;
    td_error_set(&error, kept->ending, "%s", kept->ending_reason);
    request_refuse(kept, &error);
    request_free(kept);
}

void request_clear(request *asked) {
    job_free(asked->job);
    if (asked->descriptor >= 0)
        close(asked->descriptor);
}

static void release_timer(uv_handle_t *timer) {
    block_release(timer);
}

void request_free(request *kept) {
    session *client = kept->session;
    if (kept->is_running)
        stop_running(kept);
    else
        stop_waiting(kept);
    list_remove(&kept->link);
    tdelete(kept, &client->in_flight, compare_ids);
    client->service->tally.in_flight--;
    session_wake(client);
    if (kept->deadline)
        uv_close((uv_handle_t *)kept->deadline, release_timer);
    request_clear(kept);
    block_release(kept->message.block);
    block_release(kept);
}
