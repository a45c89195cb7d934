/* One request, from its arrival to its response. For the loop thread only.
 *
 * A request begins on the stack, and most end there. One that has to wait or to run is kept: it
 * moves into a block, and is then in flight. */
#pragma once

#include "server/requests/session.h"

/* An index into the methods, which include the operators. */
typedef size_t method_id;

struct request;

/* Stops a running request's work. True if that has let go of the request at once; otherwise it
 * calls request_end_early when it has. */
typedef bool request_stopper(struct request *request);

struct request {
    uint32_t id;
    int descriptor; /* of an `attach` */
    method_id method;
    struct session *session;
    struct message message;
    size_t body_offset; /* see decode_id */
    uint64_t arrived_ns;
    struct model_counters *model_counters; /* of its first model, if it has one */
    bool is_kept;

    /* What it needs in order to start, once an attempt has shown that. */
    bool needs_scheduler;
    size_t output_bytes;
    uint64_t region_slots;       /* that no other may be using; once it runs, those that it uses */
    struct cached_plan *awaited; /* held, and with it the models that it was planned for */
    struct waiter waiter;

    /* Blocks, or NULL: the entries that a `list` has packed so far, and its place in the names. */
    struct output *draft;
    struct list_cursor *cursor;

    struct job *job;
    request_stopper *stop; /* NULL until it runs */
    bool holds_back;       /* the session's later requests */
    td_code ending;        /* TD_OK unless it is to end early */
    const char *ending_reason;

    list link; /* in `waiting` or `running` */
    uv_timer_t *deadline;
};

/* What became of an attempt to start a request. */
typedef enum {
    ANSWERED, /* its response is in the output */
    REFUSED,  /* with an error, for the caller to send */
    WAITING,  /* it has changed nothing yet, and is to be tried again */
    PREPARED, /* it has a job, for the caller to launch */
    STARTED,  /* it was kept, and is running now */
    FATAL,    /* with an error that ends the connection */
} outcome;

/* Its message from the method's name on. Only with a `body_offset`. */
static inline td_text request_body(const struct request *request) {
    return (td_text){request->message.bytes + request->body_offset,
                     request->message.length - request->body_offset};
}

/* Starts the response, and returns the packer for its result. */
msgpack_packer *request_answer(struct request *request);

outcome request_answer_nil(struct request *request);

void request_refuse(struct request *request, const td_error *error);

/* Whether the session's output and running jobs leave room for what it is known to need. */
bool request_has_room(const struct request *request);

/* NULL if there is none in flight with that id. */
struct request *request_find(const struct session *session, uint32_t id);

/* Puts a copy at the end of `waiting`. It keeps the message, unless it has a job that does not read
 * that. NULL if there is no room: then the original is as it was. */
struct request *request_keep(const struct request *request, uint64_t timeout_ms, td_error *error);

/* Returns WAITING. A kept request is tried again after the event. One that is not kept yet is tried
 * again as soon as it is. */
outcome request_await(struct request *request, struct event *event);

/* Moves a kept request to `running`. */
void request_mark_running(struct request *kept, request_stopper *stop, uint64_t region_slots,
                          bool holds_back);

/* Makes a kept request end with an error: at once, or when its work has stopped. `reason` is a
 * literal. */
void request_cancel(struct request *kept, td_code code, const char *reason);

/* Sends the error of a request that was cancelled, which is then gone. */
void request_end_early(struct request *kept);

/* Lets go of what a request holds, once it has its response. */
void request_clear(struct request *request);

/* The same for a kept one, which is then gone. */
void request_free(struct request *kept);
