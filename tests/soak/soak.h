/* The soak's clients. Each is a process, which aborts on a wrong or missing response. */
#pragma once

#include "tests/client/support.h"

#include <stdatomic.h>

#define TOKEN "soak"

/* In memory that all of them share. */
typedef struct {
    atomic_bool stop;
    atomic_long verified, overloaded, ended_early, rewritten, stalled;
    atomic_long inferred, loads, refused_loads, unloads, answered_over_http;
    atomic_long quantized, looped, endless, endless_over_http;
} scoreboard;

extern scoreboard *scores;

/* Fails on any error but `excused` and `overloaded`, which is always a fair answer, since another
 * client may have filled the memory. */
bool has_succeeded(const td_error *got, td_code excused);

/* A model that all clients use and change. Each result must come from a single version. */
void use_a_public_model(td_client *client);

/* A model that only this process uses. Each result must come from the version last loaded. */
void use_a_private_model(td_client *client);

typedef struct {
    char text[24];
} model_name;

#define PRIVATE_PREFIX "of "

model_name private_model_of(pid_t process);

/* Connects, does some of everything that a client may do, and leaves, sometimes in an endless loop.
 */
void visit(const char *address);

/* Stops in the middle of a request, or of reading a result, until the daemon hangs up. */
void stall(const test_daemon *daemon);

/* Closes the socket once the daemon has. */
void await_hang_up(int socket);

/* One inference, which may be slow, wrong, endless, hurried or abandoned; and one that stalls. */
void visit_over_http(int port);
void stall_over_http(int port);
