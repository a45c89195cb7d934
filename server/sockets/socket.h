/* The system calls on a client's socket, which never block.
 *
 * They are made directly, under a uv_poll_t: libuv's streams neither hand over a received
 * descriptor as it is, nor watch for a hang-up after end-of-file. */
#pragma once

#include "server/memory/regions.h"
#include "server/wire/output.h"

typedef enum { SOCKET_OK, SOCKET_ENDED, SOCKET_GONE, SOCKET_FATAL } socket_status;

void socket_tune_tcp(int socket);

/* Who is at the other end, for the log: an address, or a process and its user. */
td_phrase socket_peer(int socket);

/* Whether the other end of a Unix socket is this process's user, or root. */
bool socket_peer_is_owner(int socket);

/* One read, which may bring no bytes. ENDED is end-of-file, and FATAL comes with an error. */
socket_status socket_receive(int socket, struct iovec room, size_t *bytes,
                             descriptor_queue *descriptors, td_error *error);

/* One read, whose bytes and descriptors are dropped. */
socket_status socket_discard(int socket, struct iovec room, size_t *bytes);

/* One write, which may take no bytes. */
socket_status socket_send(int socket, struct output *output, size_t *bytes);

/* Sends `fatal` if it can, with no memory from anywhere. False if the socket is full. */
bool socket_send_fatal(int socket, const td_error *error);

/* Sends an HTTP client its only reply, as far as the socket takes it. The message needs no escapes.
 */
void socket_send_http_error(int socket, const char *status, const char *message);

/* Whether the peer has yet to acknowledge bytes that were sent over TCP. */
bool socket_has_unacknowledged(int socket);

bool socket_has_unread(int socket);

/* Whether the peer has closed it altogether, and not only stopped sending. */
bool socket_has_hung_up(int socket);

/* Closes it. Unread descriptors go with it, which may take long, so that is left to another thread.
 */
void socket_close(int socket);
