/* One request, from its arrival to its response. For the loop thread only.
 *
 * A request begins on the stack, and most end there. One that has to wait or to run is kept: it
 * moves into a block, and is then in flight. */
#pragma once

#include "server/requests/session.h"

/* An index into the methods, which include the operators. */
typedef size_t method_id;

typedef struct {
    uint32_t id;
    method_id method;
    session *session;
    message message;
    int descriptor; /* of an `attach` */
    uint64_t arrived_ns, started_ns;

    /* What it needs in order to start, once an attempt has shown that. */
    size_t output_bytes;
    bool needs_team;
    uint64_t region_slots; /* that no job may be using */

    job *job;
    bool is_running;
    bool in_team;   /* false for a stream that waits for its reader */
    td_code ending; /* TD_OK unless it is to end early */
    const char *ending_reason;

    list link; /* in `waiting` or `running` */
    uv_timer_t *deadline;
} request;

/* What became of an attempt to start a request. */
typedef enum {
    ANSWERED, /* its response is in the output */
    REFUSED,  /* with an error, for the caller to send */
    WAITING,  /* nothing was done; it is to be tried again */
    RESERVED, /* it has a job, for the caller to launch */
    FATAL,    /* with an error that ends the connection */
} outcome;

/* Starts the response, and returns the packer for its result. */
msgpack_packer *request_answer(request *asked);

void request_refuse(request *asked, const td_error *error);

/* Whether the session's output and running jobs leave room for what it is known to need. */
bool request_has_room(const request *asked);

/* NULL if there is none in flight with that id. */
request *request_find(const session *client, uint32_t id);

/* Puts a copy at the end of `waiting`. It keeps the message, unless it has a job that does not read
 * that. NULL if there is no room: then the original is as it was. */
request *request_keep(const request *asked, uint64_t timeout_ms, td_error *error);

/* Moves a kept request that has a job to `running`. */
void request_mark_running(request *kept);

/* Makes a kept request end with an error: at once, or when the team has let go of its job. `reason`
 * is a literal. */
void request_cancel(request *kept, td_code code, const char *reason);

/* Lets go of what a request holds, once it has its response. */
void request_clear(request *asked);

/* The same for a kept one, which is then gone. */
void request_free(request *kept);
