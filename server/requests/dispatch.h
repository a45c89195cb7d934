/* Driving a session: what happens to its requests after they have arrived.
 *
 * Requests start in the order in which they came. Several may run at once, but one that stores or
 * loads holds back the rest, which is what makes them behave as if they ran one after another.
 * Those that touch no name, region or model, such as `cancel`, never wait. For the loop thread. */
#pragma once

#include "server/requests/session.h"

/* Resumes streams, and starts waiting requests until that moment has passed. */
void session_advance(struct session *session, uint64_t until_ns);

bool session_can_advance(const struct session *session);

/* Every request in flight ends soon, with `cancelled`. */
void session_cancel_all(struct session *session, const char *reason);

/* Cancels everything, and drops its names. The session is idle once its jobs have stopped. */
void session_end(struct session *session);

/* Only when it is idle. */
void session_destroy(struct session *session);

/* Takes finished jobs back to their sessions. False if there were none. */
bool sessions_collect(struct service *service);
