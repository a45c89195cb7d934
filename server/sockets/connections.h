/* All the clients' connections.
 *
 * Callbacks only note what has happened and make a session due. The work is done in
 * connections_serve, a bounded amount for each connection. For the loop thread only. */
#pragma once

#include "server/wire/codec.h"

struct connections {
    struct service *service;
    struct codec *codec;
    list all;
    size_t count; /* with those that are closing */
    uint64_t last_number;
    uint64_t transfer_ns; /* when a large message last moved on without being complete */
};

/* False without memory. Either way, codec_free follows once all connections are gone. */
bool connections_init(struct connections *connections, struct service *service);

/* Takes the socket over. One too many is told so, and closed. */
void connections_add(struct connections *connections, int socket, bool is_tcp);

/* Takes over a socket that has had its last reply, and closes it once the client can have read
 * that.
 */
void connections_linger(struct connections *connections, int socket, bool is_tcp);

/* Tells the client that there is no room, and closes the socket at once. */
void connections_refuse(struct connections *connections, int socket);

/* Gives a turn to each connection that is due. Some may be due again afterwards. */
void connections_serve(struct connections *connections);

/* Whether any has a request in flight, or a response to deliver. */
bool connections_are_busy(const struct connections *connections);

void connections_cancel_all(struct connections *connections, const char *reason);

/* Each closes once the client has what was sent. None may be busy. */
void connections_dismiss_all(struct connections *connections);

void connections_close_all(struct connections *connections);
