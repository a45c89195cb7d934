#include "server/sockets/connections.h"

#include "server/base/units.h"
#include "server/sockets/socket.h"
#include "server/sockets/watch.h"

#include <inttypes.h>
#include <unistd.h>

enum { MAX_CLOSING = 1024 }; /* beyond --max-connections; more are refused without lingering */

bool connections_init(struct connections *connections, struct service *service) {
    *connections = (struct connections){service, codec_new()};
    list_init(&connections->all);
    return connections->codec;
}

static struct connection *add(struct connections *connections, int socket, bool is_tcp) {
    struct service *service = connections->service;
    if (connections->count >= service->settings->max_connections + MAX_CLOSING)
        return NULL;
    struct connection *connection =
        connection_new(service, connections->codec, socket, is_tcp, ++connections->last_number);
    if (connection) {
        list_append(&connections->all, &connection->link);
        connections->count++;
    }
    return connection;
}

void connections_linger(struct connections *connections, int socket, bool is_tcp) {
    struct connection *connection = add(connections, socket, is_tcp);
    if (!connection) {
        socket_close(socket);
        return;
    }
    connection->silence_ns = SILENCE_AFTER_FATAL_NS;
    connection_begin_closing(connection, NULL);
}

void connections_add(struct connections *connections, int socket, bool is_tcp) {
    size_t limit = connections->service->settings->max_connections;
    struct connection *connection = add(connections, socket, is_tcp);
    if (!connection) {
        connections_refuse(connections, socket);
        return;
    }
    connections->service->counters.accepted++;
    log_event(LOG_DEBUG, "connection %" PRIu64 ": opened from %s", connection->number,
              socket_peer(socket).string);
    if (is_tcp)
        socket_tune_tcp(socket);
    session_wake(&connection->rpc.session);
    if (connections->service->counters.connections > limit) {
        td_error error;
        td_error_set(&error, TD_OVERLOADED, "the daemon has its limit of %zu connections", limit);
        connection_begin_closing(connection, &error);
    }
}

void connections_refuse(struct connections *connections, int socket) {
    static const td_error error = {TD_OVERLOADED, "the daemon has no room for another connection"};
    connections->service->counters.fatal[error.code]++;
    log_event(LOG_WARNING, "%s", error.message);
    socket_send_fatal(socket, &error);
    close(socket);
}

static void settle(struct connections *connections, struct connection *connection) {
    struct session *session = &connection->rpc.session;
    connection_send(connection);
    connection_wind_down(connection);
    list_remove(&session->due_link);

    if (connection->state != CLOSED) {
        if (connection_watch(connection))
            connections->transfer_ns = uv_hrtime();
        if (session_can_advance(session) ||
            (input_has_unscanned(&connection->input) && rpc_takes_messages(&connection->rpc)))
            session_wake(session);
    } else if (session_can_advance(session)) {
        session_wake(session);
    } else if (session_is_idle(session)) {
        connection_free(connection);
        connections->count--;
    }
}

/* All read before any writes: a client with many connections is then woken once, not for each. */
void connections_serve(struct connections *connections) {
    list turn;
    list_init(&turn);
    list_append_all(&turn, &connections->service->due);
    LIST_EACH (link, &turn)
        connection_work(CONTAINER_OF(link, struct connection, rpc.session.due_link));
    LIST_EACH (link, &turn)
        settle(connections, CONTAINER_OF(link, struct connection, rpc.session.due_link));
}

bool connections_are_busy(const struct connections *connections) {
    if (connections->service->counters.in_flight > 0)
        return true;
    LIST_EACH (link, &connections->all) {
        const struct connection *connection = CONTAINER_OF(link, struct connection, link);
        if (connection->rpc.output.unsent > 0 || input_has_unscanned(&connection->input))
            return true;
    }
    return false;
}

void connections_cancel_all(struct connections *connections, const char *reason) {
    LIST_EACH (link, &connections->all)
        session_cancel_all(&CONTAINER_OF(link, struct connection, link)->rpc.session, reason);
}

void connections_dismiss_all(struct connections *connections) {
    static const td_error cut_off = {TD_SHUTTING_DOWN, "the daemon is shutting down"};
    LIST_EACH (link, &connections->all) {
        struct connection *connection = CONTAINER_OF(link, struct connection, link);
        if (connection->state != OPEN)
            continue;
        bool is_asking =
            input_has_part(&connection->input) || socket_has_unread(connection->socket);
        connection_begin_closing(connection, is_asking ? &cut_off : NULL);
    }
}

void connections_close_all(struct connections *connections) {
    LIST_EACH (link, &connections->all)
        connection_close(CONTAINER_OF(link, struct connection, link));
}
