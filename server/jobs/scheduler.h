/* When jobs start, and with which others.
 *
 * A job without a model has its memory already, and goes straight to the thread pool. One with a
 * model waits for a slot, and takes its memory only then, so that memory does not grow with the
 * clients and no request is slowed by all the others. There is a slot for each thread in each size
 * class: a short inference never waits for a long one.
 *
 * The pool gives each execution a core of its own while there are enough of them, and otherwise all
 * cores work on the few. Requests whose cost is mostly reading weights merge into batches. For the
 * loop thread only. */
#pragma once

#include "server/jobs/buffers.h"

enum { SIZE_CLASSES = 12 };

/* Jobs whose estimates are within a factor of four. */
struct size_class {
    list queued; /* by ticket: every connection's first comes before any connection's second */
    list running;
    int running_count;
};

struct scheduler {
    struct thread_pool *pool;
    struct plan_cache *plans;
    struct job_context batch_context;
    struct size_class classes[SIZE_CLASSES];
    uint64_t ticket; /* of the job that started last */
    bool has_news;   /* a job has come or a slot is free since the last dispatch */
    list finished;
    uint64_t inferences, batches;
};

/* `context` is copied, for batches. */
void scheduler_init(struct scheduler *scheduler, struct thread_pool *pool, struct plan_cache *plans,
                    const struct job_context *context);

/* Whether a job is to be submitted without its memory. */
static inline bool job_waits_for_slot(const struct job *job) {
    return job->key.program->model_count > 0;
}

/* Until scheduler_collect returns it, or scheduler_stop says so, the job is the scheduler's. A
 * stream comes back after each span, and is then submitted again. */
void scheduler_submit(struct scheduler *scheduler, struct job *job);

/* Starts what can start. Requests that arrive in one turn of the loop can merge, as it comes after
 * them all. */
void scheduler_dispatch(struct scheduler *scheduler);

/* Runs a reserved job on this thread, to its end. */
void scheduler_run_here(struct scheduler *scheduler, struct job *job);

/* True if the job is the caller's again at once. Otherwise it is soon collected. */
bool scheduler_stop(struct scheduler *scheduler, struct job *job);

/* NULL if no job has finished. */
struct job *scheduler_collect(struct scheduler *scheduler);

/* Whether there is something to collect or to dispatch that the pool does not know of. */
static inline bool scheduler_is_due(const struct scheduler *scheduler) {
    return scheduler->has_news || !list_is_empty(&scheduler->finished);
}
