/* Driving a session: messages go in, and output comes out.
 *
 * Requests start in the order in which they came. Several may run at once, but one that stores or
 * loads holds back the rest, which is what makes them behave as if they ran one after another.
 * Those that touch no name, region or model, such as `cancel`, never wait. For the loop thread. */
#pragma once

#include "server/requests/session.h"

/* False if the connection cannot go on. The caller then ends the session with that error. */
bool session_handle(struct session *session, const struct message *message, uint64_t arrived_ns,
                    td_error *error);

/* Clients that make small calls mostly send the same one many times in a row. If `bytes`
 * starts with a message that differs from the last only in its id and its elements, this runs the
 * same job again, with no scanning, decoding or allocating, and returns the message's length.
 * Otherwise it returns 0. */
size_t session_repeat(struct session *session, td_text bytes, uint64_t arrived_ns);

/* Ends a series of session_handle, session_repeat and session_advance, on any sessions. Nothing
 * else may come in between. */
void sessions_pause(struct service *service);

/* Resumes streams, and starts waiting requests until that moment has passed. */
void session_advance(struct session *session, uint64_t until_ns);

bool session_can_advance(const struct session *session);

/* Every request in flight ends soon, with `cancelled`. */
void session_cancel_all(struct session *session, const char *reason);

/* Cancels everything without a response, and drops its names. `fatal` may be NULL; if not, it is
 * the last message. The session is idle once its jobs have stopped. */
void session_end(struct session *session, const td_error *fatal);

/* Only when it is idle. */
void session_destroy(struct session *session);

/* Takes finished jobs back to their sessions. False if there were none. */
bool sessions_collect(struct service *service);
