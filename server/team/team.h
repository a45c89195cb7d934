/* The threads, and whose turn it is.
 *
 * One OpenMP team lasts as long as the daemon. Its first thread runs the event loop and computes
 * between polls, so a request needs no hand-off to get started or to be answered. The others only
 * compute; without work they spin briefly, then sleep. Each thread takes one slice at a time, round
 * robin over parties (connections), and within a party over its tasks.
 *
 * Every function here is for the loop thread. */
#pragma once

#include "server/base/list.h"
#include "server/team/task.h"

#include <pthread.h>

typedef struct {
    list link;    /* in the team's turns, while it has entries */
    list entries; /* those with items to claim */
} party;

/* A task's place in the team. From team_submit to team_collect, the task is the team's. */
typedef struct {
    task task;
    party *party;
    list link;
    int visitors;   /* threads that are working on it */
    bool exhausted; /* its open phase has nothing left to claim */
} team_entry;

typedef struct {
    /* Written under the lock, and read without it by threads that spin. What lies between them and
     * the lock keeps the two in different cache lines. */
    atomic_int runnable;
    atomic_bool any_finished, disbanded;
    atomic_int loop_processor; /* where the loop thread last had work; needs no lock */

    int threads;
    char *scratch;
    void (*wake_loop)(void *context); /* called on any thread */
    void *context;
    pthread_cond_t woken;
    size_t submitted; /* and not yet collected; the loop thread's own */

    pthread_mutex_t lock; /* over the rest, and the fields of parties and entries */
    list turns, finished;
    int sleepers;
    bool loop_sleeps;
} team;

bool team_init(team *crew, int threads, td_error *error);
void team_destroy(team *crew);

/* Runs `loop` on this thread with the others at work beside it, and returns when it does. They call
 * `wake_loop` if they need it after team_rest. Without team_run, team_help does all the work. */
void team_run(team *crew, void (*loop)(void *), void (*wake_loop)(void *), void *context);

void party_init(party *owner);

/* Runs the entry's task, from its current phase, until it ends, fails or is stopped. */
void team_submit(team *crew, party *owner, team_entry *entry);

/* Computes for one slice, or until a task has finished. At the end of a phase it waits for
 * the next, unless it is `in_a_hurry`. False if there was nothing to do. */
bool team_help(team *crew, bool in_a_hurry);

/* Whether the loop thread may block. If so, it will be woken when there is something for it. */
bool team_rest(team *crew);

/* NULL if no task has finished. */
team_entry *team_collect(team *crew);

/* The loop thread's own scratch memory, for task_run_alone. */
void *team_scratch(const team *crew);
