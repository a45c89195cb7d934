/* Merging requests for one model into a batch, so that they read its weights once.
 *
 * A batch is a job of its own, with a copy of its members' inputs stacked along axis 0. So it needs
 * nothing of a member while it runs, and one may leave at any time. For the loop thread only. */
#pragma once

#include "server/jobs/buffers.h"

/* How many samples a batch that this job leads should have. If merging does not pay, or is not
 * allowed, that is no more than the job has itself. */
size_t batch_wanted_samples(const struct job *job);

size_t job_samples(const struct job *job);

/* Whether a job may be in a batch that `lead` leads. */
bool batch_admits(const struct job *lead, const struct job *job);

/* A batch for that many samples, with its plan but no memory yet. NULL if there is no room or no
 * plan; that may have been started, and then be there for the next try. */
struct job *batch_new(struct job_context *context, struct plan_cache *cache, struct job *lead,
                      size_t samples);

/* Reserves the batch and its members, and copies their inputs. False if there is no room. */
bool batch_gather(struct job *batch, struct job *const *members, size_t count);

/* Copies a member's results from a batch that has succeeded. */
void batch_scatter(const struct job *batch, struct job *member);
