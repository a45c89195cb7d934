#include "server/sockets/connection.h"

#include "server/base/units.h"
#include "server/sockets/socket.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define TURN_NS (200 * MICROSECOND)

/* Closing with unread input resets a TCP connection, and fails the write of a client that has yet
 * to read why. So the daemon reads on until the client closes, or has been silent for a while. */
#define SILENCE_AFTER_FATAL_NS SECOND

/* So much is still read from a backlogged client, since its `cancel` may be next. */
#define BACKLOG_GRACE_BYTES (64 * KIB)

connection *connection_new(service *shared, int socket, bool is_tcp, uint64_t number) {
    connection *peer = calloc(1, sizeof *peer);
    if (!peer || uv_poll_init(shared->loop, &peer->poll, socket) != 0) {
        free(peer);
        return NULL;
    }
    uv_timer_init(shared->loop, &peer->timer);
    peer->poll.data = peer->timer.data = peer;
    peer->open_handles = 2;
    peer->number = number;
    peer->socket = socket;
    peer->is_tcp = is_tcp;
    peer->state_since_ns = uv_hrtime();
    session_init(&peer->session, shared, !is_tcp || shared->settings->token_length == 0);
    input_init(&peer->input, &shared->memory, shared->landing, shared->settings->max_message);
    list_init(&peer->link);
    shared->tally.connections++;
    shared->tally.accepted++;
    return peer;
}

static void set_state(connection *peer, connection_state state) {
    if (peer->state == OPEN)
        peer->session.service->tally.connections--;
    peer->state = state;
    peer->state_since_ns = peer->heard_ns = uv_hrtime();
    session_wake(&peer->session);
}

static void on_handle_closed(uv_handle_t *handle) {
    connection *peer = handle->data;
    if (--peer->open_handles == 0)
        free(peer);
}

void connection_free(connection *peer) {
    session_destroy(&peer->session);
    list_remove(&peer->link);
    uv_close((uv_handle_t *)&peer->timer, on_handle_closed);
}

void connection_close(connection *peer) {
    if (peer->state == CLOSED)
        return;
    log_event(LOG_DEBUG, "connection %" PRIu64 ": closed", peer->number);
    set_state(peer, CLOSED);
    session_end(&peer->session, NULL);
    output_clear(&peer->session.output);
    input_clear(&peer->input);
    uv_timer_stop(&peer->timer);
    uv_close((uv_handle_t *)&peer->poll, on_handle_closed);
    close(peer->socket);
}

void connection_begin_closing(connection *peer, const td_error *fatal) {
    if (fatal) {
        peer->session.service->tally.fatal[fatal->code]++;
        peer->silence_ns = SILENCE_AFTER_FATAL_NS;
        log_event(LOG_WARNING, "connection %" PRIu64 " from %s: %s: %s", peer->number,
                  socket_peer(peer->socket).string, td_code_name(fatal->code), fatal->message);
    }
    set_state(peer, CLOSING);
    session_end(&peer->session, fatal);
    input_clear(&peer->input);
}

/* Receiving. */

bool connection_wants_bytes(const connection *peer) {
    if (peer->state != OPEN)
        return !peer->input_ended;
    return !peer->input_ended && session_takes_messages(&peer->session) &&
           (!session_is_backlogged(&peer->session) || peer->backlog_read < BACKLOG_GRACE_BYTES);
}

static void note_end(connection *peer, socket_status status) {
    if (status == SOCKET_GONE) {
        connection_close(peer);
    } else if (status == SOCKET_ENDED) {
        peer->input_ended = true;
        input_clear(&peer->input);
    }
}

static void discard(connection *peer) {
    size_t bytes;
    struct iovec room = {peer->session.service->landing, LANDING_BYTES};
    note_end(peer, socket_discard(peer->socket, room, &bytes));
    peer->heard_ns = uv_hrtime();
}

static void receive(connection *peer) {
    size_t bytes;
    td_error error;
    socket_status status = socket_receive(peer->socket, input_room(&peer->input), &bytes,
                                          &peer->session.descriptors, &error);
    input_add(&peer->input, bytes);
    peer->session.service->tally.received_bytes += bytes;
    peer->receiving.bytes += bytes;
    peer->backlog_read = session_is_backlogged(&peer->session) ? peer->backlog_read + bytes : 0;
    if (status == SOCKET_FATAL)
        connection_begin_closing(peer, &error);
    note_end(peer, status);
}

static bool handle_messages(connection *peer, uint64_t until_ns, td_error *error) {
    session *client = &peer->session;
    size_t max_message = client->service->settings->max_message;
    uint64_t now_ns = uv_hrtime();
    while (input_has_unscanned(&peer->input) && session_takes_messages(client)) {
        message next;
        peer->input.scanner.max_bytes =
            client->authenticated ? max_message : UNAUTHENTICATED_MESSAGE_BYTES;
        td_scan_status status = input_next(&peer->input, &next, error);
        if (status == TD_SCAN_MORE)
            break;
        if (status == TD_SCAN_FAILED || !session_handle(client, &next, now_ns, error))
            return false;
        peer->receiving = (progress){0};
        now_ns = uv_hrtime();
        if (now_ns >= until_ns)
            break;
    }
    return input_park(&peer->input, error);
}

void connection_work(connection *peer) {
    uint64_t until_ns = uv_hrtime() + TURN_NS;
    session_advance(&peer->session, until_ns);
    bool reads = peer->readable && peer->state != CLOSED && connection_wants_bytes(peer) &&
                 !input_has_unscanned(&peer->input);
    peer->readable = false;
    if (reads && peer->state == OPEN)
        receive(peer);
    else if (reads)
        discard(peer);
    td_error error;
    if (peer->state == OPEN && (reads || input_has_unscanned(&peer->input)) &&
        !handle_messages(peer, until_ns, &error))
        connection_begin_closing(peer, &error);
}

/* Sending, and what follows from having sent. */

void connection_send(connection *peer) {
    output *out = &peer->session.output;
    if (out->unsent == 0 || peer->blocked)
        return;
    size_t bytes;
    if (socket_send(peer->socket, out, &bytes) == SOCKET_GONE) {
        connection_close(peer);
        return;
    }
    peer->session.service->tally.sent_bytes += bytes;
    peer->sending.bytes += bytes;
    peer->blocked = out->unsent > 0;
}

void connection_wind_down(connection *peer) {
    session *client = &peer->session;
    if (peer->state == OPEN &&
        (client->output.starved || (peer->input_ended && session_is_idle(client))))
        connection_begin_closing(peer, NULL);
    /* Until its jobs have stopped, a client could not know that its shared memory is let alone. */
    if (peer->state == CLOSING && client->output.unsent == 0 && session_is_idle(client)) {
        static const td_error starved = {TD_OVERLOADED, "no memory for a response"};
        peer->blocked = client->output.starved && !socket_send_fatal(peer->socket, &starved);
        if (peer->blocked)
            return;
        shutdown(peer->socket, SHUT_WR);
        set_state(peer, LINGERING);
    }
    if (peer->state == LINGERING && peer->input_ended)
        connection_close(peer);
}
