#include "server/sockets/connection.h"

#include "server/base/units.h"
#include "server/requests/session.h"
#include "server/sockets/socket.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define TURN_NS (200 * MICROSECOND)
#define TICK_MS 250
#define LINGER_TICK_MS 20
#define AUTH_NS (5 * SECOND)
#define ALIVE_NS SECOND
#define PROGRESS_BYTES KIB
#define TRANSFER_BYTES (16 * KIB)

/* Closing with unread input resets a TCP connection, and fails the write of a client that has yet
 * to read why. So the daemon reads on until the client closes, or has been silent for a while. */
#define SILENCE_AFTER_FATAL_NS SECOND
#define LINGER_NS (5 * SECOND)

/* So much is still read from a backlogged client, since its `cancel` may be next. */
#define BACKLOG_GRACE_BYTES (64 * KIB)

enum { MAX_CLOSING = 1024 }; /* beyond --max-connections; more are refused without lingering */

typedef enum {
    OPEN,
    CLOSING,   /* the session has ended; its output is being sent, and input is dropped */
    LINGERING, /* all is sent */
    CLOSED,    /* waiting for its jobs to stop */
} connection_state;

/* Of a transfer in one direction. */
typedef struct {
    uint64_t since_ns; /* when it began, or last moved enough; 0 while there is none */
    size_t bytes;
} progress;

typedef struct {
    session session;
    input input;
    connections *pool;
    list link;
    uint64_t number;
    int socket;
    bool is_tcp;
    connection_state state;

    uv_poll_t poll;
    uv_timer_t timer;
    int open_handles;
    int watched; /* the events that `poll` is started with */
    bool readable, input_ended;
    bool blocked; /* the last write left something, and the socket has not been writable since */
    size_t backlog_read;

    progress receiving, sending;
    uint64_t state_since_ns, heard_ns, alive_ns, silence_ns;
} connection;

static void set_state(connection *peer, connection_state state) {
    if (peer->state == OPEN)
        peer->pool->service->tally.connections--;
    peer->state = state;
    peer->state_since_ns = peer->heard_ns = uv_hrtime();
    session_wake(&peer->session);
}

static void on_handle_closed(uv_handle_t *handle) {
    connection *peer = handle->data;
    if (--peer->open_handles == 0)
        free(peer);
}

