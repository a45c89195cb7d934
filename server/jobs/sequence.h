/* A dynamic request as a sequence of ordinary jobs.
 *
 * A request is dynamic if values decide one of its shapes: it has a dynamic model, or a COUNTED
 * operator. Its program is cut at those steps. Each job is made once the one before it has ended,
 * so it has known shapes. The last job delivers the results, and only that one stores any or writes
 * to `out`. For the loop thread only. */
#pragma once

#include "server/jobs/job.h"

bool job_is_dynamic(const struct job *job);

/* Takes over a dynamic job, unless it fails. */
struct sequence *sequence_new(struct job *request, td_error *error);

/* Before the first job: says where the inline tensors lie for good. */
void sequence_set_payloads(struct sequence *sequence, const struct payload *payloads);

/* Sets `job`, which has no plan yet, and which the caller frees even if this fails. */
bool sequence_next(struct sequence *sequence, struct job **job, td_error *error);

static inline bool job_is_last(const struct job *job) {
    return job->options->delivery != DELIVER_BLOCKS;
}

/* Takes the results of a job that is not the last. */
void sequence_collect(struct sequence *sequence, struct job *job);

/* Adds the step to the error of a job, where that does not know it. */
void sequence_blame(const struct sequence *sequence, td_error *error);

/* What it holds of the budget between its jobs. Takes NULL too. */
size_t sequence_bytes(const struct sequence *sequence);

/* Takes NULL too. */
void sequence_free(struct sequence *sequence);
