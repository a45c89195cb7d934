/* A client's state, apart from its socket and its format.
 *
 * Requests start in the order in which they came. Several may run at once, but one that stores or
 * loads holds back the rest, which is what makes them behave as if they ran one after another.
 *
 * Whenever a session has something new to do or to send, it puts itself in its owner's `due`
 * list, and the owner then calls session_advance. For the loop thread only. */
#pragma once

#include "server/requests/service.h"

enum {
    MAX_IN_FLIGHT = 65536,
    MAX_RUNNING = 8, /* jobs of one session that the scheduler has at once */
};

/* What every request has, even one that is answered or refused as it arrives. */
struct request_head {
    struct session *session;
    uint32_t id;
    struct method_counters *counters;
    uint64_t arrived_ns;
};

/* How a session answers, in its client's format. A function retains the blocks that it has yet to
 * send from. The last three are only for a codec that can ask for streams and loads. */
struct responder {
    size_t (*unsent_bytes)(const struct session *session);
    void (*error)(const struct request_head *head, const td_error *error);
    void (*results)(const struct request_head *head, const struct job *job);
    void (*begin_stream)(const struct request_head *head, const struct job *job);
    void (*chunk)(const struct request_head *head, const struct job *job);
    void (*model)(const struct request_head *head, const struct loaded_model *loaded, bool dry_run);
};

struct session {
    struct service *service;
    const struct responder *responder;
    list *due, due_link;
    bool ended; /* it takes no more requests */

    struct name_table names;
    struct region_table regions;
    struct job_context context;

    struct name_table in_flight; /* the requests in these two lists, by the bytes of their ids */
    list waiting, running;
    size_t waiting_bytes, running_count, running_output_bytes;
    bool held_back; /* a running request stores, or loads a model */
};

static inline void session_wake(struct session *session) {
    if (list_is_empty(&session->due_link))
        list_append(session->due, &session->due_link);
}

static inline bool session_is_idle(const struct session *session) {
    return session->in_flight.count == 0;
}

static inline size_t session_unsent_bytes(const struct session *session) {
    return session->responder->unsent_bytes(session);
}

/* Whether so much is waiting that it would be better to stop reading. */
static inline bool session_is_backlogged(const struct session *session) {
    return session->waiting_bytes > session->service->max_unsent;
}

void session_init(struct session *session, struct service *service,
                  const struct responder *responder, list *due);

/* False while the client has too much to read. */
bool session_has_room_to_answer(const struct session *session);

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
