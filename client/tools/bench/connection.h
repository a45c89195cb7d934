/* One connection of the load. It has a result buffer for each request that it may have in flight,
 * so that a run allocates nothing. */
#pragma once

#include "client/tools/bench/counters.h"
#include "client/tools/bench/workload.h"
#include "client/tools/program.h"

typedef enum {
    TRANSPORT_INLINE,
    TRANSPORT_STREAM,
    TRANSPORT_SHARED,
    TRANSPORT_JSON,
    TRANSPORT_COUNT
} transport;

extern const char *const transport_names[TRANSPORT_COUNT];

/* What all connections have in common. */
struct traffic {
    const struct command_line *line;
    struct workload *workload;
    transport transport;
    td_arg deadline;                /* an option for every request, or zeroed */
    int64_t check_every;            /* 0 for never */
    const struct http_target *http; /* NULL for MessagePack-RPC */
};

struct result_buffer;

struct connection {
    const struct traffic *traffic;
    td_client *client; /* it has one of these two */
    struct http_link *link;
    struct result_buffer *free_buffers; /* a list; NULL if the connection is full */
    bool broken; /* its connection is gone, and retries have not brought it back */
    int64_t unchecked;
    void *private_results;
    struct rpc_call *shared_calls; /* with inputs in this connection's shared memory */

    td_watch watched; /* these two are the event loop's */
    int64_t wake_ns;
};

/* Whether or not it succeeds, connection_close follows. */
bool connection_open(struct connection *connection, const struct traffic *traffic, int depth,
                     td_error *error);

/* Queues a request in a free buffer; its latency counts from `start_ns`. False if that
 * failed, which is then counted. */
bool connection_send(struct connection *connection, size_t call_index, int64_t start_ns,
                     struct counters *counters);

/* As td_watch_of and td_progress. */
td_watch connection_watch(const struct connection *connection);
void connection_progress(struct connection *connection, short events);

/* Checks and counts the replies that have arrived, and returns how many they were. */
int connection_collect(struct connection *connection, int64_t end_ns, struct counters *counters);

void connection_close(struct connection *connection);
