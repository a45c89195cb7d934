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

void td_retry_or_finish(td_client *client, td_request *request) {
    td_reply *reply = &request->reply;
    if (reply->error.code == TD_SHUTTING_DOWN && client->settings.retries > 0 &&
        client->state == CONNECTION_UP)
        client->state = CONNECTION_DRAINING;
    if (is_repeatable(client, request) && td_may_retry(client, reply->error.code, reply->retries)) {
        int64_t due_ms = now_ms() + td_backoff_ms(client, reply->retries++);
        td_request_back_off(&client->requests, request, due_ms);
        return;
    }
    if (reply->error.code != TD_OK) {
        reply->tensor = (td_tensor){0};
        reply->result_count = 0;
    }
    td_request_move(&client->requests, request, REQUEST_DONE);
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
            td_retry_or_finish(client, request);
    }
}
