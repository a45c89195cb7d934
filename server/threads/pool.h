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
#include "server/threads/task.h"

#include <pthread.h>

struct client_queue {
    list link;    /* in the team's turns, while it has entries */
    list entries; /* those with items to claim */
};

/* A task's place in the team. From team_submit to team_collect, the task is the team's. */
struct pool_entry {
    struct task task;
    struct client_queue *client_queue;
    list link;
    int visitors;   /* threads that are working on it */
    bool exhausted; /* its open phase has nothing left to claim */
};

struct thread_pool {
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
};

bool pool_init(struct thread_pool *pool, int threads, td_error *error);
void pool_destroy(struct thread_pool *pool);

/* Runs `loop` on this thread with the others at work beside it, and returns when it does. They call
 * `wake_loop` if they need it after team_rest. Without team_run, team_help does all the work. */
void pool_run(struct thread_pool *pool, void (*loop)(void *), void (*wake_loop)(void *),
              void *context);

void client_queue_init(struct client_queue *owner);

/* Runs the entry's task, from its current phase, until it ends, fails or is stopped. */
void pool_submit(struct thread_pool *pool, struct client_queue *owner, struct pool_entry *entry);

/* Computes for one slice, or until a task has finished. At the end of a phase it waits for
 * the next, unless it is `in_a_hurry`. False if there was nothing to do. */
bool pool_help(struct thread_pool *pool, bool in_a_hurry);

/* Whether the loop thread may block. If so, it will be woken when there is something for it. */
bool pool_rest(struct thread_pool *pool);

/* NULL if no task has finished. */
struct pool_entry *pool_collect(struct thread_pool *pool);

/* The loop thread's own scratch memory, for task_run_alone. */
void *pool_scratch(const struct thread_pool *pool);
