/* A client's socket, joined to its session: reading, writing and closing. Each step is bounded,
 * with one read or one write at most. For the loop thread only. */
#pragma once

#include "server/wire/codec.h"

/* Closing with unread input resets a TCP connection, and fails the write of a client that has yet
 * to read why. So the daemon reads on until the client closes, or has been silent for a while. */
#define SILENCE_AFTER_FATAL_NS SECOND

typedef enum {
    OPEN,
    CLOSING,   /* the session has ended; its output is being sent, and input is dropped */
    LINGERING, /* all is sent */
    CLOSED,    /* waiting for its jobs to stop */
} connection_state;

/* Of a transfer in one direction. */
struct progress {
    uint64_t since_ns; /* when it began, or last moved enough; 0 while there is none */
    size_t bytes;
};

struct connection {
    struct rpc_session rpc;
    struct service *service;
    struct codec *codec;
    struct input input;
    list link; /* among all connections */
    uint64_t number;
    int socket;
    bool is_tcp;
    connection_state state;

    uv_poll_t poll;
    uv_timer_t timer;
    int open_handles;
    int watched; /* the events that `poll` is started with */
    bool readable, input_ended;
    bool has_spoken; /* a first message has come */
    bool blocked;    /* the last write left something, and the socket has not been writable since */
    size_t backlog_read;

    struct progress receiving, sending;
    uint64_t tick_ns; /* when `timer` is due */
    uint64_t state_since_ns, heard_ns, alive_ns, silence_ns;
};

/* NULL if there is no memory. Otherwise it has taken the socket over. */
struct connection *connection_new(struct service *service, struct codec *codec, int socket,
                                  bool is_tcp, uint64_t number);

/* For one that is closed, and whose session is idle. Its memory goes with the loop's next turn. */
void connection_free(struct connection *connection);

bool connection_wants_bytes(const struct connection *connection);

/* Advances the session, reads if the socket is readable, and handles what has arrived. */
void connection_work(struct connection *connection);

void connection_send(struct connection *connection);

/* Takes the steps towards CLOSED that nothing holds up any more. */
void connection_wind_down(struct connection *connection);

/* Ends the session, but still sends its output. `fatal` may be NULL. */
void connection_begin_closing(struct connection *connection, const td_error *fatal);

/* At once, whatever is unsent. */
void connection_close(struct connection *connection);
