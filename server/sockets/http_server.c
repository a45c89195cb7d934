#include "server/sockets/http_server.h"

#include "server/base/list.h"
#include "server/base/units.h"

#include <unistd.h>

/* A run reads only some 16 KiB from each connection, so runs follow one another for this long. */
#define TURN_NS (300 * MICROSECOND)

static void on_timer(uv_timer_t *timer) {
    http_server_run(CONTAINER_OF(timer, struct http_server, timer));
}

static void on_poll(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    http_server_run(CONTAINER_OF(poll, struct http_server, poll));
}

void http_server_run(struct http_server *server) {
    uint64_t until_ns = uv_hrtime() + TURN_NS;
    MHD_UNSIGNED_LONG_LONG wait_ms;
    bool has_timeout;
    do {
        MHD_run(server->daemon);
        has_timeout = MHD_get_timeout(server->daemon, &wait_ms) == MHD_YES;
        server->has_more = has_timeout && wait_ms == 0;
    } while (server->has_more && uv_hrtime() < until_ns);
    /* libuv would run a timer of 0 ms again at once, without polling in between. */
    if (has_timeout)
        uv_timer_start(&server->timer, on_timer, wait_ms + 1, 0);
    else
        uv_timer_stop(&server->timer);
    if (server->on_activity)
        server->on_activity(server);
}

void http_server_add(struct http_server *server, int socket) {
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    if (getpeername(socket, (struct sockaddr *)&address, &length) != 0) {
        close(socket);
        return;
    }
    MHD_add_connection(server->daemon, socket, (struct sockaddr *)&address, length);
    http_server_run(server);
}

bool http_server_start(struct http_server *server, struct MHD_Daemon *daemon, uv_loop_t *loop,
                       accept_handler *accepted, void *context, td_error *error) {
    if (!daemon || uv_poll_init(loop, &server->poll,
                                MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd)) {
        MHD_stop_daemon(daemon);
        return td_fail(error, TD_SYSTEM, "cannot start an HTTP server");
    }
    server->daemon = daemon;
    uv_timer_init(loop, &server->timer);
    uv_poll_start(&server->poll, UV_READABLE, on_poll);
    return listener_start(&server->listener, loop, accepted, context, error);
}

void http_server_stop(struct http_server *server) {
    struct MHD_Daemon *daemon = server->daemon;
    listener_stop(&server->listener);
    if (!daemon)
        return;
    server->daemon = NULL;
    server->has_more = false;
    uv_close((uv_handle_t *)&server->poll, NULL);
    uv_close((uv_handle_t *)&server->timer, NULL);
    MHD_stop_daemon(daemon);
}

int http_socket_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}
