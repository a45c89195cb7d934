#include "server/requests/request.h"

#include "server/base/units.h"

#include <string.h>

/* So much may wait on each connection when memory is full, so that a `drop` can, and so large may
 * each piece of it be. */
#define ALLOWANCE_BYTES (16 * KIB)
#define ALLOWED_PIECE_BYTES (4 * KIB)

void request_count(const struct request_head *head) {
    head->session->service->counters.requests++;
    head->counters->requests++;
}

bool request_admit(const struct request_head *head, td_error *error) {
    return !head->session->service->draining ||
           td_fail(error, TD_SHUTTING_DOWN, "the daemon is shutting down");
}

void request_refuse(const struct request_head *head, const td_error *error) {
    head->session->service->counters.errors++;
    head->counters->errors[error->code]++;
    log_event(LOG_DEBUG, "request %u: %s: %s", head->id, td_code_name(error->code), error->message);
    head->session->responder->error(head, error);
}

static struct budget *budget_of(const struct request *request) {
    return &request->head.session->service->budget;
}

static td_text bytes_of(const uint32_t *id) {
    return (td_text){(const char *)id, sizeof *id};
}

struct request *request_find(const struct session *session, uint32_t id) {
    struct name_entry *entry = names_find(&session->in_flight, bytes_of(&id));
    return entry ? CONTAINER_OF(entry, struct request, id_entry) : NULL;
}

static void on_event(struct waiter *waiter) {
    session_wake(CONTAINER_OF(waiter, struct request, waiter)->head.session);
}

/* It overdraws the budget, and is held to the limit when it is detached. */
struct request *request_new(const struct request_head *head, const struct request_type *type,
                            struct program *program, td_error *error) {
    struct session *session = head->session;
    size_t count = program ? program->payload_count : 0;
    size_t state_bytes = align_up(type->state_bytes, sizeof(void *));
    size_t bytes = sizeof(struct request) + state_bytes + count * sizeof(struct payload);
    if (session->in_flight.count == MAX_IN_FLIGHT) {
        td_error_set(error, TD_OVERLOADED, "a connection may have %d requests in flight",
                     MAX_IN_FLIGHT);
        return NULL;
    }
    struct request *request = budget_overdraw(&session->service->budget, bytes);
    if (!request) {
        td_error_set(error, TD_OVERLOADED, "no memory for another request");
        return NULL;
    }
    char *state = memset(request + 1, 0, bytes - sizeof *request);
    *request = (struct request){*head,
                                type,
                                state,
                                program ? program_retain(program) : NULL,
                                (struct payload *)(state + state_bytes),
                                count,
                                .waiter.wake = on_event,
                                .id_entry.text = bytes_of(&request->head.id),
                                .timeout_ms = program ? program->options.timeout_ms : 0};
    list_init(&request->waiter.link);
    list_init(&request->link);
    list_append(&session->waiting, &request->link);
    names_insert(&session->in_flight, &request->id_entry);
    session->service->counters.in_flight++;
    return request;
}

static uint64_t regions_in_use(const struct session *session) {
    uint64_t mask = 0;
    LIST_EACH (link, &session->running)
        mask |= CONTAINER_OF(link, struct request, link)->region_mask;
    return mask;
}

bool request_has_room(const struct request *request) {
    const struct session *session = request->head.session;
    size_t pending = session_unsent_bytes(session) + session->running_output_bytes;
    if ((request->needs_scheduler && session->running_count >= MAX_RUNNING) ||
        (request->region_mask && (request->region_mask & regions_in_use(session))))
        return false;
    return request->output_bytes == 0 || pending == 0 ||
           pending + request->output_bytes <= session->service->max_unsent;
}

void request_set_output_bytes(struct request *request, size_t bytes) {
    if (request->is_running)
        request->head.session->running_output_bytes += bytes - request->output_bytes;
    request->output_bytes = bytes;
}

size_t request_payload_cost(const struct request *request) {
    const struct payload *payloads = request->payloads;
    size_t cost = 0;
    for (size_t i = 0; i < request->payload_count; i++)
        cost += i > 0 && payloads[i].block == payloads[i - 1].block
                    ? 0
                    : block_capacity(payloads[i].block);
    return cost;
}

/* Detaching. */

static bool may_overdraw(const struct request *request, size_t bytes) {
    return bytes <= ALLOWED_PIECE_BYTES &&
           (request->is_running || request->head.session->waiting_bytes < ALLOWANCE_BYTES);
}

static void *allocate_for(const struct request *request, size_t bytes) {
    return (may_overdraw(request, bytes) ? budget_overdraw : budget_take)(budget_of(request),
                                                                          bytes);
}

static bool copy_payloads(struct request *request) {
    struct payload *first = request->payloads, *end = first + request->payload_count;
    size_t bytes = 0;
    for (const struct payload *payload = first; payload < end; payload++)
        bytes += payload->block ? 0 : payload->length;
    char *copy = bytes > 0 ? allocate_for(request, bytes) : NULL, *next = copy;
    for (struct payload *payload = first; copy && payload < end; payload++) {
        if (payload->block)
            continue;
        *payload = (struct payload){memcpy(next, payload->bytes, payload->length), payload->length,
                                    block_retain(copy)};
        next += payload->length;
    }
    block_release(copy);
    return copy || bytes == 0;
}

