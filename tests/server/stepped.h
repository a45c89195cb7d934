/* The daemon's service within the test's own process, with no sockets and no worker threads. It
 * moves only when the test steps it, so a test decides what arrives when, and is never in a race.
 */
#pragma once

#include "server/wire/codec.h"
#include "tests/server/models.h"
#include "tests/server/raw.h"

enum { PEERS = 12, STEPPED_THREADS = 2 };

/* A client. What the service has sent it is read from `inbox` with raw_receive or raw_expect. */
struct peer {
    struct rpc_session rpc;
    raw inbox;
};

extern struct service *service;
extern struct peer peers[PEERS];

void stepped_start(size_t max_memory);

/* A cmocka teardown. The service asserts that all its memory has come back. */
int stepped_stop(void **state);
#define STEPPED_TEST(name) cmocka_unit_test_teardown(name, stepped_stop)

/* Hands one message to the peer's session. A job that it makes does not start yet. */
void peer_send(struct peer *peer, const char *format, ...) RAW_PRINTF(2);

/* Sends "METHOD PARAMS" with the id 0, steps until it is answered, and gives the result, or the
 * error. */
const char *peer_call(struct peer *peer, const char *format, ...) RAW_PRINTF(2);

/* Loads a script of models.h. `more` are further arguments. */
const char *peer_load(struct peer *peer, const char *name, const char *script, const char *more);

/* Calls `infer` with inputs in the order of the description, for one output or with NULL for all.
 * No name may have an apostrophe. */
const char *peer_infer(struct peer *peer, const char *name, const model_description *description,
                       const td_tensor *inputs, const model_port *output, const char *options);

/* The map that the last call gave, or NULL if it failed. */
const msgpack_object_map *peer_results(const struct peer *peer);

/* Lets loading, planning and freeing end, and the requests that waited for them reach the
 * scheduler. It starts no job there. */
void finish_background_work(void);

/* One turn of the loop: it starts what can start, and computes for one slice. */
void step(void);

void step_until_idle(const struct peer *peer);
