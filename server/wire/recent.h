/* The programs of recent requests, found by their bytes.
 *
 * Decoding a small request takes several times as long as computing it, and a busy client sends the
 * same few over and over. A message that differs from a recent one only in its id and in the
 * elements of its inline tensors is not decoded again. For the loop thread only. */
#pragma once

#include "server/wire/programs.h"

enum { RECENT_SETS = 64, RECENT_WAYS = 4 };

struct recent_request {
    struct decoded decoded;
    size_t method;  /* the caller's */
    size_t length;  /* of the message after its id */
    char *skeleton; /* those bytes, without the elements */
    size_t bytes;   /* that keeping it takes */
};

/* A set-associative cache, indexed by length. Zeroed, it is empty. */
struct recent_requests {
    struct recent_request sets[RECENT_SETS][RECENT_WAYS]; /* each has its newest first */
    size_t bytes;
    size_t next_victim;
};

void recent_clear(struct recent_requests *recent);

/* `body` is a message from its method's name on. NULL if none matches. */
const struct recent_request *recent_find(const struct recent_requests *recent, td_text body);

/* Keeps the program that was decoded from `body`, if it is small enough and there is memory. */
void recent_add(struct recent_requests *recent, td_text body, size_t method,
                struct decoded decoded);
