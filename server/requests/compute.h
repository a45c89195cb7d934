/* The requests that are jobs: starting one, streaming it, and answering it. For the loop thread. */
#pragma once

#include "server/requests/request.h"

/* Makes a request's job anew for each attempt. NULL on failure. */
typedef struct job *job_builder(const struct request *request, const struct call *call,
                                td_error *error);

/* Answers a dry run, and a job of a few microseconds, on the spot. `decoded` does not
 * outlast this. */
outcome compute_start(struct request *request, const struct call *call, job_builder *build,
                      td_error *error);

/* Runs and answers a request whose job is a replay's. */
void compute_replay(struct request *request);

/* Holds an inline result to the limit on messages. */
bool compute_fits_inline(const struct request *request, const td_tensor *result, td_error *error);

/* Gives a kept request's reserved job to the team. */
void compute_launch(struct request *request);

/* For a job that has come back from the team. The request may be gone afterwards. */
void compute_collect(struct request *request);

/* Whether it is a stream that was waiting for its reader, and has a buffer free again. */
bool compute_can_resume(const struct request *request);

/* The request may be gone afterwards. */
void compute_resume(struct request *request);
