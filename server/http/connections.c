#include "server/http/connections.h"

#include "server/http/connection.h"
#include "server/sockets/socket.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static struct http_connection *connection_at(list *link) {
    return CONTAINER_OF(link, struct http_connection, link);
}

static void on_tick(uv_timer_t *timer) {
    struct http_connections *http = CONTAINER_OF(timer, struct http_connections, tick);
    bool goes_on = false;
    LIST_EACH (link, &http->all) {
        if (http_connection_is_watched(connection_at(link))) {
            http_connection_tick(connection_at(link));
            goes_on = true;
        }
    }
    if (!goes_on)
        uv_timer_stop(timer);
}

static void on_activity(struct http_server *server) {
    struct http_connections *http = CONTAINER_OF(server, struct http_connections, server);
    http->was_active = true;
    if (!uv_is_active((uv_handle_t *)&http->tick))
        uv_timer_start(&http->tick, on_tick, HTTP_TICK_MS, HTTP_TICK_MS);
}

/* Without memory it gives NULL, and the connection is closed. */
static struct http_connection *add(struct http_connections *http, struct MHD_Connection *handle) {
    struct service *service = http->others->service;
    int socket = http_socket_of(handle);
    struct http_connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    exchange_init(&connection->exchange, service, &http->due);
    connection->handle = handle;
    connection->socket = socket;
    connection->is_tcp = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
                             ->client_addr->sa_family != AF_UNIX;
    list_init(&connection->link);
    list_append(&http->all, &connection->link);
    http->count++;
    service->counters.connections++;
    return connection;
}

static void on_connection(void *context, struct MHD_Connection *handle, void **state,
                          enum MHD_ConnectionNotificationCode event) {
    struct http_connections *http = context;
    struct http_connection *connection = *state;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = add(http, handle);
    } else if (connection) {
        int copy = connection->has_unread_body && http->server.daemon
                       ? fcntl(connection->socket, F_DUPFD_CLOEXEC, 0)
                       : -1;
        if (copy >= 0)
            connections_linger(http->others, copy, connection->is_tcp);
        exchange_destroy(&connection->exchange);
        list_remove(&connection->link);
        free(connection);
        http->count--;
        http->others->service->counters.connections--;
    }
}

static void on_client(void *context, int socket, bool is_tcp, bool has_room) {
    struct http_connections *http = context;
    struct service *service = http->others->service;
    service->counters.accepted++;
    if (has_room && service->counters.connections < service->settings->max_connections) {
        if (is_tcp)
            socket_tune_tcp(socket);
        http_server_add(&http->server, socket);
        return;
    }
    static const char message[] = "the daemon has no room for another connection";
    service->counters.fatal[TD_OVERLOADED]++;
    log_event(LOG_WARNING, "%s", message);
    socket_send_http_error(socket, "503 Service Unavailable", message);
    if (has_room)
        connections_linger(http->others, socket, is_tcp);
    else
        socket_close(socket);
}

/* A path is decoded only once it has been cut into its parts. */
static size_t leave_encoded(void *unused, struct MHD_Connection *handle, char *text) {
    (void)unused, (void)handle;
    return strlen(text);
}

static struct MHD_Daemon *start_daemon(struct http_connections *http) {
    return MHD_start_daemon(HTTP_SERVER_FLAGS | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL,
                            http_on_request, NULL, MHD_OPTION_NOTIFY_CONNECTION, on_connection,
                            http, MHD_OPTION_URI_LOG_CALLBACK, http_on_request_line, NULL,
                            MHD_OPTION_NOTIFY_COMPLETED, http_on_completed, NULL,
                            MHD_OPTION_UNESCAPE_CALLBACK, leave_encoded, NULL,
                            MHD_OPTION_CONNECTION_LIMIT, INT_MAX, MHD_OPTION_END);
}

bool http_start(struct http_connections *http, struct connections *others, td_error *error) {
    struct service *service = others->service;
    const struct settings *settings = service->settings;
    struct endpoints *endpoints = &http->server.listener.endpoints;
    http->others = others;
    list_init(&http->all);
    list_init(&http->due);
    if (settings->http_count == 0)
        return true;
    uv_timer_init(service->loop, &http->tick);
    http->server.on_activity = on_activity;
    endpoints->socket_mode = settings->socket_mode;
    endpoints->loopback_only = settings->token_length == 0 && !settings->http_no_token;
    for (size_t i = 0; i < settings->http_count; i++) {
        if (!endpoints_open(endpoints, &settings->http[i], error))
            return td_blame("--http", error);
        log_event(LOG_INFO, "HTTP on %s", settings->http[i].text);
    }
    return http_server_start(&http->server, start_daemon(http), service->loop, on_client, http,
                             error);
}

void http_serve(struct http_connections *http) {
    list due;
    list_init(&due);
    list_append_all(&due, &http->due);
    bool runs = http->server.has_more;
    LIST_EACH (link, &due)
        runs |= http_connection_work(
            CONTAINER_OF(link, struct http_connection, exchange.session.due_link));
    if (runs)
        http_server_run(&http->server);
    http->was_active = false;
}

bool http_is_busy(const struct http_connections *http) {
    LIST_EACH (link, &http->all) {
        if (connection_at(link)->state >= HTTP_SUSPENDED)
            return true;
    }
    return false;
}

void http_cancel_all(struct http_connections *http, const char *reason) {
    LIST_EACH (link, &http->all)
        exchange_cancel(&connection_at(link)->exchange, reason);
}

void http_close_all(struct http_connections *http) {
    listener_stop(&http->server.listener);
    LIST_EACH (link, &http->all)
        shutdown(connection_at(link)->socket, SHUT_RDWR);
}
