/* A mix made ready to send: each call parsed and loaded, with the result that it should give. */
#pragma once

#include "client/tools/bench/http_call.h"
#include "client/tools/call.h"

struct workload_call {
    struct rpc_call call;
    const td_reply *first; /* its first reply, which lasts as long as the catalog's client */
    td_text http_request, first_body; /* over HTTP, in place of those two */
    size_t result_bytes; /* from the start of its first result to the end of its last; or 0 */
    size_t bytes;        /* of its inputs and its results together */
    double weight_end;   /* the sum of the weights up to and with its own */
};

struct workload {
    const struct mix *mix;
    struct catalog *catalog;
    struct workload_call *calls; /* one for each entry of the mix */
    size_t count;
    size_t largest_result_bytes;
};

/* The three stages, in order. A workload points into the mix and the catalog. The last sends each
 * call once, with `option` unless it is zeroed, and on an error gives the index of the call that
 * `failed`. */
bool workload_parse(struct workload *workload, const struct mix *mix, struct catalog *catalog,
                    td_error *error);
bool workload_load(struct workload *workload, td_error *error);
bool workload_try(struct workload *workload, td_arg option, size_t *failed, td_error *error);

/* For HTTP: the first two stages, and the last. */
bool workload_make_http(struct workload *workload, const struct mix *mix,
                        const struct http_target *target, bool as_json, td_error *error);
bool workload_try_http(struct workload *workload, const struct http_target *target, size_t *failed,
                       td_error *error);

/* The index of a call, chosen by weight. */
size_t workload_pick(const struct workload *workload, uint64_t *random_state);
