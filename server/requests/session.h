/* A client's state, apart from its socket: messages go in, and output comes out.
 *
 * Requests start in the order in which they came. Several may run at once, but one that stores
 * holds back the rest, which is what makes them behave as if they ran one after another. Those
 * that touch neither names nor regions, such as `cancel`, never wait.
 *
 * Whenever a session has something new to do or to send, it puts itself in the service's `due`
 * list, and its owner then calls session_advance. For the loop thread only. */
#pragma once

#include "server/jobs/job.h"
#include "server/requests/service.h"
#include "server/wire/output.h"

enum {
    MAX_IN_FLIGHT = 65536,
    MAX_RUNNING = 8, /* jobs of one session that the team has at once */
    UNAUTHENTICATED_MESSAGE_BYTES = 4096,
};

struct session {
    struct service *service;
    list due_link;
    struct output output;
    descriptor_queue descriptors;
    bool authenticated;
    bool ended; /* it takes no more messages, and adds nothing to its output */

    struct name_table names;
    struct region_table regions;
    struct scope scope;
    struct client_queue client_queue;

    void *in_flight; /* a search tree, by id, of the requests in these two lists */
    list waiting, running;
    size_t waiting_count, running_count;
    size_t waiting_bytes, waiting_descriptors;
    size_t running_output_bytes;
    bool storing;
};

static inline void session_wake(struct session *session) {
    if (list_is_empty(&session->due_link))
        list_append(&session->service->due, &session->due_link);
}

void session_init(struct session *session, struct service *service, bool authenticated);

/* Only when it is idle. */
void session_destroy(struct session *session);

/* False if the connection cannot go on. The caller then ends the session with that error. */
bool session_handle(struct session *session, const struct message *message, uint64_t arrived_ns,
                    td_error *error);

/* Resumes streams, and starts waiting requests until that moment has passed. */
void session_advance(struct session *session, uint64_t until_ns);

bool session_can_advance(const struct session *session);

/* False while the client has too much to read. */
bool session_takes_messages(const struct session *session);

/* Whether so much is waiting that it would be better to stop reading. */
bool session_is_backlogged(const struct session *session);

bool session_is_idle(const struct session *session);

/* Every request in flight ends soon, with `cancelled`. */
void session_cancel_all(struct session *session, const char *reason);

/* Cancels everything without a response, and drops its names. `fatal` may be NULL; if not, it is
 * the last message. The session is idle once its jobs have stopped. */
void session_end(struct session *session, const td_error *fatal);

/* Takes the jobs that the team has finished back to their sessions. False if there were none. */
bool sessions_collect(struct service *service);
