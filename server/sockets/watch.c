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

static void note_progress(progress *transfer, bool is_under_way) {
    if (!is_under_way)
        *transfer = (progress){0};
    else if (transfer->since_ns == 0 || transfer->bytes >= PROGRESS_BYTES)
        *transfer = (progress){.since_ns = uv_hrtime()};
}

static bool has_stalled(const connection *peer, const progress *transfer, uint64_t now_ns) {
    return transfer->since_ns != 0 &&
           now_ns - transfer->since_ns > peer->session.service->settings->stall_timeout_ns;
}

/* Without reading, only a write can show that a TCP client is gone. */
static bool needs_probing(const connection *peer) {
    return peer->state == OPEN &&
           (peer->input_ended || (peer->is_tcp && !connection_wants_bytes(peer)));
}

static void probe(connection *peer, uint64_t now_ns) {
    if (!needs_probing(peer) || peer->session.output.unsent > 0 || now_ns < peer->alive_ns)
        return;
    msgpack_pack_array(output_notification(&peer->session.output, "alive"), 0);
    peer->alive_ns = now_ns + ALIVE_NS;
}

static bool has_lingered(const connection *peer, uint64_t now_ns) {
    bool settled = now_ns - peer->heard_ns > peer->silence_ns &&
                   !(peer->is_tcp && socket_has_unacknowledged(peer->socket));
    return settled || now_ns - peer->state_since_ns > LINGER_NS;
}

static uint64_t tick_ms(const connection *peer) {
    uint64_t stall_ms = peer->session.service->settings->stall_timeout_ns / MILLISECOND;
    return peer->state == OPEN ? MIN(TICK_MS, stall_ms / 4 + 1) : LINGER_TICK_MS;
}

static void on_tick(uv_timer_t *timer) {
    connection *peer = timer->data;
    /* A socket is reported writable only when most of its buffer is free, so a slow reader's
     * progress shows only in a write that is tried regardless. */
    peer->blocked = false;
    connection_send(peer);
    note_progress(&peer->sending, peer->session.output.unsent > 0 || peer->session.output.starved);
    session_wake(&peer->session);
    uint64_t now_ns = uv_hrtime();
    bool deaf = has_stalled(peer, &peer->sending, now_ns);
    if (peer->state == LINGERING && has_lingered(peer, now_ns)) {
        connection_close(peer);
    } else if (peer->state != CLOSED && (deaf || has_stalled(peer, &peer->receiving, now_ns))) {
        peer->session.service->tally.stalled++;
        log_event(LOG_WARNING, "connection %" PRIu64 " from %s: stalled: %s", peer->number,
                  socket_peer(peer->socket).string,
                  deaf ? "it does not read its output" : "its request is half sent");
        connection_close(peer);
    } else if (peer->state == OPEN && !peer->session.authenticated &&
               now_ns - peer->state_since_ns > AUTH_NS) {
        connection_begin_closing(peer, &(td_error){TD_UNAUTHENTICATED, "no auth came within 5 s"});
    } else {
        probe(peer, now_ns);
    }
}

static void on_poll(uv_poll_t *poll, int status, int events) {
    connection *peer = poll->data;
    if (status < 0 || (events & UV_PRIORITIZED)) {
        connection_close(peer);
        return;
    }
    peer->readable |= events & UV_READABLE;
    peer->blocked &= !(events & UV_WRITABLE);
    session_wake(&peer->session);
}

/* libuv reports a hang-up as whichever events are being watched. Urgent data, which no client
 * sends, stands in when there is no other. */
static void watch_socket(connection *peer, bool reads, bool writes) {
    int events = (reads ? UV_READABLE : 0) | (writes ? UV_WRITABLE : 0);
    events = events ? events : UV_PRIORITIZED;
    if (events != peer->watched)
        uv_poll_start(&peer->poll, events, on_poll);
    peer->watched = events;
}

static void watch_time(connection *peer, bool has_part, bool has_output) {
    note_progress(&peer->receiving, has_part);
    note_progress(&peer->sending, has_output);
    bool probes = needs_probing(peer);
    if (!probes || peer->alive_ns == 0)
        peer->alive_ns = probes ? uv_hrtime() + ALIVE_NS : 0;

    if (peer->state == OPEN && peer->session.authenticated && !has_part && !has_output && !probes)
        uv_timer_stop(&peer->timer);
    else if (!uv_is_active((uv_handle_t *)&peer->timer))
        uv_timer_start(&peer->timer, on_tick, tick_ms(peer), 0);
}

bool connection_watch(connection *peer) {
    bool reads = connection_wants_bytes(peer);
    bool has_output = peer->session.output.unsent > 0 || (peer->state == CLOSING && peer->blocked);
    bool has_part = reads && input_has_part(&peer->input);
    bool has_moved = (has_part && peer->receiving.bytes >= TRANSFER_BYTES) ||
                     (has_output && peer->sending.bytes >= TRANSFER_BYTES);
    watch_socket(peer, reads, has_output);
    watch_time(peer, has_part, has_output);
    return has_moved;
}
