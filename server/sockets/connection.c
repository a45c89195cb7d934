#include "server/sockets/connection.h"

#include "server/base/units.h"
#include "server/sockets/socket.h"

#include <inttypes.h>
#include <stdlib.h>

#define TURN_NS (200 * MICROSECOND)

/* So much is still read from a backlogged client, since its `cancel` may be next. */
#define BACKLOG_GRACE_BYTES (64 * KIB)

struct connection *connection_new(struct service *service, struct codec *codec, int socket,
                                  bool is_tcp, uint64_t number) {
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection || uv_poll_init(service->loop, &connection->poll, socket) != 0) {
        free(connection);
        return NULL;
    }
    uv_timer_init(service->loop, &connection->timer);
    connection->poll.data = connection->timer.data = connection;
    connection->open_handles = 2;
    connection->service = service;
    connection->codec = codec;
    connection->number = number;
    connection->socket = socket;
    connection->is_tcp = is_tcp;
    connection->state_since_ns = uv_hrtime();
    rpc_init(&connection->rpc, service, !is_tcp || service->settings->token_length == 0);
    connection->rpc.may_stop = !is_tcp && socket_peer_is_owner(socket);
    input_init(&connection->input, &service->budget, codec->landing,
               service->settings->max_message);
    list_init(&connection->link);
    service->counters.connections++;
    return connection;
}

static void set_state(struct connection *connection, connection_state state) {
    if (connection->state == OPEN)
        connection->service->counters.connections--;
    connection->state = state;
    connection->state_since_ns = connection->heard_ns = uv_hrtime();
    session_wake(&connection->rpc.session);
}

static void on_handle_closed(uv_handle_t *handle) {
    struct connection *connection = handle->data;
    if (--connection->open_handles == 0)
        free(connection);
}

void connection_free(struct connection *connection) {
    rpc_destroy(&connection->rpc);
    list_remove(&connection->link);
    uv_close((uv_handle_t *)&connection->timer, on_handle_closed);
}

void connection_close(struct connection *connection) {
    if (connection->state == CLOSED)
        return;
    log_event(LOG_DEBUG, "connection %" PRIu64 ": closed", connection->number);
    set_state(connection, CLOSED);
    rpc_end(&connection->rpc, NULL);
    output_clear(&connection->rpc.output);
    input_clear(&connection->input);
    uv_timer_stop(&connection->timer);
    uv_close((uv_handle_t *)&connection->poll, on_handle_closed);
    socket_close(connection->socket);
}

void connection_begin_closing(struct connection *connection, const td_error *fatal) {
    if (fatal) {
        connection->service->counters.fatal[fatal->code]++;
        connection->silence_ns = SILENCE_AFTER_FATAL_NS;
        log_event(LOG_WARNING, "connection %" PRIu64 " from %s: %s: %s", connection->number,
                  socket_peer(connection->socket).string, td_code_name(fatal->code),
                  fatal->message);
    }
    set_state(connection, CLOSING);
    rpc_end(&connection->rpc, fatal);
    input_clear(&connection->input);
}

/* Receiving. */

bool connection_wants_bytes(const struct connection *connection) {
    if (connection->state != OPEN)
        return !connection->input_ended;
    return !connection->input_ended && rpc_takes_messages(&connection->rpc) &&
           (!session_is_backlogged(&connection->rpc.session) ||
            connection->backlog_read < BACKLOG_GRACE_BYTES);
}

static void note_end(struct connection *connection, socket_status status) {
    if (status == SOCKET_GONE) {
        connection_close(connection);
    } else if (status == SOCKET_ENDED) {
        connection->input_ended = true;
        input_clear(&connection->input);
    }
}

static void discard(struct connection *connection) {
    size_t bytes;
    struct iovec room = {connection->codec->landing, LANDING_BYTES};
    note_end(connection, socket_discard(connection->socket, room, &bytes));
    connection->heard_ns = uv_hrtime();
}