static void close_now(connection *peer) {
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

/* `fatal` may be NULL. */
static void begin_closing(connection *peer, const td_error *fatal) {
    if (fatal) {
        peer->pool->service->tally.fatal[fatal->code]++;
        peer->silence_ns = SILENCE_AFTER_FATAL_NS;
        log_event(LOG_WARNING, "connection %" PRIu64 " from %s: %s: %s", peer->number,
                  socket_peer(peer->socket).string, td_code_name(fatal->code), fatal->message);
    }
    set_state(peer, CLOSING);
    session_end(&peer->session, fatal);
    input_clear(&peer->input);
}

/* Receiving. */

static bool wants_bytes(const connection *peer) {
    if (peer->state != OPEN)
        return !peer->input_ended;
    return !peer->input_ended && session_takes_messages(&peer->session) &&
           (!session_is_backlogged(&peer->session) || peer->backlog_read < BACKLOG_GRACE_BYTES);
}

static void note_end(connection *peer, socket_status status) {
    if (status == SOCKET_GONE) {
        close_now(peer);
    } else if (status == SOCKET_ENDED) {
        peer->input_ended = true;
        input_clear(&peer->input);
    }
}

static void discard(connection *peer) {
    size_t bytes;
    struct iovec room = {peer->pool->service->landing, LANDING_BYTES};
    note_end(peer, socket_discard(peer->socket, room, &bytes));
    peer->heard_ns = uv_hrtime();
}

static void receive(connection *peer) {
    size_t bytes;
    td_error error;
    socket_status status = socket_receive(peer->socket, input_room(&peer->input), &bytes,
                                          &peer->session.descriptors, &error);
    input_add(&peer->input, bytes);
    peer->pool->service->tally.received_bytes += bytes;
    peer->receiving.bytes += bytes;
    peer->backlog_read = session_is_backlogged(&peer->session) ? peer->backlog_read + bytes : 0;
    if (status == SOCKET_FATAL)
        begin_closing(peer, &error);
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

static void work(connection *peer) {
    uint64_t until_ns = uv_hrtime() + TURN_NS;
    session_advance(&peer->session, until_ns);
    bool reads = peer->readable && peer->state != CLOSED && wants_bytes(peer) &&
                 !input_has_unscanned(&peer->input);
    peer->readable = false;
    if (reads && peer->state == OPEN)
        receive(peer);
    else if (reads)
        discard(peer);
    td_error error;
    if (peer->state == OPEN && (reads || input_has_unscanned(&peer->input)) &&
        !handle_messages(peer, until_ns, &error))
        begin_closing(peer, &error);
}

/* Sending, and what follows from having sent. */

static void send_output(connection *peer) {
    output *out = &peer->session.output;
    if (out->unsent == 0 || peer->blocked)
        return;
    size_t bytes;
    if (socket_send(peer->socket, out, &bytes) == SOCKET_GONE) {
        close_now(peer);
        return;
    }
    peer->pool->service->tally.sent_bytes += bytes;
    peer->sending.bytes += bytes;
    peer->blocked = out->unsent > 0;
}

static void move_towards_closed(connection *peer) {
    session *client = &peer->session;
    if (peer->state == OPEN &&
        (client->output.starved || (peer->input_ended && session_is_idle(client))))
        begin_closing(peer, NULL);
    /* Until its jobs have stopped, a client could not know that its shared memory is let alone. */
    if (peer->state == CLOSING && client->output.unsent == 0 && session_is_idle(client)) {
        if (client->output.starved)
            socket_send_fatal(peer->socket, &(td_error){TD_OVERLOADED, "no memory for a response"});
        shutdown(peer->socket, SHUT_WR);
        set_state(peer, LINGERING);
    }
    if (peer->state == LINGERING && peer->input_ended)
        close_now(peer);
}

/* Timeouts. */

static void note_progress(progress *transfer, bool is_under_way) {
    if (!is_under_way)
        *transfer = (progress){0};
    else if (transfer->since_ns == 0 || transfer->bytes >= PROGRESS_BYTES)
        *transfer = (progress){.since_ns = uv_hrtime()};
}

static bool has_stalled(const connection *peer, const progress *transfer, uint64_t now_ns) {
    return transfer->since_ns != 0 &&
           now_ns - transfer->since_ns > peer->pool->service->settings->stall_timeout_ns;
}

/* Without reading, only a write can show that a TCP client is gone. */
static bool needs_probing(const connection *peer) {
    return peer->state == OPEN && (peer->input_ended || (peer->is_tcp && !wants_bytes(peer)));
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
    uint64_t stall_ms = peer->pool->service->settings->stall_timeout_ns / MILLISECOND;
    return peer->state == OPEN ? MIN(TICK_MS, stall_ms / 4 + 1) : LINGER_TICK_MS;
}

static void on_tick(uv_timer_t *timer) {
    connection *peer = timer->data;
    /* A socket is reported writable only when most of its buffer is free, so a slow reader's
     * progress shows only in a write that is tried regardless. */
    peer->blocked = false;
    send_output(peer);
    note_progress(&peer->sending, peer->session.output.unsent > 0);
    session_wake(&peer->session);
    uint64_t now_ns = uv_hrtime();
    bool deaf = has_stalled(peer, &peer->sending, now_ns);
    if (peer->state == LINGERING && has_lingered(peer, now_ns)) {
        close_now(peer);
    } else if (peer->state != CLOSED && (deaf || has_stalled(peer, &peer->receiving, now_ns))) {
        peer->pool->service->tally.stalled++;
        log_event(LOG_WARNING, "connection %" PRIu64 " from %s: stalled: %s", peer->number,
                  socket_peer(peer->socket).string,
                  deaf ? "it does not read its output" : "its request is half sent");
        close_now(peer);
    } else if (peer->state == OPEN && !peer->session.authenticated &&
               now_ns - peer->state_since_ns > AUTH_NS) {
        begin_closing(peer, &(td_error){TD_UNAUTHENTICATED, "no auth came within 5 s"});
    } else {
        probe(peer, now_ns);
    }
}

/* Watching. */

static void on_poll(uv_poll_t *poll, int status, int events) {
    connection *peer = poll->data;
    if (status < 0 || (events & UV_PRIORITIZED)) {
        close_now(peer);
        return;
    }
    peer->readable |= events & UV_READABLE;
    peer->blocked &= !(events & UV_WRITABLE);
    session_wake(&peer->session);
}

/* libuv reports a hang-up as whichever events are being watched. Urgent data, which no client
 * sends, stands in when there is no other. */
static void watch(connection *peer) {
    bool reads = wants_bytes(peer), has_output = peer->session.output.unsent > 0;
    int events = (reads ? UV_READABLE : 0) | (has_output ? UV_WRITABLE : 0);
    events = events ? events : UV_PRIORITIZED;
    if (events != peer->watched)
        uv_poll_start(&peer->poll, events, on_poll);
    peer->watched = events;

    bool has_part = reads && input_has_part(&peer->input);
    if ((has_part && peer->receiving.bytes >= TRANSFER_BYTES) ||
        (has_output && peer->sending.bytes >= TRANSFER_BYTES))
        peer->pool->transfer_ns = uv_hrtime();
    note_progress(&peer->receiving, has_part);
    note_progress(&peer->sending, has_output);
    if (!needs_probing(peer) || peer->alive_ns == 0)
        peer->alive_ns = needs_probing(peer) ? uv_hrtime() + ALIVE_NS : 0;
    bool is_timed = peer->state != OPEN || !peer->session.authenticated || has_output ||
                    peer->receiving.since_ns != 0 || needs_probing(peer);
    if (!is_timed)
        uv_timer_stop(&peer->timer);
    else if (!uv_is_active((uv_handle_t *)&peer->timer))
        uv_timer_start(&peer->timer, on_tick, tick_ms(peer), 0);
}

static void settle(connection *peer) {
    session *client = &peer->session;
    send_output(peer);
    move_towards_closed(peer);
    list_remove(&client->due_link);
    if (peer->state != CLOSED) {
        watch(peer);
        if (session_can_advance(client) ||
            (input_has_unscanned(&peer->input) && session_takes_messages(client)))
            session_wake(client);
    } else if (session_is_idle(client)) {
        session_destroy(client);
        list_remove(&peer->link);
        peer->pool->count--;
        uv_close((uv_handle_t *)&peer->timer, on_handle_closed);
    }
}

/* All read before any writes: a client with many connections is then woken once, not for each. */
void connections_serve(connections *pool) {
    list turn;
    list_init(&turn);
    list_append_all(&turn, &pool->service->due);
    LIST_EACH(link, &turn)
    work(CONTAINER_OF(link, connection, session.due_link));
    LIST_EACH(link, &turn)
    settle(CONTAINER_OF(link, connection, session.due_link));
}

/* The pool. */

void connections_init(connections *pool, service *shared) {
    *pool = (connections){.service = shared};
    list_init(&pool->all);
}

static connection *connection_new(connections *pool, int socket, bool is_tcp) {
    service *shared = pool->service;
    connection *peer = calloc(1, sizeof *peer);
    if (!peer || uv_poll_init(shared->loop, &peer->poll, socket) != 0) {
        free(peer);
        return NULL;
    }
    uv_timer_init(shared->loop, &peer->timer);
    peer->poll.data = peer->timer.data = peer;
    peer->open_handles = 2;
    peer->pool = pool;
    peer->number = ++pool->last_number;
    peer->socket = socket;
    peer->is_tcp = is_tcp;
    peer->state_since_ns = uv_hrtime();
    session_init(&peer->session, shared, !is_tcp || shared->settings->token_length == 0);
    input_init(&peer->input, &shared->memory, shared->landing, shared->settings->max_message);
    list_init(&peer->link);
    list_append(&pool->all, &peer->link);
    pool->count++;
    shared->tally.connections++;
    shared->tally.accepted++;
    return peer;
}

void connections_add(connections *pool, int socket, bool is_tcp) {
    size_t limit = pool->service->settings->max_connections;
    connection *peer =
        pool->count < limit + MAX_CLOSING ? connection_new(pool, socket, is_tcp) : NULL;
    if (!peer) {
        connections_refuse(pool, socket);
        return;
    }
    log_event(LOG_DEBUG, "connection %" PRIu64 ": opened from %s", peer->number,
              socket_peer(socket).string);
    if (is_tcp)
        socket_tune_tcp(socket);
    session_wake(&peer->session);
    if (pool->service->tally.connections > limit) {
        td_error error;
        td_error_set(&error, TD_OVERLOADED, "the daemon has its limit of %zu connections", limit);
        begin_closing(peer, &error);
    }
}

void connections_refuse(connections *pool, int socket) {
    static const td_error error = {TD_OVERLOADED, "the daemon has no room for another connection"};
    pool->service->tally.fatal[error.code]++;
    log_event(LOG_WARNING, "%s", error.message);
    socket_send_fatal(socket, &error);
    close(socket);
}

bool connections_are_busy(const connections *pool) {
    if (pool->service->tally.in_flight > 0)
        return true;
    LIST_EACH(link, &pool->all) {
        const connection *peer = CONTAINER_OF(link, connection, link);
        if (peer->session.output.unsent > 0 || input_has_unscanned(&peer->input))
            return true;
    }
    return false;
}

void connections_cancel_all(connections *pool, const char *reason) {
    LIST_EACH(link, &pool->all)
    session_cancel_all(&CONTAINER_OF(link, connection, link)->session, reason);
}

void connections_dismiss_all(connections *pool) {
    static const td_error cut_off = {TD_SHUTTING_DOWN, "the daemon is shutting down"};
    LIST_EACH(link, &pool->all) {
        connection *peer = CONTAINER_OF(link, connection, link);
        if (peer->state != OPEN)
            continue;
        bool is_asking = input_has_part(&peer->input) || socket_has_unread(peer->socket);
        begin_closing(peer, is_asking ? &cut_off : NULL);
    }
}

void connections_close_all(connections *pool) {
    LIST_EACH(link, &pool->all)
    close_now(CONTAINER_OF(link, connection, link));
}
