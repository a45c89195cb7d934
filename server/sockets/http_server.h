/* libmicrohttpd on the event loop, with the daemon's own listener. It never blocks, and needs no
 * lock. For the loop thread only. */
#pragma once

#include "server/sockets/listener.h"

#include <microhttpd.h>

#define HTTP_SERVER_FLAGS (MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET)

/* Zeroed at first. The caller opens the listener's endpoints, and may set `on_activity`. */
struct http_server {
    struct listener listener;
    void (*on_activity)(struct http_server *server); /* after each run */
    struct MHD_Daemon *daemon;
    uv_poll_t poll;
    uv_timer_t timer;
    bool has_more; /* it could run again at once, and otherwise does so in a millisecond */
};

/* Takes over a daemon with HTTP_SERVER_FLAGS, or NULL if that failed to start. Whether or not this
 * fails, http_server_stop follows. */
bool http_server_start(struct http_server *server, struct MHD_Daemon *daemon, uv_loop_t *loop,
                       accept_handler *accepted, void *context, td_error *error);

/* For the accept handler. It takes the socket over. */
void http_server_add(struct http_server *server, int socket);

/* It runs by itself when a socket is ready, but not when a connection is resumed. */
void http_server_run(struct http_server *server);

/* No connection may be suspended. The memory must last until the loop has closed its handles. */
void http_server_stop(struct http_server *server);

int http_socket_of(struct MHD_Connection *connection);
