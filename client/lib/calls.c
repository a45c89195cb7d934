#include "client/lib/client.h"

#include "client/lib/encoder.h"

#include <inttypes.h>
#include <poll.h>

static bool takes_requests(const td_client *client, td_error *error) {
    return client->state != CONNECTION_DOWN || client->settings.retries > 0 ||
           td_fail(error, TD_DISCONNECTED, "the connection is closed: %s", client->failure.message);
}

static td_request *submit(td_client *client, const char *method, const td_arg *args,
                          td_error *error) {
    if (!takes_requests(client, error))
        return NULL;
    td_request *request = td_encode(&client->requests, &client->regions, method, args, error);
    if (request) {
        request->spec.generation = client->dialer.generation;
        client->in_flight++;
    }
    return request;
}

uint32_t td_send(td_client *client, const char *method, const td_arg *args, void *context,
                 td_error *error) {
    td_request *request = submit(client, method, args, error ?: &(td_error){0});
    if (!request)
        return 0;
    request->reply.context = context;
    return request->reply.id;
}

bool td_resend(td_client *client, td_reply *reply, td_error *error) {
    error = error ?: &(td_error){0};
    td_request *request = (td_request *)reply;
    if (!takes_requests(client, error))
        return false;
    if (td_request_uses_regions(request) && !client->settings.retry_shared &&
        (client->state == CONNECTION_DOWN || request->spec.generation != client->dialer.generation))
        return td_fail(error, TD_DISCONNECTED, "the request uses a lost connection's regions");
    td_request_renew(request);
    td_requeue(client, request);
    td_bind_waiting(client);
    client->in_flight++;
    return true;
}

static td_reply *hand_over(td_client *client, td_request *request) {
    td_request_move(&client->requests, request, REQUEST_TAKEN);
    client->in_flight--;
    return &request->reply;
}

td_reply *td_take(td_client *client) {
    td_request *request = td_request_first(&client->requests, REQUEST_DONE);
    return request ? hand_over(client, request) : NULL;
}

td_reply *td_receive(td_client *client, int timeout_ms) {
    td_reply *reply = td_take(client);
    if (reply || client->in_flight == 0)
        return reply;
    int64_t until_ms = timeout_ms < 0 ? TD_NEVER : now_ms() + timeout_ms;
    td_progress(client, POLLOUT);
    for (bool expired = false; !(reply = td_take(client)) && !expired;) {
        td_connection_wait(client, until_ms);
        expired = timeout_ms >= 0 && now_ms() >= until_ms;
    }
    return reply;
}

void td_release(td_client *client, td_reply *reply) {
    if (reply)
        td_request_close(&client->requests, (td_request *)reply);
}

bool td_cancel(td_client *client, uint32_t id, td_error *error) {
    error = error ?: &(td_error){0};
    td_request *request = td_request_find(&client->requests, id);
    if (!request || request->spec.role != ROLE_CALLER || request->state == REQUEST_TAKEN)
        return td_fail(error, TD_NOT_FOUND, "the request %" PRIu32 " is not in flight", id);
    if (request->state == REQUEST_DONE)
        return true;
    if (request->attempt.written > 0)
        return td_encode_cancel(&client->requests, request, error);
    td_error_set(&request->reply.error, TD_CANCELLED, "cancelled before it was sent");
    td_retry_or_finish(client, request);
    return true;
}

td_reply *td_query(td_client *client, const char *method, const td_arg *args, td_error *error) {
    error = error ?: &(td_error){0};
    td_request *request = submit(client, method, args, error);
    if (!request)
        return NULL;
    td_progress(client, POLLOUT);
    while (request->state != REQUEST_DONE)
        td_connection_wait(client, TD_NEVER);
    td_reply *reply = hand_over(client, request);
    if (reply->error.code == TD_OK)
        return reply;
    *error = reply->error;
    td_release(client, reply);
    return NULL;
}

bool td_call(td_client *client, const char *method, const td_arg *args, td_tensor *result,
             td_error *error) {
    td_reply *reply = td_query(client, method, args, error);
    if (!reply)
        return false;
    td_buffer *elements = &((td_request *)reply)->result;
    if (result)
        *result = reply->tensor;
    if (result && result->data == elements->bytes)
        *elements = (td_buffer){0};
    td_release(client, reply);
    return true;
}
