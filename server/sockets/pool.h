/* All the clients' connections.
 *
 * Callbacks only note what has happened and make a session due. The work is done in
 * connections_serve, a bounded amount for each connection. For the loop thread only. */
#pragma once

#include "server/requests/service.h"

typedef struct {
    service *service;
    list all;
    size_t count; /* with those that are closing */
    uint64_t last_number;
    uint64_t transfer_ns; /* when a large message last moved on without being complete */
} connections;

void connections_init(connections *pool, service *shared);

/* Takes the socket over. One too many is told so, and closed. */
void connections_add(connections *pool, int socket, bool is_tcp);

/* Tells the client that there is no room, and closes the socket at once. */
void connections_refuse(connections *pool, int socket);

/* Gives a turn to each connection that is due. Some may be due again afterwards. */
void connections_serve(connections *pool);

/* Whether any has a request in flight, or a response to deliver. */
bool connections_are_busy(const connections *pool);

void connections_cancel_all(connections *pool, const char *reason);

/* Each closes once the client has what was sent. None may be busy. */
void connections_dismiss_all(connections *pool);

void connections_close_all(connections *pool);
