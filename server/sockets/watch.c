#include "server/sockets/watch.h"

#include "server/base/units.h"
#include "server/sockets/socket.h"

#include <inttypes.h>

#define TICK_MS 250
#define LINGER_TICK_MS 20
#define LINGER_NS (5 * SECOND)
#define AUTH_NS (5 * SECOND)
#define ALIVE_NS SECOND
#define PROGRESS_BYTES KIB
#define TRANSFER_BYTES (16 * KIB)

static void note_progress(struct progress *transfer, bool is_under_way) {
    if (!is_under_way)
        *transfer = (struct progress){0};
    else if (transfer->since_ns == 0 || transfer->bytes >= PROGRESS_BYTES)
        *transfer = (struct progress){.since_ns = uv_hrtime()};
}

static bool has_stalled(const struct connection *connection, const struct progress *transfer,
                        uint64_t now_ns) {
    return transfer->since_ns != 0 &&
           now_ns > transfer->since_ns + connection->service->settings->stall_timeout_ns;
}

/* Without reading, only a write can show that a TCP client is gone. */
static bool needs_probing(const struct connection *connection) {
    return connection->state == OPEN &&
           (connection->input_ended || (connection->is_tcp && !connection_wants_bytes(connection)));
}

static void probe(struct connection *connection, uint64_t now_ns) {
    if (!needs_probing(connection) || connection->rpc.output.unsent > 0 ||
        now_ns < connection->alive_ns)
        return;
    msgpack_pack_array(output_notification(&connection->rpc.output, "alive"), 0);
    connection->alive_ns = now_ns + ALIVE_NS;
}

static bool has_lingered(const struct connection *connection, uint64_t now_ns) {
    bool settled = now_ns > connection->heard_ns + connection->silence_ns &&
                   !(connection->is_tcp && socket_has_unacknowledged(connection->socket));
    return settled || now_ns - connection->state_since_ns > LINGER_NS;
}

/* A read or a write shows a hang-up. libuv reports none unless it is waiting for one of those. */
static bool is_gone(const struct connection *connection) {
    return connection->state != CLOSED && connection->watched == 0 &&
           socket_has_hung_up(connection->socket);
}

static uint64_t tick_ms(const struct connection *connection) {
    uint64_t stall_ms = connection->service->settings->stall_timeout_ns / MILLISECOND;
    return connection->state == OPEN ? MIN(TICK_MS, stall_ms / 4 + 1) : LINGER_TICK_MS;
}

/* A tick is late by as long as the daemon was paused or busy. No client could make progress in that
 * time, so it counts towards no timeout. */
static void discount_delay(struct connection *connection, uint64_t now_ns) {
    uint64_t delay_ns = now_ns - MIN(now_ns, connection->tick_ns);
    uint64_t *starts_ns[] = {&connection->receiving.since_ns, &connection->sending.since_ns,
                             &connection->state_since_ns, &connection->heard_ns};
    for (size_t i = 0; i < LENGTH_OF(starts_ns); i++) {
        if (*starts_ns[i] != 0)
            *starts_ns[i] = MIN(now_ns, *starts_ns[i] + delay_ns);
    }
}

static void on_tick(uv_timer_t *timer) {
    struct connection *connection = timer->data;
    uint64_t now_ns = uv_hrtime();
    discount_delay(connection, now_ns);
    /* A socket is reported writable only when most of its buffer is free, so a slow reader's
     * progress shows only in a write that is tried regardless. */
    connection->blocked = false;
    connection_send(connection);
    note_progress(&connection->sending,
                  connection->rpc.output.unsent > 0 || connection->rpc.output.starved);
    session_wake(&connection->rpc.session);
    bool deaf = has_stalled(connection, &connection->sending, now_ns);
    if (is_gone(connection) ||
        (connection->state == LINGERING && has_lingered(connection, now_ns))) {
        connection_close(connection);
    } else if (connection->state != CLOSED &&
               (deaf || has_stalled(connection, &connection->receiving, now_ns))) {
        connection->service->counters.stalled++;
        log_event(LOG_WARNING, "connection %" PRIu64 " from %s: stalled: %s", connection->number,
                  socket_peer(connection->socket).string,
                  deaf ? "it does not read its output" : "its request is half sent");
        connection_close(connection);
    } else if (connection->state == OPEN && !connection->rpc.authenticated &&
               now_ns - connection->state_since_ns > AUTH_NS) {
        connection_begin_closing(connection,
                                 &(td_error){TD_UNAUTHENTICATED, "no auth came within 5 s"});
    } else {
        probe(connection, now_ns);
    }
}

static void on_poll(uv_poll_t *poll, int status, int events) {
    struct connection *connection = poll->data;
    if (status < 0) {
        connection_close(connection);
        return;
    }
    connection->readable |= events & UV_READABLE;
    connection->blocked &= !(events & UV_WRITABLE);
    session_wake(&connection->rpc.session);
}

static void watch_socket(struct connection *connection, bool reads, bool writes) {
    int events = (reads ? UV_READABLE : 0) | (writes ? UV_WRITABLE : 0);
    if (events == connection->watched)
        return;
    connection->watched = events;
    if (events)
        uv_poll_start(&connection->poll, events, on_poll);
    else
        uv_poll_stop(&connection->poll);
    if (is_gone(connection))
        connection_close(connection);
}

static void watch_time(struct connection *connection, bool has_part, bool has_output) {
    note_progress(&connection->receiving, has_part);
    note_progress(&connection->sending, has_output);
    bool probes = needs_probing(connection);
    if (!probes || connection->alive_ns == 0)
        connection->alive_ns = probes ? uv_hrtime() + ALIVE_NS : 0;

    if (connection->state == OPEN && connection->rpc.authenticated && !has_part && !has_output &&
        !probes && connection->watched != 0) {
        uv_timer_stop(&connection->timer);
    } else if (!uv_is_active((uv_handle_t *)&connection->timer)) {
        connection->tick_ns = uv_hrtime() + tick_ms(connection) * MILLISECOND;
        uv_timer_start(&connection->timer, on_tick, tick_ms(connection), 0);
    }
}

bool connection_watch(struct connection *connection) {
    bool reads = connection_wants_bytes(connection);
    bool has_output =
        connection->rpc.output.unsent > 0 || (connection->state == CLOSING && connection->blocked);
    bool has_part = reads && input_has_part(&connection->input);
    bool has_moved = (has_part && connection->receiving.bytes >= TRANSFER_BYTES) ||
                     (has_output && connection->sending.bytes >= TRANSFER_BYTES);
    watch_socket(connection, reads, has_output);
    if (connection->state != CLOSED)
        watch_time(connection, has_part, has_output);
    return has_moved;
}
