/* An HTTP client's connection: what libmicrohttpd reports of it, joined to its exchange.
 *
 * While the exchange is busy, libmicrohttpd has the connection suspended, and so never closes it.
 * For the loop thread only. */
#pragma once

#include "server/http/routes.h"

#include <microhttpd.h>

enum { HTTP_TICK_MS = 100 };

struct http_connection {
    struct exchange exchange;
    list link; /* among all */
    struct MHD_Connection *handle;
    int socket;
    bool is_tcp;

    enum { HTTP_IDLE, HTTP_HEADERS, HTTP_BODY, HTTP_SUSPENDED, HTTP_SENDING } state;
    const char *allowed;   /* see route_request */
    bool is_trusted;       /* it has been let in once, so it may stay idle */
    bool has_unread_body;  /* it was answered early, and is closed after that */
    size_t progress_bytes; /* of the body, since quiet_ticks was last 0 */
    uint64_t quiet_ticks;
};

/* Callbacks of libmicrohttpd, whose socket context is the connection. */
void *http_on_request_line(void *unused, const char *uri, struct MHD_Connection *handle);
enum MHD_Result http_on_request(void *unused, struct MHD_Connection *handle, const char *path,
                                const char *method, const char *version, const char *bytes,
                                size_t *length, void **state);
void http_on_completed(void *unused, struct MHD_Connection *handle, void **state,
                       enum MHD_RequestTerminationCode cause);

/* For one whose session is due. Returns whether libmicrohttpd now has its reply to send. */
bool http_connection_work(struct http_connection *connection);

/* Whether it needs ticks. */
static inline bool http_connection_is_watched(const struct http_connection *connection) {
    return connection->state != HTTP_IDLE || !connection->is_trusted;
}

/* Every HTTP_TICK_MS: closes it if it has stalled, and cancels its request if it has hung up. */
void http_connection_tick(struct http_connection *connection);
