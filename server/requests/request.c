#include "server/requests/request.h"

#include "server/base/disposal.h"
#include "server/base/units.h"

#include <search.h>
#include <string.h>

/* So much may wait on each connection when memory is full, so that a `drop` can. */
#define ALLOWANCE_BYTES (16 * KIB)

static int compare_ids(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}
_Static_assert(offsetof(struct request, id) == 0, "an id alone serves as a key");

msgpack_packer *request_answer(struct request *request) {
    return output_response(&request->session->output, request->id);
}

outcome request_answer_nil(struct request *request) {
    msgpack_pack_nil(request_answer(request));
    return ANSWERED;
}

void request_refuse(struct request *request, const td_error *error) {
    struct counters *counters = &request->session->service->counters;
    counters->errors++;
    counters->methods[request->method].errors[error->code]++;
    if (request->model_counters)
        request->model_counters->errors++;
    log_event(LOG_DEBUG, "request %u: %s: %s", request->id, td_code_name(error->code),
              error->message);
    output_refusal(&request->session->output, request->id, error);
}

static uint64_t slots_in_use(const struct session *session) {
    uint64_t slots = 0;
    LIST_EACH (link, &session->running)
        slots |= CONTAINER_OF(link, struct request, link)->region_slots;
    return slots;
}

bool request_has_room(const struct request *request) {
    const struct session *session = request->session;
    size_t pending = session->output.unsent + session->running_output_bytes;
    if ((request->needs_scheduler && session->running_count >= MAX_RUNNING) ||
        (request->region_slots && (request->region_slots & slots_in_use(session))))
        return false;
    return request->output_bytes == 0 || pending == 0 ||
           pending + request->output_bytes <= session->service->max_unsent;
}

struct request *request_find(const struct session *session, uint32_t id) {
    struct request **slot = tfind(&id, &session->in_flight, compare_ids);
    return slot ? *slot : NULL;
}

static void *allocate_for(const struct request *request, size_t bytes) {
    struct budget *budget = &request->session->service->budget;
    bool allowed = bytes <= SMALL_MESSAGE_BYTES &&
                   (request->job || request->session->waiting_bytes < ALLOWANCE_BYTES);
    return allowed ? budget_overdraw(budget, bytes) : budget_take(budget, bytes);
}

static bool keep_message(struct request *kept, const struct message *message) {
    if (kept->job && !kept->job->key.program->reads_message)
        return true;
    if (message->block) {
        kept->message = *message;
        return block_retain(message->block);
    }
    char *copy = allocate_for(kept, message->length);
    if (copy)
        kept->message = (struct message){memcpy(copy, message->bytes, message->length),
                                         message->length, .block = copy};
    return copy;
}

static void on_deadline(uv_timer_t *timer) {
    request_cancel(timer->data, TD_DEADLINE_EXCEEDED, "the request took longer than timeout_ms");
}

/* The loop's clock is in whole milliseconds, and may be one behind. */
static void start_deadline(struct request *kept, uint64_t timeout_ms) {
    uv_loop_t *loop = kept->session->service->loop;
    uint64_t due_ms = kept->arrived_ns / MILLISECOND + timeout_ms + 1;
    uv_update_time(loop);
    uv_timer_init(loop, kept->deadline);
    kept->deadline->data = kept;
    uv_timer_start(kept->deadline, on_deadline, due_ms - MIN(due_ms, uv_now(loop)), 0);
}

static size_t held_bytes(const struct request *kept) {
    return block_capacity(kept) + block_capacity(kept->message.block);
}

static void stop_waiting(struct request *kept) {
    struct session *session = kept->session;
    session->waiting_count--;
    session->waiting_bytes -= held_bytes(kept);
    session->waiting_descriptors -= kept->descriptor >= 0;
}

static void on_event(struct waiter *waiter) {
    session_wake(CONTAINER_OF(waiter, struct request, waiter)->session);
}

outcome request_await(struct request *request, struct event *event) {
    if (request->is_kept)
        event_await(event, &request->waiter);
    return WAITING;
}

static bool fill_kept(struct request *kept, const struct request *request, bool has_deadline) {
    *kept = *request;
    kept->message = (struct message){0};
    if (keep_message(kept, &request->message) &&
        (!has_deadline || (kept->deadline = allocate_for(request, sizeof *kept->deadline))) &&
        tsearch(kept, &request->session->in_flight, compare_ids))
        return true;
    block_release(kept->deadline);
    block_release(kept->message.block);
    return false;
}

struct request *request_keep(const struct request *request, uint64_t timeout_ms, td_error *error) {
    struct session *session = request->session;
    struct request *kept = allocate_for(request, sizeof *kept);
    if (!kept || !fill_kept(kept, request, timeout_ms > 0)) {
        block_release(kept);
        td_error_set(error, TD_OVERLOADED, "no memory now to hold the request until its turn");
        return NULL;
    }
    if (timeout_ms > 0)
        start_deadline(kept, timeout_ms);
    kept->is_kept = true;
    kept->waiter.wake = on_event;
    list_init(&kept->waiter.link);
    list_init(&kept->link);
    list_append(&session->waiting, &kept->link);
    session->waiting_count++;
    session->waiting_bytes += held_bytes(kept);
    session->waiting_descriptors += kept->descriptor >= 0;
    session->service->counters.in_flight++;
    return kept;
}

void request_mark_running(struct request *kept, request_stopper *stop, uint64_t region_slots,
                          bool holds_back) {
    struct session *session = kept->session;
    stop_waiting(kept);
    list_append(&session->running, &kept->link);
    session->running_count++;
    session->running_output_bytes += kept->output_bytes;
    session->held_back |= holds_back;
    kept->stop = stop;
    kept->region_slots = region_slots;
    kept->holds_back = holds_back;
}

static void stop_running(struct request *kept) {
    struct session *session = kept->session;
    session->running_count--;
    session->running_output_bytes -= kept->output_bytes;
    session->held_back &= !kept->holds_back;
}

void request_cancel(struct request *kept, td_code code, const char *reason) {
    if (kept->ending == TD_OK) {
        kept->ending = code;
        kept->ending_reason = reason;
    }
    if (!kept->stop || kept->stop(kept))
        request_end_early(kept);
}

void request_end_early(struct request *kept) {
    td_error error;
    td_error_set(&error, kept->ending, "%s", kept->ending_reason);
    request_refuse(kept, &error);
    request_free(kept);
}

void request_clear(struct request *request) {
    job_free(request->job);
    cached_plan_release(request->awaited);
    if (request->descriptor >= 0)
        dispose_of_descriptor(request->descriptor);
    if (request->draft)
        output_clear(request->draft);
    block_release(request->draft);
    block_release(request->cursor);
}

static void release_timer(uv_handle_t *timer) {
    block_release(timer);
}

void request_free(struct request *kept) {
    struct session *session = kept->session;
    if (kept->stop)
        stop_running(kept);
    else
        stop_waiting(kept);
    list_remove(&kept->link);
    list_remove(&kept->waiter.link);
    tdelete(kept, &session->in_flight, compare_ids);
    session->service->counters.in_flight--;
    session_wake(session);
    if (kept->deadline)
        uv_close((uv_handle_t *)kept->deadline, release_timer);
    request_clear(kept);
    block_release(kept->message.block);
    block_release(kept);
}