static void receive(struct connection *connection) {
    size_t bytes;
    td_error error;
    socket_status status = socket_receive(connection->socket, input_room(&connection->input),
                                          &bytes, &connection->rpc.descriptors, &error);
    input_add(&connection->input, bytes);
    connection->service->counters.received_bytes += bytes;
    connection->receiving.bytes += bytes;
    connection->backlog_read =
        session_is_backlogged(&connection->rpc.session) ? connection->backlog_read + bytes : 0;
    if (status == SOCKET_FATAL)
        connection_begin_closing(connection, &error);
    note_end(connection, status);
}

/* Such a client could not read `fatal`. */
static void refuse_http(struct connection *connection, td_error *error) {
    td_error_set(error, TD_PROTOCOL,
                 "this address takes MessagePack-RPC, and not HTTP; see --http");
    socket_send_http_error(connection->socket, "400 Bad Request", error->message);
    connection->rpc.output.sealed = true;
}

static bool handle_messages(struct connection *connection, uint64_t until_ns, td_error *error) {
    struct rpc_session *rpc = &connection->rpc;
    struct input *input = &connection->input;
    while (input_has_unscanned(input) && rpc_takes_messages(rpc)) {
        struct message next;
        input->scanner.max_bytes = rpc->authenticated ? connection->service->settings->max_message
                                                      : UNAUTHENTICATED_MESSAGE_BYTES;
        td_scan_status status = input_next(input, &next, error);
        if (status == TD_SCAN_MORE)
            break;
        if (status == TD_SCAN_FAILED && !connection->has_spoken && input_is_http(input))
            refuse_http(connection, error);
        connection->has_spoken = true;
        if (status == TD_SCAN_FAILED || !codec_handle(connection->codec, rpc, &next, error))
            return false;
        connection->receiving = (struct progress){0};
        if (uv_hrtime() >= until_ns)
            break;
    }
    return input_park(input, error);
}

void connection_work(struct connection *connection) {
    uint64_t until_ns = uv_hrtime() + TURN_NS;
    session_advance(&connection->rpc.session, until_ns);
    bool reads = connection->readable && connection->state != CLOSED &&
                 connection_wants_bytes(connection) && !input_has_unscanned(&connection->input);
    connection->readable = false;
    if (reads && connection->state == OPEN)
        receive(connection);
    else if (reads)
        discard(connection);
    td_error error;
    if (connection->state == OPEN && (reads || input_has_unscanned(&connection->input)) &&
        !handle_messages(connection, until_ns, &error))
        connection_begin_closing(connection, &error);
}

/* Sending, and what follows from having sent. */

void connection_send(struct connection *connection) {
    struct output *output = &connection->rpc.output;
    if (output->unsent == 0 || connection->blocked)
        return;
    size_t bytes;
    if (socket_send(connection->socket, output, &bytes) == SOCKET_GONE) {
        connection_close(connection);
        return;
    }
    connection->service->counters.sent_bytes += bytes;
    connection->sending.bytes += bytes;
    connection->blocked = output->unsent > 0;
}

void connection_wind_down(struct connection *connection) {
    struct session *session = &connection->rpc.session;
    if (connection->state == OPEN &&
        (connection->rpc.output.starved || (connection->input_ended && session_is_idle(session))))
        connection_begin_closing(connection, NULL);
    /* Until its jobs have stopped, a client could not know that its shared memory is let alone. */
    if (connection->state == CLOSING && connection->rpc.output.unsent == 0 &&
        session_is_idle(session)) {
        static const td_error starved = {TD_OVERLOADED, "no memory for a response"};
        connection->blocked =
            connection->rpc.output.starved && !socket_send_fatal(connection->socket, &starved);
        if (connection->blocked)
            return;
        shutdown(connection->socket, SHUT_WR);
        set_state(connection, LINGERING);
    }
    if (connection->state == LINGERING && connection->input_ended)
        connection_close(connection);
}
