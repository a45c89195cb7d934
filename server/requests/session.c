#include "server/requests/session.h"

#include "server/base/units.h"
#include "server/requests/compute.h"
#include "server/requests/methods.h"

#include <assert.h>

/* Responses overdraw the budget; while it is overdrawn, a client gets only this far ahead. */
#define UNSENT_WHEN_FULL_BYTES (16 * KIB)

void session_init(session *client, service *shared, bool authenticated) {
    *client = (session){
        .service = shared,
        .authenticated = authenticated,
        .regions.totals = &shared->regions,
        .scope = shared->common_scope,
    };
    client->scope.own_names = &client->names;
    client->scope.regions = &client->regions;
    output_init(&client->output, &shared->memory);
    party_init(&client->party);
    list_init(&client->due_link);
    list_init(&client->waiting);
    list_init(&client->running);
}

void session_destroy(session *client) {
    assert(session_is_idle(client));
    session_end(client, NULL);
    output_clear(&client->output);
    regions_clear(&client->regions);
    list_remove(&client->due_link);
}

static bool refuse_dropped(const request *asked, td_error *error) {
    size_t length = asked->message.dropped_length, limit = asked->session->service->memory.limit;
    if (input_cost(length) > limit)
        return td_fail(error, TD_TOO_LARGE,
                       "a request of %zu bytes is over the memory limit of %zu", length, limit);
    return td_fail(error, TD_OVERLOADED, "no memory now for a request of %zu bytes", length);
}

static bool admit(const request *asked, const td_envelope *envelope, call *decoded,
                  td_error *error) {
    const session *client = asked->session;
    const method *row = method_row(asked->method);
    if (!client->authenticated && !row->before_auth)
        return td_fail(error, TD_UNAUTHENTICATED, "call auth with the token first");
    if (client->service->draining && !row->while_draining)
        return td_fail(error, TD_SHUTTING_DOWN, "the daemon is shutting down");
    if (request_find(client, asked->id))
        return td_fail(error, TD_INVALID_ARGUMENT, "the id %u is still in flight", asked->id);
    if (asked->message.dropped_length)
        return refuse_dropped(asked, error);
    if (asked->method == UNKNOWN_METHOD)
        return td_fail(error, TD_UNKNOWN_METHOD, "there is no method %s",
                       td_quote(envelope->name).string);
    if (row->ordered && client->waiting_count + client->running_count == MAX_IN_FLIGHT)
        return td_fail(error, TD_OVERLOADED, "a connection may have %d requests in flight",
                       MAX_IN_FLIGHT);
    return decode_call(envelope->params, row->takes_options, decoded, error);
}

static outcome start_new(request *asked, const call *decoded, td_error *error) {
    const session *client = asked->session;
    const method *row = method_row(asked->method);
    bool held_back = row->ordered && (client->storing || client->waiting_count > 0);
    outcome result = held_back ? WAITING : row->handle(asked, decoded, error);
    if (result != WAITING && result != RESERVED)
        return result;
    request *kept = request_keep(asked, decoded->timeout_ms, error);
    if (!kept)
        return REFUSED;
    if (result == RESERVED)
        compute_launch(kept);
    return result;
}

static void count_request(const request *asked) {
    tally *counts = &asked->session->service->tally;
    counts->requests++;
    counts->methods[asked->method].requests++;
}

/* With nothing in flight, no rule of order or of admission can tell it from the first time. */
static bool replay_request(session *client, const message *incoming, uint64_t arrived_ns) {
    if (!client->authenticated || client->service->draining || !session_is_idle(client))
        return false;
    uint32_t id;
    const replay *known = replays_match(&client->service->replays, incoming, &id);
    if (!known)
        return false;
    request asked = {.id = id,
                     .method = known->method,
                     .session = client,
                     .job = known->job,
                     .arrived_ns = arrived_ns};
    count_request(&asked);
    compute_replay(&asked);
    return true;
}

