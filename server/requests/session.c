#include "server/requests/session.h"

#include "server/base/units.h"
#include "server/requests/compute.h"
#include "server/requests/methods.h"

#include <assert.h>

/* Responses overdraw the budget; while it is overdrawn, a client gets only this far ahead. */
#define UNSENT_WHEN_FULL_BYTES (16 * KIB)

void session_init(struct session *session, struct service *service, bool authenticated) {
    *session = (struct session){
        .service = service,
        .authenticated = authenticated,
        .regions.totals = &service->regions,
        .scope = service->common_scope,
    };
    session->scope.own_names = &session->names;
    session->scope.regions = &session->regions;
    output_init(&session->output, &service->budget);
    client_queue_init(&session->client_queue);
    list_init(&session->due_link);
    list_init(&session->waiting);
    list_init(&session->running);
}

void session_destroy(struct session *session) {
    assert(session_is_idle(session));
    session_end(session, NULL);
    output_clear(&session->output);
    regions_clear(&session->regions);
    list_remove(&session->due_link);
}

static bool refuse_dropped(const struct request *request, td_error *error) {
    size_t length = request->message.dropped_length,
           limit = request->session->service->budget.limit;
    if (input_cost(length) > limit)
        return td_fail(error, TD_TOO_LARGE,
                       "a request of %zu bytes is over the memory limit of %zu", length, limit);
    return td_fail(error, TD_OVERLOADED, "no memory now for a request of %zu bytes", length);
}

static bool admit(const struct request *request, const td_envelope *envelope, struct call *call,
                  td_error *error) {
    const struct session *session = request->session;
    const struct method *row = method_row(request->method);
    if (!session->authenticated && !row->before_auth)
        return td_fail(error, TD_UNAUTHENTICATED, "call auth with the token first");
    if (session->service->draining && !row->while_draining)
        return td_fail(error, TD_SHUTTING_DOWN, "the daemon is shutting down");
    if (request_find(session, request->id))
        return td_fail(error, TD_INVALID_ARGUMENT, "the id %u is still in flight", request->id);
    if (request->message.dropped_length)
        return refuse_dropped(request, error);
    if (request->method == UNKNOWN_METHOD)
        return td_fail(error, TD_UNKNOWN_METHOD, "there is no method %s",
                       td_quote(envelope->name).string);
    if (row->ordered && session->waiting_count + session->running_count == MAX_IN_FLIGHT)
        return td_fail(error, TD_OVERLOADED, "a connection may have %d requests in flight",
                       MAX_IN_FLIGHT);
    return decode_call(envelope->params, row->takes_options, call, error);
}

static outcome start_new(struct request *request, const struct call *call, td_error *error) {
    const struct session *session = request->session;
    const struct method *row = method_row(request->method);
    bool held_back = row->ordered && (session->storing || session->waiting_count > 0);
    outcome result = held_back ? WAITING : row->handle(request, call, error);
    if (result != WAITING && result != RESERVED)
        return result;
    struct request *kept = request_keep(request, call->timeout_ms, error);
    if (!kept)
        return REFUSED;
    if (result == RESERVED)
        compute_launch(kept);
    return result;
}

static void count_request(const struct request *request) {
    struct counters *counters = &request->session->service->counters;
    counters->requests++;
    counters->methods[request->method].requests++;
}

/* With nothing in flight, no rule of order or of admission can tell it from the first time. */
static bool replay_request(struct session *session, const struct message *message,
                           uint64_t arrived_ns) {
    if (!session->authenticated || session->service->draining || !session_is_idle(session))
        return false;
    uint32_t id;
    const replay *known = replays_match(&session->service->replays, message, &id);
    if (!known)
        return false;
    struct request request = {.id = id,
                              .method = known->method,
                              .session = session,
                              .job = known->job,
                              .arrived_ns = arrived_ns};
    count_request(&request);
    compute_replay(&request);
    return true;
}

