/* The tensors that a dynamic request holds between its jobs. For the loop thread only. */
#pragma once

#include "server/jobs/job.h"

struct held_tensor {
    td_tensor tensor;            /* with its data, unless the request is a dry run */
    void *block;                 /* retained; NULL for an operand or a constant */
    const struct source *source; /* of an operand */
};

/* What all of one request's held tensors share. */
struct holder {
    struct job *request; /* has the whole program, its operands and its models, and never runs */
    struct arena arena;  /* for what lasts as long as the request */
    size_t bytes;        /* of the blocks */
};

/* What stands for no value. */
#define NO_TENSOR ((struct held_tensor){{TD_BOOL8, 1}})

struct held_tensor held_share(const struct held_tensor *held);

/* Lets go of `*place`, and moves `value` there. */
void held_replace(struct holder *holder, struct held_tensor *place, struct held_tensor value);

/* Result number `index` of a job that delivers blocks, once it has run. The block leaves the job.
 */
struct held_tensor held_result(struct holder *holder, struct job *job, size_t index);

/* Makes room for `bytes` in a tensor's own block, which it may lack, and keeps its elements. */
bool held_reserve(struct holder *holder, struct held_tensor *held, size_t bytes, td_error *error);

/* A job for a subprogram, whose models are the request's from number `first_model` on. */
struct job *held_job_new(const struct holder *holder, struct program *program, size_t first_model,
                         td_error *error);

/* The tensor must be held until the job has ended. */
void held_give(const struct held_tensor *held, struct job *job, size_t operand);
