#include "server/http/connection.h"

#include "server/base/units.h"
#include "server/sockets/socket.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PROGRESS_BYTES KIB

/* A refused request's body is read up to this length, so that its connection can go on. */
#define DISCARDED_BYTES (64 * KIB)

static struct service *service_of(const struct http_connection *connection) {
    return connection->exchange.session.service;
}

static const char *header(const struct http_connection *connection, const char *name) {
    return MHD_lookup_connection_value(connection->handle, MHD_HEADER_KIND, name);
}

/* Replying. */

/* The bytes stay in the exchange until http_on_completed. */
static struct MHD_Response *make_response(struct exchange *exchange, size_t *bytes) {
    const struct http_encoder *encoder = &exchange->encoder;
    size_t count = 1;
    for (size_t i = 0; i < encoder->count; i++)
        count += encoder->results[i].is_binary;
    *bytes = exchange->json.length;
    if (count == 1)
        return MHD_create_response_from_buffer(*bytes, exchange->json.block,
                                               MHD_RESPMEM_PERSISTENT);
    struct MHD_IoVec *pieces = budget_overdraw(exchange->json.budget, count * sizeof *pieces);
    if (!pieces)
        return NULL;
    pieces[0] = (struct MHD_IoVec){exchange->json.block, *bytes};
    for (size_t i = 0, next = 1; i < encoder->count; i++) {
        const td_tensor *tensor = &encoder->results[i].tensor;
        if (!encoder->results[i].is_binary)
            continue;
        pieces[next++] = (struct MHD_IoVec){tensor->data, td_tensor_bytes(tensor)};
        *bytes += td_tensor_bytes(tensor);
    }
    struct MHD_Response *response =
        MHD_create_response_from_iovec(pieces, (unsigned)count, NULL, NULL);
    block_release(pieces);
    char length[32];
    snprintf(length, sizeof length, "%zu", exchange->json.length);
    if (!response || MHD_add_response_header(response, JSON_LENGTH_HEADER, length) == MHD_YES)
        return response;
    MHD_destroy_response(response);
    return NULL;
}

static void add_headers(const struct http_connection *connection, struct MHD_Response *response) {
    bool has_binary = MHD_get_response_header(response, JSON_LENGTH_HEADER);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            has_binary ? "application/octet-stream" : "application/json");
    if (connection->exchange.status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, connection->allowed);
    if (connection->exchange.status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (service_of(connection)->draining)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
}

/* Only libmicrohttpd sees a reply move, so its own timeout watches the reader. That counts whole
 * seconds. Without memory even for an error, the connection is closed. */
static enum MHD_Result reply(struct http_connection *connection) {
    struct exchange *exchange = &connection->exchange;
    struct service *service = service_of(connection);
    size_t bytes;
    struct MHD_Response *response = exchange->json.failed ? NULL : make_response(exchange, &bytes);
    if (!response)
        return MHD_NO;
    add_headers(connection, response);
    enum MHD_Result queued = MHD_queue_response(connection->handle, exchange->status, response);
    MHD_destroy_response(response);
    MHD_set_connection_option(
        connection->handle, MHD_CONNECTION_OPTION_TIMEOUT,
        (unsigned)(align_up(service->settings->stall_timeout_ns, SECOND) / SECOND));
    service->counters.sent_bytes += bytes;
    connection->state = HTTP_SENDING;
    return queued;
}

/* Receiving. */

void *http_on_request_line(void *unused, const char *uri, struct MHD_Connection *handle) {
    (void)unused, (void)uri;
    struct http_connection *connection =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (connection)
        connection->state = HTTP_HEADERS;
    return connection;
}

