/* A request that computes: its pipeline, and all the memory that this reads and writes.
 *
 * A job is built from a decoded call (build.c), then reserved, run as a task, committed if it
 * succeeded, and freed (job.c). Once built, it needs the message only for inline tensors. It knows
 * nothing of sockets. Only its task is ever touched by another thread than the loop's. */
#pragma once

#include "server/memory/regions.h"
#include "server/memory/store.h"
#include "server/threads/pool.h"
#include "server/wire/decode.h"

enum { MAX_STEPS = 4096 };

/* What a connection's jobs may see and use. */
struct scope {
    struct store *store;
    struct name_table *own_names;
    struct region_table *regions;
    isa instructions;
    int threads;
    size_t chunk_bytes; /* what a stream's chunks aim at */
};

/* Where a tensor that a step is given lies. One of the three is set. */
typedef struct {
    td_text elements;            /* in the message */
    struct stored_tensor *entry; /* retained */
    struct extent shared;
} source;

typedef struct {
    td_text label;      /* its `as`; only while building */
    td_text store_name; /* until the job is reserved */
    source sources[MAX_TENSOR_ARGS];
    size_t source_count;
    struct packing *form; /* retained */
    bool fills_form;
} job_step;

enum { STREAM_BUFFERS = 2 };

struct job {
    struct pool_entry entry;
    const struct scope *scope;
    pipeline *line;
    job_step *steps;
    struct stored_tensor **targets; /* for each step, where it is stored, or NULL */
    struct work_range *ranges;
    size_t step_count;

    delivery delivery;
    struct extent out;
    td_tensor result;   /* once reserved, with data, unless it is streamed */
    bool numbers_steps; /* in its errors, as a `run` does */
    bool reads_message, stores, keeps_forms;
    uint64_t region_slots; /* a bit for each that it uses */

    void *arena;
    void *result_block;           /* holds an inline result */
    void *chunks[STREAM_BUFFERS]; /* one is being computed while the other is being sent */

    void *owner; /* the caller's */
};

/* Each checks the whole call, and plans it. NULL on failure. */
struct job *job_of_operator(const struct scope *where, const operator_row *op,
                            const struct call *asked, td_error *error);
struct job *job_of_run(const struct scope *where, const struct call *asked, td_error *error);

/* Copies a tensor in any of its forms. `key` names that in a message. */
struct job *job_of_copy(const struct scope *where, const char *key, const msgpack_object *tensor,
                        const struct call *asked, td_error *error);

typedef struct {
    size_t arena_bytes;
    size_t output_bytes; /* that will wait to be sent */
    size_t cost;         /* of all that job_reserve takes */
} job_needs;

/* Lays the job out, after which its task has an estimate. With `keep_forms`, weights use and fill
 * the forms that their stored tensors keep. */
job_needs job_arrange(struct job *job, bool keep_forms);

/* Takes all the memory that it needs, and makes its task ready to run. False if there is no
 * room. */
bool job_reserve(struct job *job, const job_needs *needs);

/* Moves a stream's task on to its next span, to be computed in a chunk buffer that is not shared.
 * False if that has to grow, and there is no room. */
bool job_next_span(struct job *job, void **chunk);

bool job_has_more_spans(const struct job *job);

/* After its task has ended and was not stopped from outside: fails if that did, or stores. */
bool job_commit(struct job *job, td_error *error);

/* Takes NULL too. */
void job_free(struct job *job);