bool session_handle(struct session *session, const struct message *message, uint64_t arrived_ns,
                    td_error *error) {
    if (replay_request(session, message, arrived_ns))
        return true;
    struct service *service = session->service;
    td_envelope envelope;
    if (!decode_envelope(message, &service->zone, &envelope, error))
        return false;
    if (envelope.kind == TD_NOTIFICATION)
        return true;
    struct request request = {.id = envelope.id,
                              .method = method_find(envelope.name),
                              .session = session,
                              .message = *message,
                              .descriptor = NO_DESCRIPTOR,
                              .arrived_ns = arrived_ns};
    count_request(&request);
    if (method_row(request.method)->takes_descriptor)
        request.descriptor = descriptors_pop(&session->descriptors);
    struct call call;
    outcome result =
        admit(&request, &envelope, &call, error) ? start_new(&request, &call, error) : REFUSED;
    if (result == REFUSED)
        request_refuse(&request, error);
    if (result != WAITING && result != RESERVED)
        request_clear(&request);
    return result != FATAL;
}

static bool has_room_to_answer(const struct session *session) {
    const struct service *service = session->service;
    bool is_full = !budget_has_room(&service->budget, 0);
    return session->output.unsent <=
           MIN(service->max_unsent, is_full ? UNSENT_WHEN_FULL_BYTES : GIB);
}

static struct request *next_to_start(const struct session *session) {
    if (session->waiting_count == 0 || session->storing || !has_room_to_answer(session))
        return NULL;
    struct request *first = CONTAINER_OF(session->waiting.next, struct request, link);
    return request_has_room(first) ? first : NULL;
}

/* Only its bytes have waited: decoded values would take many times the room. */
static void start_waiting(struct request *kept) {
    const struct method *row = method_row(kept->method);
    td_envelope envelope;
    struct call call;
    td_error error;
    outcome result = REFUSED;
    if (decode_envelope(&kept->message, &kept->session->service->zone, &envelope, &error) &&
        decode_call(envelope.params, row->takes_options, &call, &error))
        result = row->handle(kept, &call, &error);
    if (result == REFUSED)
        request_refuse(kept, &error);
    if (result == RESERVED)
        compute_launch(kept);
    else if (result != WAITING)
        request_free(kept);
}

void session_advance(struct session *session, uint64_t until_ns) {
    LIST_EACH (link, &session->running) {
        struct request *kept = CONTAINER_OF(link, struct request, link);
        if (compute_can_resume(kept))
            compute_resume(kept);
    }
    for (struct request *next; (next = next_to_start(session));) {
        start_waiting(next);
        if (uv_hrtime() >= until_ns)
            break;
    }
}

bool session_can_advance(const struct session *session) {
    LIST_EACH (link, &session->running) {
        if (compute_can_resume(CONTAINER_OF(link, struct request, link)))
            return true;
    }
    return next_to_start(session);
}

bool session_takes_messages(const struct session *session) {
    return !session->ended && has_room_to_answer(session) &&
           session->waiting_descriptors < MAX_DESCRIPTORS;
}

bool session_is_backlogged(const struct session *session) {
    return session->waiting_bytes > session->service->max_unsent;
}

bool session_is_idle(const struct session *session) {
    return session->waiting_count + session->running_count == 0;
}

void session_cancel_all(struct session *session, const char *reason) {
    LIST_EACH (link, &session->running)
        request_cancel(CONTAINER_OF(link, struct request, link), TD_CANCELLED, reason);
    LIST_EACH (link, &session->waiting)
        request_cancel(CONTAINER_OF(link, struct request, link), TD_CANCELLED, reason);
}

void session_end(struct session *session, const td_error *fatal) {
    if (fatal)
        output_fatal(&session->output, fatal);
    session->output.sealed = session->ended = true;
    session_cancel_all(session, "the connection has ended");
    descriptors_clear(&session->descriptors);
    store_clear(&session->service->store, &session->names);
}

bool sessions_collect(struct service *service) {
    bool any = false;
    for (struct pool_entry *entry; (entry = pool_collect(&service->pool)); any = true)
        compute_collect(CONTAINER_OF(entry, struct job, entry)->owner);
    return any;
}
