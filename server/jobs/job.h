/* A program and its plan, bound to all the memory that it reads and writes.
 *
 * A job is made, given its plan, reserved (see buffers.h), run as a task, committed if it
 * succeeded, and freed. Only its task is ever touched by another thread than the loop's. */
#pragma once

#include "server/memory/regions.h"
#include "server/plans/cache.h"
#include "server/threads/pool.h"

enum { STREAM_BUFFERS = 2 };

/* A connection's side of its jobs. */
struct job_context {
    struct store *store;
    struct name_table *own_names;
    struct region_table *regions;
    int threads;
    size_t chunk_bytes; /* what a stream's chunks aim at */
    struct client_queue queue;
    uint64_t last_ticket; /* the scheduler's */
};

/* What keeps an operand's elements where they are. An inline one has neither field. */
struct source {
    struct stored_tensor *stored; /* retained */
    struct extent shared;
};

/* A stored tensor's packing that a job uses. */
struct cached_packing {
    struct packing *packing; /* retained; NULL if the job packs into its own buffer */
    bool fills;
};

/* What job_reserve takes. Each array is as long as the plan or the program says. */
struct job_buffers {
    void *tables; /* the block that holds the arrays, and small results */
    void **outputs;
    struct stored_tensor **stores;
    packing_buffer *packings;
    struct cached_packing *cached_packings;
    char *results; /* the first of those that are not stored or streamed */
    void *arena, *shared_packing, *stacked_inputs;
    void *result_block;           /* holds the inline results, unless `tables` does */
    void *chunks[STREAM_BUFFERS]; /* one is being computed while the other is being sent */
    size_t charged;               /* for a plan that lies outside the budget */
};

/* When the phases of one execution have ended, for a profile. */
struct timed_plan {
    struct cached_plan *cached;
    size_t first_step; /* of its program */
    uint64_t started_ns;
    const uint64_t *phase_end_ns;
    struct timed_plan *next;
};

struct job {
    struct job_context *context;
    plan_key key; /* it holds the program and the models */
    const call_options *options;
    struct source *sources;
    const void **inputs;
    uint64_t region_mask; /* a bit for each that it uses */

    struct cached_plan *cached;
    size_t result_bytes; /* of all that are not stored, each at a multiple of 64 */
    struct extent out;
    struct job_buffers buffers;

    struct timed_plan *earlier; /* for a profile, in the last job of a sequence (sequence.h) */

    /* The scheduler's. */
    enum { JOB_IDLE, JOB_QUEUED, JOB_IN_POOL, JOB_MERGED, JOB_FINISHED } state;
    list link;
    uint64_t ticket, started_ns;
    uint64_t short_since_ns; /* when its memory was first refused; 0 if it never was */
    bool has_slot, stays_alone;
    bool is_continuation; /* an earlier job of its sequence has begun its inference */
    int size_class;
    struct job *batch;   /* that it is merged into */
    size_t first_sample; /* there */
    list members;        /* of a batch */

    void *owner; /* the caller's; NULL for a batch */
    struct task task;
};

/* An empty job with room for the program's operands and models. NULL without memory. */
struct job *job_allocate(struct job_context *context, struct program *program);

/* Finds the program's tensors and models. `models` may be NULL; if not, they are the models. NULL
 * on failure. */
struct job *job_new(struct job_context *context, struct program *program, struct registry *registry,
                    struct loaded_model *const *models, td_error *error);

/* Says where its inline tensors lie. It may be called again until the job runs. */
void job_set_payloads(struct job *job, const struct payload *payloads);

/* Counts the region of `out`, if there is one, among those that it uses. */
bool job_find_out(struct job *job, td_error *error);

/* Takes over a reference to a plan that is ready. Fails if the results do not fit `out`. */
bool job_set_plan(struct job *job, struct cached_plan *cached, td_error *error);

static inline const struct plan *job_plan(const struct job *job) {
    return job->cached->plan;
}

static inline struct timed_plan job_times(const struct job *job) {
    return (struct timed_plan){job->cached, job->key.program->first_step, job->started_ns,
                               job->task.phase_end_ns};
}

/* The results are the plan's outputs from this one on. */
size_t job_first_result(const struct job *job);
size_t job_result_count(const struct job *job);

/* Gives back what job_reserve has taken, if anything. */
void job_unreserve(struct job *job);

/* Takes NULL too. */
void job_free(struct job *job);
