#include "server/sockets/pool.h"

#include "server/sockets/socket.h"
#include "server/sockets/watch.h"

#include <inttypes.h>
#include <unistd.h>

enum { MAX_CLOSING = 1024 }; /* beyond --max-connections; more are refused without lingering */

void connections_init(connections *pool, service *shared) {
    *pool = (connections){.service = shared};
    list_init(&pool->all);
}

void connections_add(connections *pool, int socket, bool is_tcp) {
    size_t limit = pool->service->settings->max_connections;
    connection *peer = pool->count < limit + MAX_CLOSING
                           ? connection_new(pool->service, socket, is_tcp, ++pool->last_number)
                           : NULL;
    if (!peer) {
        connections_refuse(pool, socket);
        return;
    }
    list_append(&pool->all, &peer->link);
    pool->count++;
    log_event(LOG_DEBUG, "connection %" PRIu64 ": opened from %s", peer->number,
              socket_peer(socket).string);
    if (is_tcp)
        socket_tune_tcp(socket);
    session_wake(&peer->session);
    if (pool->service->tally.connections > limit) {
        td_error error;
        td_error_set(&error, TD_OVERLOADED, "the daemon has its limit of %zu connections", limit);
        connection_begin_closing(peer, &error);
    }
}

void connections_refuse(connections *pool, int socket) {
    static const td_error error = {TD_OVERLOADED, "the daemon has no room for another connection"};
    pool->service->tally.fatal[error.code]++;
    log_event(LOG_WARNING, "%s", error.message);
    socket_send_fatal(socket, &error);
    close(socket);
}

static void settle(connections *pool, connection *peer) {
    session *client = &peer->session;
    connection_send(peer);
    connection_wind_down(peer);
    list_remove(&client->due_link);

    if (peer->state != CLOSED) {
        if (connection_watch(peer))
            pool->transfer_ns = uv_hrtime();
        if (session_can_advance(client) ||
            (input_has_unscanned(&peer->input) && session_takes_messages(client)))
            session_wake(client);
    } else if (session_is_idle(client)) {
        connection_free(peer);
        pool->count--;
    }
}

/* All read before any writes: a client with many connections is then woken once, not for each. */
void connections_serve(connections *pool) {
    list turn;
    list_init(&turn);
    list_append_all(&turn, &pool->service->due);
    LIST_EACH (link, &turn)
        connection_work(CONTAINER_OF(link, connection, session.due_link));
    LIST_EACH (link, &turn)
        settle(pool, CONTAINER_OF(link, connection, session.due_link));
}

bool connections_are_busy(const connections *pool) {
    if (pool->service->tally.in_flight > 0)
        return true;
    LIST_EACH (link, &pool->all) {
        const connection *peer = CONTAINER_OF(link, connection, link);
        if (peer->session.output.unsent > 0 || input_has_unscanned(&peer->input))
            return true;
    }
    return false;
}

void connections_cancel_all(connections *pool, const char *reason) {
    LIST_EACH (link, &pool->all)
        session_cancel_all(&CONTAINER_OF(link, connection, link)->session, reason);
}

void connections_dismiss_all(connections *pool) {
    static const td_error cut_off = {TD_SHUTTING_DOWN, "the daemon is shutting down"};
    LIST_EACH (link, &pool->all) {
        connection *peer = CONTAINER_OF(link, connection, link);
        if (peer->state != OPEN)
            continue;
        bool is_asking = input_has_part(&peer->input) || socket_has_unread(peer->socket);
        connection_begin_closing(peer, is_asking ? &cut_off : NULL);
    }
}

void connections_close_all(connections *pool) {
    LIST_EACH (link, &pool->all)
        connection_close(CONTAINER_OF(link, connection, link));
}