bool session_handle(session *client, const message *incoming, uint64_t arrived_ns,
                    td_error *error) {
    if (replay_request(client, incoming, arrived_ns))
        return true;
    service *shared = client->service;
    td_envelope envelope;
    if (!decode_envelope(incoming, &shared->zone, &envelope, error))
        return false;
    if (envelope.kind == TD_NOTIFICATION)
        return true;
    request asked = {.id = envelope.id,
                     .method = method_find(envelope.name),
                     .session = client,
                     .message = *incoming,
                     .descriptor = NO_DESCRIPTOR,
                     .arrived_ns = arrived_ns};
    count_request(&asked);
    if (method_row(asked.method)->takes_descriptor)
        asked.descriptor = descriptors_pop(&client->descriptors);
    call decoded;
    outcome result =
        admit(&asked, &envelope, &decoded, error) ? start_new(&asked, &decoded, error) : REFUSED;
    if (result == REFUSED)
        request_refuse(&asked, error);
    if (result != WAITING && result != RESERVED)
        request_clear(&asked);
    return result != FATAL;
}

static bool has_room_to_answer(const session *client) {
    const service *shared = client->service;
    bool is_full = !budget_has_room(&shared->memory, 0);
    return client->output.unsent <= MIN(shared->max_unsent, is_full ? UNSENT_WHEN_FULL_BYTES : GIB);
}

static request *next_to_start(const session *client) {
    if (client->waiting_count == 0 || client->storing || !has_room_to_answer(client))
        return NULL;
    request *first = CONTAINER_OF(client->waiting.next, request, link);
    return request_has_room(first) ? first : NULL;
}

/* Only its bytes have waited: decoded values would take many times the room. */
static void start_waiting(request *kept) {
    const method *row = method_row(kept->method);
    td_envelope envelope;
    call decoded;
    td_error error;
    outcome result = REFUSED;
    if (decode_envelope(&kept->message, &kept->session->service->zone, &envelope, &error) &&
        decode_call(envelope.params, row->takes_options, &decoded, &error))
        result = row->handle(kept, &decoded, &error);
    if (result == REFUSED)
        request_refuse(kept, &error);
    if (result == RESERVED)
        compute_launch(kept);
    else if (result != WAITING)
        request_free(kept);
}

void session_advance(session *client, uint64_t until_ns) {
    LIST_EACH (link, &client->running) {
        request *kept = CONTAINER_OF(link, request, link);
        if (compute_can_resume(kept))
            compute_resume(kept);
    }
    for (request *next; (next = next_to_start(client));) {
        start_waiting(next);
        if (uv_hrtime() >= until_ns)
            break;
    }
}

bool session_can_advance(const session *client) {
    LIST_EACH (link, &client->running) {
        if (compute_can_resume(CONTAINER_OF(link, request, link)))
            return true;
    }
    return next_to_start(client);
}

bool session_takes_messages(const session *client) {
    return !client->ended && has_room_to_answer(client) &&
           client->waiting_descriptors < MAX_DESCRIPTORS;
}

bool session_is_backlogged(const session *client) {
    return client->waiting_bytes > client->service->max_unsent;
}

bool session_is_idle(const session *client) {
    return client->waiting_count + client->running_count == 0;
}

void session_cancel_all(session *client, const char *reason) {
    LIST_EACH (link, &client->running)
        request_cancel(CONTAINER_OF(link, request, link), TD_CANCELLED, reason);
    LIST_EACH (link, &client->waiting)
        request_cancel(CONTAINER_OF(link, request, link), TD_CANCELLED, reason);
}

void session_end(session *client, const td_error *fatal) {
    if (fatal)
        output_fatal(&client->output, fatal);
    client->output.sealed = client->ended = true;
    session_cancel_all(client, "the connection has ended");
    descriptors_clear(&client->descriptors);
    store_clear(&client->service->store, &client->names);
}

bool sessions_collect(service *shared) {
    bool any = false;
    for (team_entry *entry; (entry = team_collect(&shared->crew)); any = true)
        compute_collect(CONTAINER_OF(entry, job, entry)->owner);
    return any;
}
