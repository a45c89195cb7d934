#include "client/lib/client.h"

enum { MAX_BACKOFF_MS = 2000, MAX_DOUBLINGS = 16 };

bool td_may_retry(const td_client *client, td_code code, int retries) {
    return retries < client->settings.retries &&
           (code == TD_DISCONNECTED || code == TD_TIMED_OUT || code == TD_OVERLOADED ||
            code == TD_SHUTTING_DOWN);
}

int64_t td_backoff_ms(const td_client *client, int retries) {
    int64_t first_ms = client->settings.backoff_ms;
    int64_t longest_ms = first_ms > MAX_BACKOFF_MS ? first_ms : MAX_BACKOFF_MS;
    int64_t wait_ms = first_ms << (retries < MAX_DOUBLINGS ? retries : MAX_DOUBLINGS);
    return (int64_t)((double)(wait_ms < longest_ms ? wait_ms : longest_ms) * client->jitter);
}

static bool is_repeatable(const td_client *client, const td_request *request) {
    return request->spec.repeatable && !request->attempt.is_last &&
           (client->settings.retry_shared || !td_request_uses_regions(request));
}

static void retry_or_finish(td_client *client, td_request *request) {
    td_reply *reply = &request->reply;
    if (reply->error.code == TD_SHUTTING_DOWN && client->settings.retries > 0 &&
        client->state == CONNECTION_UP)
        client->state = CONNECTION_DRAINING;
    if (is_repeatable(client, request) && td_may_retry(client, reply->error.code, reply->retries)) {
        int64_t due_ms = td_now_ms() + td_backoff_ms(client, reply->retries++);
        td_request_back_off(&client->requests, request, due_ms);
        return;
    }
    if (reply->error.code != TD_OK) {
        reply->tensor = (td_tensor){0};
        reply->result_count = 0;
    }
    td_request_move(&client->requests, request, REQUEST_DONE);
}

/* A handshake is alone on its connection, so losing that ends no other answered request. */
static void handshake_completed(td_client *client, td_request *handshake) {
    td_error error = handshake->reply.error;
    td_request_close(&client->requests, handshake);
    if (client->state != CONNECTION_HANDSHAKE)
        return;
    if (error.code == TD_OK) {
        client->state = CONNECTION_UP;
        return;
    }
    if (error.code == TD_UNAUTHENTICATED && !client->dialer.token)
        td_error_set(&error, TD_UNAUTHENTICATED,
                     "%s needs a token: set TENSORD_TOKEN_FILE or TENSORD_TOKEN",
                     client->dialer.address.text);
    td_connection_fail(client, &error);
}

void td_complete(td_client *client, td_request *request) {
    switch (request->spec.role) {
    case ROLE_CALLER:
        retry_or_finish(client, request);
        break;
    case ROLE_HANDSHAKE:
        handshake_completed(client, request);
        break;
    case ROLE_ATTACH:
        td_attach_completed(client, &request->reply);
        td_request_close(&client->requests, request);
        break;
    default:
        td_request_close(&client->requests, request);
    }
}

void td_requeue(td_client *client, td_request *request) {
    bool is_stale =
        client->state == CONNECTION_DOWN || request->spec.generation != client->dialer.generation;
    td_request_move(&client->requests, request,
                    is_stale && td_request_uses_regions(request) ? REQUEST_UNBOUND
                                                                 : REQUEST_UNSENT);
}

void td_bind_waiting(td_client *client) {
    td_request *request;
    while ((request = td_request_first(&client->requests, REQUEST_UNBOUND)) &&
           client->state == CONNECTION_UP && !td_is_attaching(client)) {
        if (td_relocate(client, request, &request->reply.error))
            td_request_move(&client->requests, request, REQUEST_UNSENT);
        else
            td_complete(client, request);
    }
}

static void fail_all(td_client *client, td_request_state state) {
    td_request *request;
    while ((request = td_request_first(&client->requests, state))) {
        if (request->reply.error.code == TD_OK)
            request->reply.error = client->failure;
        td_complete(client, request);
    }
}

void td_connection_fail(td_client *client, const td_error *cause) {
    client->failure = *cause;
    client->state = CONNECTION_DOWN;
    td_dialer_close(&client->dialer);
    td_reader_reset(&client->reader);
    td_region *region;
    LIST_FOREACH (region, &client->regions.list, in_list)
        region->number = 0;
    fail_all(client, REQUEST_SENT);
    fail_all(client, REQUEST_UNSENT);
    fail_all(client, REQUEST_UNBOUND);
}
