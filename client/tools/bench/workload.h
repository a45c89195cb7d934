/* A mix made ready to send: each call parsed and loaded, with the result that it should give. */
#pragma once

#include "client/tools/bench/mix.h"
#include "client/tools/call.h"

typedef struct {
    call call;
    td_tensor first;    /* its first result; zeroed if it gives no elements */
    size_t first_bytes; /* in that */
    size_t bytes;       /* of its inputs and its result together */
    double weight_end;  /* the sum of the weights up to and with its own */
} task;

typedef struct {
    const mix *calls;
    const td_value *ops;
    task *tasks; /* one for each entry of the mix */
    size_t count;
    size_t largest_result_bytes;
} workload;

/* The three stages, in order. A workload points into the mix and `ops`, and workload_free follows
 * whether or not they succeed. The last sends each call once, with `option` unless it is zeroed,
 * and on an error gives the index of the task that `failed`. */
bool workload_parse(workload *work, const mix *calls, const td_value *ops, td_error *error);
bool workload_load(workload *work, td_error *error);
bool workload_try(workload *work, td_client *client, td_arg option, size_t *failed,
                  td_error *error);

/* The index of a task, chosen by weight. */
size_t workload_pick(const workload *work, uint64_t *random_state);

void workload_free(workload *work);
