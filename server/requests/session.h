/* A client's state, apart from its socket. dispatch.h has what drives it.
 *
 * Whenever a session has something new to do or to send, it puts itself in the service's `due`
 * list, and its owner then calls session_advance. For the loop thread only. */
#pragma once

#include "server/requests/service.h"
#include "server/wire/output.h"

enum {
    MAX_IN_FLIGHT = 65536,
    MAX_RUNNING = 8, /* jobs of one session that the scheduler has at once */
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
    struct job_context context;

    void *in_flight; /* a search tree, by id, of the requests in these two lists */
    list waiting, running;
    size_t waiting_count, running_count;
    size_t waiting_bytes, waiting_descriptors;
    size_t running_output_bytes;
    bool held_back; /* a running request stores, or loads a model */
};

static inline void session_wake(struct session *session) {
    if (list_is_empty(&session->due_link))
        list_append(&session->service->due, &session->due_link);
}

static inline bool session_is_idle(const struct session *session) {
    return session->waiting_count + session->running_count == 0;
}

void session_init(struct session *session, struct service *service, bool authenticated);

/* False while the client has too much to read. */
bool session_has_room_to_answer(const struct session *session);

bool session_takes_messages(const struct session *session);

/* Whether so much is waiting that it would be better to stop reading. */
bool session_is_backlogged(const struct session *session);
