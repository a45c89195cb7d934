/* The soak's clients. Each is a process, which aborts on a wrong or missing response. */
#pragma once

#include "tests/client/support.h"

#include <stdatomic.h>

#define TOKEN "soak"

/* In memory that all of them share. */
typedef struct {
    atomic_bool stop;
    atomic_long verified, overloaded, ended_early, rewritten, stalled;
} scoreboard;

extern scoreboard *scores;

/* Connects, does some of everything that a client may do, and leaves. */
void visit(const char *address);

/* Stops in the middle of a request, or of reading a result, until the daemon hangs up. */
void stall(const test_daemon *daemon);