/* libmicrohttpd takes a reply either before the body or after all of it. */
static enum MHD_Result on_headers(struct http_connection *connection, const char *method,
                                  const char *path) {
    bool is_chunked = header(connection, MHD_HTTP_HEADER_TRANSFER_ENCODING);
    struct http_head head = {method,
                             path,
                             header(connection, MHD_HTTP_HEADER_HOST),
                             header(connection, MHD_HTTP_HEADER_ORIGIN),
                             header(connection, MHD_HTTP_HEADER_AUTHORIZATION),
                             is_chunked ? NULL : header(connection, MHD_HTTP_HEADER_CONTENT_LENGTH),
                             header(connection, MHD_HTTP_HEADER_CONTENT_ENCODING),
                             header(connection, JSON_LENGTH_HEADER),
                             connection->is_tcp};
    connection->is_trusted |= route_request(&connection->exchange, &head, &connection->allowed);
    connection->state = HTTP_BODY;
    connection->has_unread_body =
        connection->exchange.stage == STAGE_ANSWERED &&
        (is_chunked || header(connection, MHD_HTTP_HEADER_EXPECT) ||
         (head.content_length && strtoull(head.content_length, NULL, 10) > DISCARDED_BYTES));
    return connection->has_unread_body ? reply(connection) : MHD_YES;
}

static void on_bytes(struct http_connection *connection, const char *bytes, size_t length) {
    exchange_receive(&connection->exchange, bytes, length);
    service_of(connection)->counters.received_bytes += length;
    connection->progress_bytes += length;
    if (connection->progress_bytes >= PROGRESS_BYTES)
        connection->progress_bytes = connection->quiet_ticks = 0;
}

enum MHD_Result http_on_request(void *unused, struct MHD_Connection *handle, const char *path,
                                const char *method, const char *version, const char *bytes,
                                size_t *length, void **state) {
    (void)unused, (void)version;
    struct http_connection *connection = *state;
    if (!connection)
        return MHD_NO;
    if (connection->state == HTTP_HEADERS)
        return on_headers(connection, method, path);
    if (*length > 0) {
        on_bytes(connection, bytes, *length);
        *length = 0;
        return MHD_YES;
    }
    exchange_end_body(&connection->exchange);
    exchange_work(&connection->exchange);
    if (connection->exchange.stage == STAGE_ANSWERED)
        return reply(connection);
    connection->state = HTTP_SUSPENDED;
    MHD_suspend_connection(handle);
    return MHD_YES;
}

bool http_connection_work(struct http_connection *connection) {
    exchange_work(&connection->exchange);
    if (connection->state != HTTP_SUSPENDED || connection->exchange.stage != STAGE_ANSWERED)
        return false;
    connection->state = HTTP_SENDING;
    MHD_resume_connection(connection->handle);
    return true;
}

static void note_stall(const struct http_connection *connection, const char *how) {
    service_of(connection)->counters.stalled++;
    log_event(LOG_WARNING, "an HTTP connection from %s: stalled: %s",
              socket_peer(connection->socket).string, how);
}

void http_on_completed(void *unused, struct MHD_Connection *handle, void **state,
                       enum MHD_RequestTerminationCode cause) {
    (void)unused;
    struct http_connection *connection = *state;
    if (!connection)
        return;
    if (cause == MHD_REQUEST_TERMINATED_TIMEOUT_REACHED)
        note_stall(connection, "it does not read its reply");
    /* One that has timed out keeps its timeout, or libmicrohttpd would not come back to free it. */
    if (cause == MHD_REQUEST_TERMINATED_COMPLETED_OK)
        MHD_set_connection_option(handle, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    exchange_reset(&connection->exchange);
    connection->state = HTTP_IDLE;
    connection->progress_bytes = connection->quiet_ticks = 0;
}

/* Time is counted in ticks, so a pause of the daemon counts as one. libmicrohttpd has no call to
 * close a connection, but does so once its socket is shut down. */
void http_connection_tick(struct http_connection *connection) {
    uint64_t stall_ns = service_of(connection)->settings->stall_timeout_ns;
    if (connection->state == HTTP_SUSPENDED) {
        if (poll(&(struct pollfd){connection->socket, POLLRDHUP}, 1, 0) > 0)
            exchange_cancel(&connection->exchange, "the client hung up");
    } else if (connection->state != HTTP_SENDING &&
               connection->quiet_ticks++ == stall_ns / (HTTP_TICK_MS * MILLISECOND) + 1) {
        if (connection->state != HTTP_IDLE)
            note_stall(connection, "its request is half sent");
        shutdown(connection->socket, SHUT_RDWR);
    }
}