static void on_deadline(uv_timer_t *timer) {
    request_cancel(timer->data, TD_DEADLINE_EXCEEDED, "the request took longer than timeout_ms");
}

/* The loop's clock is in whole milliseconds, and may be one behind. */
static bool start_deadline(struct request *request) {
    uv_loop_t *loop = request->head.session->service->loop;
    uint64_t due_ms = request->head.arrived_ns / MILLISECOND + request->timeout_ms + 1;
    if (!(request->deadline = allocate_for(request, sizeof *request->deadline)))
        return false;
    uv_update_time(loop);
    uv_timer_init(loop, request->deadline);
    request->deadline->data = request;
    uv_timer_start(request->deadline, on_deadline, due_ms - MIN(due_ms, uv_now(loop)), 0);
    return true;
}

static bool lacks_room(td_error *error) {
    return td_fail(error, TD_OVERLOADED, "no memory now to hold the request until it can start");
}

/* Makes it fit to outlast the codec's call. */
static bool detach(struct request *request, td_error *error) {
    request->is_detached = true;
    return ((may_overdraw(request, block_capacity(request)) ||
             budget_make_room(budget_of(request), 0)) &&
            copy_payloads(request) && (request->timeout_ms == 0 || start_deadline(request))) ||
           lacks_room(error);
}

/* A program counts once, however many requests wait with it. */
static bool pay_for_waiting(struct request *request, td_error *error) {
    struct program *program = request->program;
    size_t bytes = program && program->waiting_count == 0 ? program->arena.bytes : 0;
    if (program && (bytes == 0 || !may_overdraw(request, bytes))) {
        if (bytes > 0 && !budget_charge(budget_of(request), bytes))
            return lacks_room(error);
        program->waiting_count++;
        request->pays_for_program = true;
    }
    request->waiting_bytes = block_capacity(request) + request_payload_cost(request) + bytes;
    request->head.session->waiting_bytes += request->waiting_bytes;
    return true;
}

/* Starting and ending. */

void request_start(struct request *request) {
    struct session *session = request->head.session;
    td_error error;
    bool is_next = session->waiting.next == &request->link && !session->held_back;
    outcome result = is_next ? request->type->start(request, &error) : WAITING;
    if (result == WAITING && !request->is_detached &&
        !(detach(request, &error) && pay_for_waiting(request, &error)))
        result = REFUSED;
    if (result == ANSWERED || result == REFUSED)
        request_end(request, result == REFUSED ? &error : NULL);
}

outcome request_await(struct request *request, struct event *event) {
    event_await(event, &request->waiter);
    return WAITING;
}

static void stop_waiting(struct request *request) {
    request->head.session->waiting_bytes -= request->waiting_bytes;
    if (request->pays_for_program && --request->program->waiting_count == 0)
        budget_refund(budget_of(request), request->program->arena.bytes);
}

bool request_run(struct request *request, uint64_t region_mask, bool holds_back, td_error *error) {
    struct session *session = request->head.session;
    stop_waiting(request);
    list_append(&session->running, &request->link);
    session->running_count++;
    session->running_output_bytes += request->output_bytes;
    session->held_back |= holds_back;
    request->is_running = true;
    request->region_mask = region_mask;
    request->holds_back = holds_back;
    return request->is_detached || detach(request, error);
}

static void stop_running(struct request *request) {
    struct session *session = request->head.session;
    session->running_count--;
    session->running_output_bytes -= request->output_bytes;
    session->held_back &= !request->holds_back;
}

void request_cancel(struct request *request, td_code code, const char *reason) {
    if (request->failure == TD_OK) {
        request->failure = code;
        request->reason_to_end = reason;
    }
    if (!request->is_running || request->type->stop(request))
        request_end(request, NULL);
}

static void release_timer(uv_handle_t *timer) {
    block_release(timer);
}

void request_end(struct request *request, const td_error *error) {
    struct session *session = request->head.session;
    td_error cancellation;
    if (request->failure != TD_OK) {
        td_error_set(&cancellation, request->failure, "%s", request->reason_to_end);
        error = &cancellation;
    }
    if (error) {
        request->failure = error->code;
        request_refuse(&request->head, error);
    }
    (request->is_running ? stop_running : stop_waiting)(request);
    list_remove(&request->link);
    list_remove(&request->waiter.link);
    names_remove(&session->in_flight, &request->id_entry);
    session->service->counters.in_flight--;
    session_wake(session);
    if (request->deadline)
        uv_close((uv_handle_t *)request->deadline, release_timer);
    if (request->type->clear)
        request->type->clear(request);
    for (size_t i = 0; i < request->payload_count; i++)
        block_release(request->payloads[i].block);
    program_release(request->program);
    block_release(request);
}
