/* Accepting connections, also when descriptors have run out. For the loop thread only. */
#pragma once

#include "server/sockets/endpoint.h"

#include <uv.h>

/* Takes the socket over. Without `has_room`, it must close it before it returns. */
typedef void accept_handler(void *context, int socket, bool is_tcp, bool has_room);

struct listener {
    struct endpoints endpoints; /* for the caller to fill, before listener_start */
    uv_poll_t polls[MAX_ENDPOINTS];
    size_t poll_count;
    uv_timer_t pause;
    int spare; /* a descriptor to give up, so that a client can be told that there is none */
    accept_handler *accepted;
    void *context;
};

/* Whether or not it fails, listener_stop follows. */
bool listener_start(struct listener *listener, uv_loop_t *loop, accept_handler *accepted,
                    void *context, td_error *error);

/* Before listener_stop: turns later clients away, and accepts those that have connected already. */
void listener_accept_last(struct listener *listener);

/* Closes the endpoints. It may be called on a zeroed listener, and twice. The listener's memory
 * must last until the loop has closed its handles. */
void listener_stop(struct listener *listener);
