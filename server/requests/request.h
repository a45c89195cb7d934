/* One request, from its arrival to its response. For the loop thread only.
 *
 * A request begins on the stack, and most end there. One that has to wait or to run is kept: it
 * moves into a block, and is then in flight. */
#pragma once

#include "server/requests/session.h"

/* An index into the methods, which include the operators. */
typedef size_t method_id;

struct request {
    uint32_t id;
    method_id method;
    struct session *session;
    struct message message;
    int descriptor; /* of an `attach` */
    uint64_t arrived_ns, started_ns;

    /* What it needs in order to start, once an attempt has shown that. */
    size_t output_bytes;
    bool needs_pool;
    uint64_t region_slots; /* that no job may be using */

    struct job *job;
    bool is_running;
    bool in_pool;   /* false for a stream that waits for its reader */
    td_code ending; /* TD_OK unless it is to end early */
    const char *ending_reason;

    list link; /* in `waiting` or `running` */
    uv_timer_t *deadline;
};

/* What became of an attempt to start a request. */
typedef enum {
    ANSWERED, /* its response is in the output */
    REFUSED,  /* with an error, for the caller to send */
    WAITING,  /* nothing was done; it is to be tried again */
    RESERVED, /* it has a job, for the caller to launch */
    FATAL,    /* with an error that ends the connection */
} outcome;

/* Starts the response, and returns the packer for its result. */
msgpack_packer *request_answer(struct request *request);

void request_refuse(struct request *request, const td_error *error);

/* Whether the session's output and running jobs leave room for what it is known to need. */
bool request_has_room(const struct request *request);

/* NULL if there is none in flight with that id. */
struct request *request_find(const struct session *session, uint32_t id);

/* Puts a copy at the end of `waiting`. It keeps the message, unless it has a job that does not read
 * that. NULL if there is no room: then the original is as it was. */
struct request *request_keep(const struct request *request, uint64_t timeout_ms, td_error *error);

/* Moves a kept request that has a job to `running`. */
void request_mark_running(struct request *kept);

/* Makes a kept request end with an error: at once, or when the team has let go of its job. `reason`
 * is a literal. */
void request_cancel(struct request *kept, td_code code, const char *reason);

/* Lets go of what a request holds, once it has its response. */
void request_clear(struct request *request);

/* The same for a kept one, which is then gone. */
void request_free(struct request *kept);
