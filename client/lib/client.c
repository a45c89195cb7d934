#include "client/lib/client.h"

#include "client/lib/encoder.h"
#include "client/lib/writer.h"

#include <poll.h>
#include <stdlib.h>

enum {
    DEFAULT_CONNECT_TIMEOUT_MS = 10000,
    DEFAULT_BACKOFF_MS = 20,
    DEFAULT_HOST_TIMEOUT_MS = 30000,
    CLOSE_WAIT_MS = 1000,
};

/* A program may have been built against a later header. */
static bool read_settings(const td_settings *given, td_settings *settings, td_error *error) {
    if (given && given->size < sizeof *settings)
        return td_fail(error, TD_INVALID_ARGUMENT, "set td_settings.size to sizeof(td_settings)");
    for (size_t i = sizeof *settings; given && i < given->size; i++) {
        if (((const char *)given)[i])
            return td_fail(error, TD_INVALID_ARGUMENT, "a setting needs a later libtensord");
    }
    *settings = given ? *given : (td_settings){0};
    if (settings->connect_timeout_ms < 0 || settings->reply_timeout_ms < 0 ||
        settings->retries < 0 || settings->backoff_ms < 0 || settings->host_timeout_ms < 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "timeouts, retries and backoff are 0 or more");
    settings->connect_timeout_ms = settings->connect_timeout_ms ?: DEFAULT_CONNECT_TIMEOUT_MS;
    settings->backoff_ms = settings->backoff_ms ?: DEFAULT_BACKOFF_MS;
    settings->host_timeout_ms = settings->host_timeout_ms ?: DEFAULT_HOST_TIMEOUT_MS;
    return true;
}

static bool connect_first(td_client *client, td_error *error) {
    client->regions.may_be_revoked = client->settings.reply_timeout_ms > 0;
    for (int retries = 0;; retries++) {
        td_connection_start(client);
        while (client->state != CONNECTION_UP && client->state != CONNECTION_DOWN)
            td_connection_wait(client, TD_NEVER);
        if (client->state == CONNECTION_UP)
            return true;
        if (!td_may_retry(client, client->failure.code, retries)) {
            *error = client->failure;
            return false;
        }
        int64_t due_ms = now_ms() + td_backoff_ms(client, retries);
        while (now_ms() < due_ms)
            td_connection_wait(client, due_ms);
    }
}

td_client *td_connect_with(const char *address, const td_settings *settings, td_error *error) {
    error = error ?: &(td_error){0};
    td_client *client = calloc(1, sizeof *client);
    if (!client || !td_reader_init(&client->reader, error)) {
        td_out_of_memory(error);
        free(client);
        return NULL;
    }
    td_requests_init(&client->requests);
    client->dialer.socket = -1;
    client->jitter = 0.75 + (double)(now_ns() % 509) / 1018; /* as good as random */
    if (read_settings(settings, &client->settings, error) &&
        td_dialer_init(&client->dialer, address, &client->settings, error) &&
        connect_first(client, error))
        return client;
    td_close(client);
    return NULL;
}

td_client *td_connect(const char *address, td_error *error) {
    return td_connect_with(address, NULL, error);
}

static bool writes_to_borrowed(const td_client *client, const td_request *request) {
    const td_region *region = td_regions_find(&client->regions, request->spec.into, 0);
    return request->spec.result_kind == RESULT_IN_PLACE && region && region->borrowed;
}

/* Memory from td_attach outlives the client, so the daemon must stop writing to it. It hangs up
 * after its last response. Nothing else is sent or decoded, as the caller's buffers may be gone. */
static void end_writes_to_borrowed(td_client *client) {
    td_requests *requests = &client->requests;
    td_request *request;
    bool must_wait = false;
    TAILQ_FOREACH (request, &requests->queues[REQUEST_SENT], in_queue)
        must_wait |= writes_to_borrowed(client, request);
    if (!must_wait)
        return;
    request = td_request_first(requests, REQUEST_UNSENT);
    if (!request || request->attempt.written == 0) {
        TAILQ_FOREACH (request, &requests->queues[REQUEST_SENT], in_queue)
            td_encode_cancel(requests, request, &(td_error){0});
        td_writer_flush(client->dialer.socket, requests, true, TD_NEVER);
    }
    struct pollfd target = {client->dialer.socket, POLLIN, 0};
    shutdown(target.fd, SHUT_WR);
    char ignored[4096];
    for (int64_t due_ms = now_ms() + CLOSE_WAIT_MS; now_ms() < due_ms;) {
        if (poll(&target, 1, 10) > 0 && recv(target.fd, ignored, sizeof ignored, 0) <= 0)
            break;
    }
}

void td_close(td_client *client) {
    if (!client)
        return;
    end_writes_to_borrowed(client);
    td_dialer_destroy(&client->dialer);
    td_reader_destroy(&client->reader);
    td_requests_destroy(&client->requests);
    td_regions_destroy(&client->regions);
    free(client);
}
