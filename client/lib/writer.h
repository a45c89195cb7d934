/* Writes the unsent queue to a socket: many requests in one system call, and big elements from
 * where the program has them. */
#pragma once

#include "client/lib/request.h"

/* With `held`, only a handshake, a `cancel` or a partly written request may be sent. */
bool td_writer_has_work(const td_requests *requests, bool held);

/* Writes what the socket takes without blocking. A request that it starts on gets `due_ms`, and one
 * that it finishes moves to REQUEST_SENT. On failure, errno says why. */
bool td_writer_flush(int socket, td_requests *requests, bool held, int64_t due_ms);
