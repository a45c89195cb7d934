/* The thread pool, and which task each thread works on.
 *
 * One OpenMP parallel region lasts as long as the daemon. Its first thread runs the event loop and
 * computes between polls, so a request needs no hand-off to get started or to be answered. The
 * others only compute; without work they spin briefly, then sleep.
 *
 * A thread prefers a task that no other is working on, as that needs no barriers, and otherwise
 * joins one. With more tasks than threads, it takes a slice of each: round robin over the
 * client queues, and within a queue over its tasks.
 *
 * The lock is taken to join a task and to leave it. Claims and barriers do without it.
 *
 * Every function here is for the loop thread. */
#pragma once

#include "server/threads/affinity.h"
#include "server/threads/task.h"

#include <uv.h>

/* The tasks of one connection. */
struct client_queue {
    list link;  /* in the pool, while it has tasks */
    list tasks; /* those that have room for another thread */
};

struct thread_pool {
    /* Written under the lock, and read without it. What lies between them and the lock keeps the
     * two in different cache lines. */
    atomic_int offered;  /* the tasks in client queues */
    atomic_uint changes; /* counts what should make a working thread choose again */
    atomic_bool any_finished, stopping;

    int threads;
    char *scratch;         /* each thread's */
    uv_async_t *wake_loop; /* may be NULL without pool_run */
    pthread_cond_t woken;
    size_t submitted;  /* and not yet collected; the loop thread's own */
    bool has_computed; /* since the last sweep; the loop thread's own */
    struct affinity affinity;

    pthread_mutex_t lock; /* over the rest, the client queues, and the pool's fields of tasks */
    list queues, finished;
    int unfinished, sleepers;
    bool loop_sleeps;
    _Atomic uint64_t lock_count; /* how often it has been taken; any thread may read it */
};

/* Has OpenMP create the threads, which it keeps for pool_run, and returns how many it gave. OpenMP
 * ends the process if the system refuses one, so call this before there is anything to clean up. */
int pool_create_threads(int wanted);

bool pool_init(struct thread_pool *pool, int threads, td_error *error);
void pool_destroy(struct thread_pool *pool);

/* Runs `loop` on this thread with the others at work beside it, and returns when it does. They send
 * `wake_loop` if they need it after pool_rest. Without pool_run, pool_help does all the work. */
void pool_run(struct thread_pool *pool, void (*loop)(void *), void *context);

void client_queue_init(struct client_queue *queue);

/* Runs a task until it ends, fails or is stopped. Until pool_collect returns it, it is the pool's.
 */
void pool_submit(struct thread_pool *pool, struct client_queue *queue, struct task *task);

/* Computes for one slice, or until a task has finished. If other threads have claimed all the work
 * it waits for more, unless it is `in_a_hurry`. False if there was nothing to do. */
bool pool_help(struct thread_pool *pool, bool in_a_hurry);

/* Whether the loop thread may block. If so, it will be woken when there is something for it. */
bool pool_rest(struct thread_pool *pool);

/* NULL if no task has finished. */
struct task *pool_collect(struct thread_pool *pool);

/* The loop thread's own scratch memory, for task_run_alone. */
void *pool_scratch(struct thread_pool *pool);

/* Returns the scratch's pages to the system, if nothing has computed since the previous sweep. */
void pool_sweep(struct thread_pool *pool);
