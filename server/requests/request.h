/* A request that takes its place in its session's order, from its arrival to its response.
 *
 * A codec makes one with request_new, fills in its payloads, and calls request_start. Most end
 * within that call. One that has to wait or to run is first detached from the codec's buffers. What
 * a request does is up to its type. For the loop thread only. */
#pragma once

#include "server/requests/session.h"

/* What became of an attempt to start a request. */
typedef enum {
    ANSWERED, /* the responder has its response */
    REFUSED,  /* with an error, for the caller to send */
    WAITING,  /* it has changed nothing yet, and is to be tried again */
    RUNNING,  /* after request_run; its type ends it */
} outcome;

struct request;

struct request_type {
    size_t state_bytes;
    outcome (*start)(struct request *request, td_error *error);
    /* Stops a running request's work. True if that has let go of the request at once; otherwise it
     * calls request_end when it has. */
    bool (*stop)(struct request *request);
    void (*clear)(struct request *request); /* lets go of what its state holds; may be NULL */
};

/* It is a block, with its state and its payloads behind it. */
struct request {
    struct request_head head;
    const struct request_type *type;
    void *state;             /* its type's own; zeroed at first */
    struct program *program; /* may be NULL */
    struct payload *payloads;
    size_t payload_count;

    /* What it needs in order to start, once an attempt has shown that. */
    bool needs_scheduler;
    size_t output_bytes;
    uint64_t region_mask; /* that no other may be using; once it runs, those that it uses */
    struct waiter waiter;

    struct name_entry id_entry;
    list link;            /* in `waiting` or `running` */
    size_t waiting_bytes; /* its share of the session's */
    bool is_detached, is_running;
    bool pays_for_program;
    bool holds_back; /* the session's later requests */
    td_code failure; /* TD_OK unless it has failed, or is to end early */
    const char *reason_to_end;
    uint64_t timeout_ms; /* 0 for none */
    uv_timer_t *deadline;
};

/* Counts a request that has arrived, whatever becomes of it. */
void request_count(const struct request_head *head);

/* Fails with shutting_down during a drain. */
bool request_admit(const struct request_head *head, td_error *error);

/* Counts the error, and sends it. */
void request_refuse(const struct request_head *head, const td_error *error);

/* Puts a new one at the end of the session's queue. It retains the program. NULL on failure. */
struct request *request_new(const struct request_head *head, const struct request_type *type,
                            struct program *program, td_error *error);

/* Starts it if it is next, and otherwise leaves it waiting. It may be gone afterwards. */
void request_start(struct request *request);

/* Whether the session's output and running jobs leave room for what it is known to need. */
bool request_has_room(const struct request *request);

void request_set_output_bytes(struct request *request, size_t bytes);

/* What its payloads hold of the budget. */
size_t request_payload_cost(const struct request *request);

/* NULL if there is none in flight with that id. */
struct request *request_find(const struct session *session, uint32_t id);

/* Returns WAITING. The request is tried again after the event. */
outcome request_await(struct request *request, struct event *event);

/* Moves it to `running`. That may move its payloads, and fails if there is no room for them. */
bool request_run(struct request *request, uint64_t region_mask, bool holds_back, td_error *error);

/* Makes it end with an error: at once, or when its work has stopped. `reason` is a literal. */
void request_cancel(struct request *request, td_code code, const char *reason);

/* Sends the error of one that was cancelled, or else `error` unless that is NULL, and frees it. */
void request_end(struct request *request, const td_error *error);
