/* A client, and what the files behind the public functions need of each other.
 *
 *     client.c      td_connect and td_close
 *     calls.c       td_send, td_receive and the blocking calls, which wait on
 *     connection.c  the socket's life: connecting, reading, writing, timeouts; it hands on to
 *     outcome.c     what follows an answer or a loss: a reply, or a retry
 *     memory.c      td_alloc, and attaching its regions */
#pragma once

#include "client/dialer.h"
#include "client/reader.h"
#include "client/regions.h"

typedef enum {
    LINK_DOWN,
    LINK_BUSY, /* waiting for room in the listener's queue */
    LINK_CONNECTING,
    LINK_GREETING,
    LINK_UP,
    LINK_DRAINING, /* the daemon is going: collect its answers, then try another */
} td_link;

struct td_client {
    td_settings settings; /* with the defaults filled in; the token is the dialer's */
    td_dialer dialer;
    td_reader reader;
    td_requests requests;
    td_regions regions;

    td_link link;
    int64_t connect_due_ms;
    td_error loss;    /* why the link is down */
    size_t in_flight; /* of the program's requests: sent, and not yet taken */
    double jitter;    /* scales backoffs, so that many clients do not come back at once */
};

#define TD_NEVER INT64_MAX

/* A monotonic clock. */
int64_t td_now_ms(void);

/* ---- connection.c ---- */

/* Starts to connect, from LINK_DOWN. */
void td_link_start(td_client *client);

/* Waits for the socket or a timeout, no later than `until_ms`, and makes progress. */
void td_link_wait(td_client *client, int64_t until_ms);

/* ---- outcome.c ---- */

/* Moves an answered request on. */
void td_settle(td_client *client, td_request *request);

/* Closes the socket, and fails or retries every request that depends on it. */
void td_link_lose(td_client *client, const td_error *cause);

bool td_may_retry(const td_client *client, td_code code, int retries);
int64_t td_backoff_ms(const td_client *client, int retries);

/* ---- memory.c ---- */

/* Queues an `attach` for each region that a new connection lacks. */
void td_attach_all(td_client *client);

void td_attach_settled(td_client *client, const td_reply *reply);
