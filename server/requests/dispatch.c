#include "server/requests/dispatch.h"

#include "server/requests/compute.h"
#include "server/requests/methods.h"

#include <assert.h>

/* A session that has ended drops its names over as many turns as that takes. */
enum { NAMES_A_TURN = 1024 };

/* A message, decoded as far as it has to be: one that repeats a recent request has its program. */
struct reading {
    const struct recent_request *recent;
    td_envelope envelope;
    struct call call;
};

/* Sets the request's id, method and body. Fails if the connection cannot go on. */
static bool read_envelope(struct request *request, struct reading *reading, td_error *error) {
    struct service *service = request->session->service;
    const struct message *message = &request->message;
    request->body_offset =
        message->dropped_length
            ? 0
            : decode_id((td_text){message->bytes, message->length}, &request->id);
    reading->recent =
        request->body_offset ? recent_find(&service->recent, request_body(request)) : NULL;
    if (reading->recent) {
        reading->envelope.kind = TD_REQUEST;
        reading->envelope.name = (td_text){0};
        request->method = reading->recent->method;
        return true;
    }
    if (!decode_envelope(&request->message, &service->zone, &reading->envelope, error))
        return false;
    request->id = reading->envelope.id;
    request->method = method_find(reading->envelope.name);
    return true;
}

static bool read_params(const struct request *request, struct reading *reading, td_error *error) {
    return reading->recent ||
           decode_call(reading->envelope.params, method_row(request->method)->takes_options,
                       &reading->call, error);
}

static outcome attempt(struct request *request, const struct reading *reading, td_error *error) {
    if (reading->recent)
        return compute_start(request, reading->recent->program, error);
    return method_row(request->method)->handle(request, &reading->call, error);
}

static bool refuse_dropped(const struct request *request, td_error *error) {
    size_t length = request->message.dropped_length;
    size_t limit = request->session->service->budget.limit;
    if (input_cost(length) > limit)
        return td_fail(error, TD_TOO_LARGE,
                       "a request of %zu bytes is over the memory limit of %zu", length, limit);
    return td_fail(error, TD_OVERLOADED, "no memory now for a request of %zu bytes", length);
}

static bool admit(const struct request *request, const struct method *method,
                  const struct reading *reading, td_error *error) {
    const struct session *session = request->session;
    if (!session->authenticated && !method->before_auth)
        return td_fail(error, TD_UNAUTHENTICATED, "call auth with the token first");
    if (session->service->draining && !method->while_draining)
        return td_fail(error, TD_SHUTTING_DOWN, "the daemon is shutting down");
    if (session->in_flight && request_find(session, request->id))
        return td_fail(error, TD_INVALID_ARGUMENT, "the id %u is still in flight", request->id);
    if (request->message.dropped_length)
        return refuse_dropped(request, error);
    if (request->method == UNKNOWN_METHOD)
        return td_fail(error, TD_UNKNOWN_METHOD, "there is no method %s",
                       td_quote(reading->envelope.name).string);
    if (method->ordered && session->waiting_count + session->running_count == MAX_IN_FLIGHT)
        return td_fail(error, TD_OVERLOADED, "a connection may have %d requests in flight",
                       MAX_IN_FLIGHT);
    return true;
}

static outcome start_new(struct request *request, const struct method *method,
                         const struct reading *reading, td_error *error) {
    const struct session *session = request->session;
    const call_options *options =
        reading->recent ? &reading->recent->program->options : &reading->call.options;
    uint64_t timeout_ms = options->timeout_ms;
    bool held_back = method->ordered && (session->held_back || session->waiting_count > 0);
    outcome result = held_back ? WAITING : attempt(request, reading, error);
    if (result != WAITING && result != PREPARED)
        return result;
    struct request *kept = request_keep(request, timeout_ms, error);
    if (!kept)
        return REFUSED;
    if (result == PREPARED)
        compute_launch(kept);
    return result;
}

static void count_request(const struct request *request) {
    struct counters *counters = &request->session->service->counters;
    counters->requests++;
    counters->methods[request->method].requests++;
}

void sessions_pause(struct service *service) {
    job_free(service->last_job);
    service->last_job = NULL;
}

static bool is_all_inline(const struct program *program) {
    const struct operand *operand = program->operands;
    while (operand && operand->tensor.kind == TENSOR_INLINE)
        operand = operand->next;
    return !operand && program->options.delivery == DELIVER_INLINE;
}

/* With nothing in flight and nothing in between, no rule of order or of admission can tell a
 * request from the last. Names and regions are still the same too, but only on the same connection.
 */
static bool may_repeat(const struct session *session, const struct job *job) {
    return job && session->authenticated && session_is_idle(session) &&
           (job->context == &session->context || is_all_inline(job->key.program));
}

