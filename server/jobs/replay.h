/* Plans of small requests, kept for the next that differs only in its id and its elements.
 *
 * Decoding and planning such a request takes several times as long as computing it, and a busy
 * client sends the same few over and over. Only brief jobs whose tensors are all inline qualify, so
 * a plan depends on no connection. The plans have a small budget of their own. For the loop
 * thread. */
#pragma once

#include "server/jobs/job.h"

enum { REPLAY_SLOTS = 8 };

typedef struct {
    struct job *job; /* reserved, and reading its tensors from `copy` */
    char *copy;      /* of the request */
    td_text tail;    /* the part of that after the id */
    size_t method;   /* the caller's */
} replay;

typedef struct {
    struct budget budget;
    struct store store; /* always empty */
    struct scope scope;
    replay slots[REPLAY_SLOTS];
    size_t offers;
} replays;

/* Takes the instruction set, threads and chunk size from `like`. */
void replays_init(replays *kept, const struct scope *like);
void replays_destroy(replays *kept);

/* Tells of a brief job that a request has led to. Now and then this plans the request
 * again, to keep it, and uses the zone for that. */
void replays_offer(replays *kept, const struct job *job, const struct message *message,
                   size_t method, msgpack_zone *zone);

/* If the message matches a kept plan, gives that the message's elements, and makes it ready to run
 * alone. Its job stays the cache's. NULL if there is none. */
const replay *replays_match(replays *kept, const struct message *message, uint32_t *id);
