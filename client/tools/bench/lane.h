/* One connection of the load, with a place for each request that it may have in flight. A place
 * has its own room for a result, so that a run allocates nothing. */
#pragma once

#include "client/tools/bench/tally.h"
#include "client/tools/bench/workload.h"
#include "client/tools/program.h"

typedef enum { TRANSPORT_INLINE, TRANSPORT_STREAM, TRANSPORT_SHARED, TRANSPORT_COUNT } transport;

extern const char *const transport_names[TRANSPORT_COUNT];

/* What all lanes have in common. */
typedef struct {
    const command_line *line;
    workload *work;
    transport transport;
    td_arg deadline;     /* an option for every request, or zeroed */
    int64_t check_every; /* 0 for never */
} traffic;

typedef struct place place;

typedef struct {
    const traffic *sent;
    td_client *client;
    place *places;
    place *vacant; /* a list; NULL if the lane is full */
    bool broken;   /* its connection is gone, and retries have not brought it back */
    int64_t unchecked;
    void *private_results;
    call *shared_calls; /* with inputs in this connection's shared memory */

    td_watch watched; /* these two are the event loop's */
    int64_t wake_ns;
} lane;

/* Whether or not it succeeds, lane_close follows. */
bool lane_open(lane *opened, const traffic *sent, int depth, td_error *error);

/* Queues a request in a vacant place; its latency counts from `start_ns`. False if that failed,
 * which is then tallied. */
bool lane_send(lane *on, size_t task, int64_t start_ns, tally *counts);

/* Checks and tallies the replies that have arrived, and returns how many they were. */
int lane_collect(lane *on, int64_t end_ns, tally *counts);

void lane_close(lane *opened);
