/* The client, and the files that work on it. Each calls only those below it.
 *
 *     client.c      td_connect and td_close
 *     model.c       td_load
 *     calls.c       td_send, td_receive and the blocking calls
 *     memory.c      td_alloc, td_attach and their opposites
 *     connection.c  the event loop: connecting, reading, writing and timeouts
 *     retry.c       what follows a response or a lost connection: a reply, or another attempt
 *     attach.c      the `attach` and `detach` requests for regions of shared memory */
#pragma once

#include "client/lib/clock.h"
#include "client/lib/dialer.h"
#include "client/lib/reader.h"
#include "client/lib/regions.h"

typedef enum {
    CONNECTION_DOWN,
    CONNECTION_BACKLOGGED, /* waiting for room in the listener's queue */
    CONNECTION_CONNECTING,
    CONNECTION_HANDSHAKE,
    CONNECTION_UP,
    CONNECTION_DRAINING, /* the daemon is shutting down: collect its responses, then reconnect */
} td_connection_state;

struct td_client {
    td_settings settings; /* with the defaults filled in; the token is the dialer's */
    td_dialer dialer;
    td_reader reader;
    td_requests requests;
    td_regions regions;

    td_connection_state state;
    int64_t connect_due_ms;
    td_error failure; /* why the connection is down */
    size_t in_flight; /* the caller's requests that were sent and not yet taken */
    double jitter;    /* scales backoffs, so that many clients do not come back at once */
};

#define TD_NEVER INT64_MAX

/* ---- connection.c ---- */

/* Starts to connect, from CONNECTION_DOWN. */
void td_connection_start(td_client *client);

/* Waits for the socket or a timeout, no later than `until_ms`, and makes progress. */
void td_connection_wait(td_client *client, int64_t until_ms);

/* ---- retry.c ---- */

/* Turns an answered or failed request into a reply, or schedules its retry. */
void td_retry_or_finish(td_client *client, td_request *request);

/* Queues a request that was sent before. One in shared memory first waits in REQUEST_UNBOUND. */
void td_requeue(td_client *client, td_request *request);

/* Queues those that wait there, if the connection is up and has attached its regions. */
void td_bind_waiting(td_client *client);

bool td_may_retry(const td_client *client, td_code code, int retries);
int64_t td_backoff_ms(const td_client *client, int retries);

/* ---- attach.c ---- */

/* Queues an `attach`, unless the daemon has the region or cannot be given it now. */
bool td_attach_region(td_client *client, td_region *region, td_error *error);

/* Queues an `attach` for each region that a new connection lacks. */
void td_attach_all(td_client *client);

void td_attach_completed(td_client *client, const td_reply *reply);

bool td_is_attaching(const td_client *client);

/* Writes this connection's region numbers into a request from an earlier one. */
bool td_relocate(td_client *client, td_request *request, td_error *error);

/* For a connection that is given up while its daemon may still be working. It ends the sharing of
 * each region that a request in flight writes to, or that one which may store reads from. */
void td_revoke_regions(td_client *client);

/* Removes a region that has no tensor left, and queues its `detach`. */
void td_detach_if_unused(td_client *client, td_region *region);