size_t session_repeat(struct session *session, td_text bytes, uint64_t arrived_ns) {
    struct service *service = session->service;
    if (!may_repeat(session, service->last_job))
        return 0;
    const struct recent_request *last = service->last_request;
    uint32_t id;
    size_t offset = decode_id(bytes, &id);
    if (offset == 0 ||
        !recent_matches(last, (td_text){bytes.bytes + offset, bytes.length - offset}))
        return 0;
    struct request request = {.id = id,
                              .method = last->method,
                              .session = session,
                              .message = {bytes.bytes, offset + last->length},
                              .arrived_ns = arrived_ns,
                              .job = service->last_job};
    count_request(&request);
    if (!compute_repeat(&request))
        sessions_pause(service);
    return request.message.length;
}

bool session_handle(struct session *session, const struct message *message, uint64_t arrived_ns,
                    td_error *error) {
    struct request request = {.session = session,
                              .message = *message,
                              .descriptor = NO_DESCRIPTOR,
                              .arrived_ns = arrived_ns};
    struct reading reading;
    sessions_pause(session->service);
    if (!read_envelope(&request, &reading, error))
        return false;
    if (reading.envelope.kind == TD_NOTIFICATION)
        return true;
    count_request(&request);
    const struct method *method = method_row(request.method);
    if (method->takes_descriptor)
        request.descriptor = descriptors_pop(&session->descriptors);
    outcome result = REFUSED;
    if (admit(&request, method, &reading, error) && read_params(&request, &reading, error))
        result = start_new(&request, method, &reading, error);
    if (result == REFUSED)
        request_refuse(&request, error);
    if (result == ANSWERED && reading.recent && session_is_idle(session) &&
        compute_may_repeat(request.job)) {
        session->service->last_request = reading.recent;
        session->service->last_job = request.job;
        request.job = NULL;
    }
    if (result != WAITING && result != PREPARED)
        request_clear(&request);
    return result != FATAL;
}

static struct request *request_at(list *link) {
    return CONTAINER_OF(link, struct request, link);
}

static struct request *next_to_start(const struct session *session) {
    if (session->waiting_count == 0 || session->held_back || !session_has_room_to_answer(session))
        return NULL;
    struct request *first = request_at(session->waiting.next);
    return list_is_empty(&first->waiter.link) && request_has_room(first) ? first : NULL;
}

/* Only its bytes have waited: decoded values would take many times the room. */
static void start_waiting(struct request *request) {
    struct reading reading;
    td_error error;
    outcome result = REFUSED;
    sessions_pause(request->session->service);
    if (read_envelope(request, &reading, &error) && read_params(request, &reading, &error))
        result = attempt(request, &reading, &error);
    if (result == REFUSED)
        request_refuse(request, &error);
    if (result == PREPARED)
        compute_launch(request);
    else if (result != WAITING && result != STARTED)
        request_free(request);
}

void session_advance(struct session *session, uint64_t until_ns) {
    if (session->ended)
        store_drop_some(&session->service->store, &session->names, NAMES_A_TURN);
    LIST_EACH (link, &session->running) {
        if (compute_can_resume(request_at(link)))
            compute_resume(request_at(link));
    }
    for (struct request *next; (next = next_to_start(session));) {
        start_waiting(next);
        if (uv_hrtime() >= until_ns)
            break;
    }
}

bool session_can_advance(const struct session *session) {
    LIST_EACH (link, &session->running) {
        if (compute_can_resume(request_at(link)))
            return true;
    }
    return next_to_start(session) || (session->ended && session->names.count > 0);
}

void session_cancel_all(struct session *session, const char *reason) {
    LIST_EACH (link, &session->running)
        request_cancel(request_at(link), TD_CANCELLED, reason);
    LIST_EACH (link, &session->waiting)
        request_cancel(request_at(link), TD_CANCELLED, reason);
}

void session_end(struct session *session, const td_error *fatal) {
    sessions_pause(session->service);
    if (fatal)
        output_fatal(&session->output, fatal);
    session->output.sealed = session->ended = true;
    session_cancel_all(session, "the connection has ended");
    descriptors_clear(&session->descriptors);
    store_drop_some(&session->service->store, &session->names, NAMES_A_TURN);
}

void session_destroy(struct session *session) {
    assert(session_is_idle(session));
    session_end(session, NULL);
    store_drop_some(&session->service->store, &session->names, SIZE_MAX);
    output_clear(&session->output);
    regions_clear(&session->regions);
    list_remove(&session->due_link);
}

bool sessions_collect(struct service *service) {
    bool any = false;
    for (struct job *job; (job = scheduler_collect(&service->scheduler)); any = true)
        compute_collect(job->owner);
    return any;
}
