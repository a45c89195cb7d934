/* All the connections of --http. These do for them what sockets/connections.h does for those of
 * MessagePack-RPC, and all count towards one limit. For the loop thread only. */
#pragma once

#include "server/sockets/connections.h"
#include "server/sockets/http_server.h"

struct http_connections {
    struct http_server server;
    struct connections *others; /* which take over a socket that has to linger */
    list all, due;
    size_t count;
    uv_timer_t tick;
    bool was_active; /* since the last http_serve */
};

/* On a zeroed one. Without --http, it only makes the calls below do nothing. Whether or not it
 * fails, http_server_stop follows, once no connection is busy. */
bool http_start(struct http_connections *http, struct connections *others, td_error *error);

static inline bool http_is_due(const struct http_connections *http) {
    return http->was_active || http->server.has_more || !list_is_empty(&http->due);
}

void http_serve(struct http_connections *http);

/* Whether any has a request in flight, or a reply to deliver. */
bool http_is_busy(const struct http_connections *http);

void http_cancel_all(struct http_connections *http, const char *reason);

/* Accepts no more, and closes each connection, whatever is unsent. */
void http_close_all(struct http_connections *http);
