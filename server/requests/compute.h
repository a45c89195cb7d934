/* The requests that are jobs: starting one, streaming it, and answering it. For the loop thread. */
#pragma once

#include "server/requests/request.h"

/* Makes a request's job anew for each attempt. NULL on failure. */
typedef job *job_builder(const request *asked, const call *decoded, td_error *error);

/* Answers a dry run, and a job of a few microseconds, on the spot. `decoded` does not
 * outlast this. */
outcome compute_start(request *asked, const call *decoded, job_builder *build, td_error *error);

/* Runs and answers a request whose job is a replay's. */
void compute_replay(request *asked);

/* Holds an inline result to the limit on messages. */
bool compute_fits_inline(const request *asked, const td_tensor *result, td_error *error);

/* Gives a kept request's reserved job to the team. */
void compute_launch(request *kept);

/* For a job that has come back from the team. The request may be gone afterwards. */
void compute_collect(request *kept);

/* Whether it is a stream that was waiting for its reader, and has a buffer free again. */
bool compute_can_resume(const request *kept);

/* The request may be gone afterwards. */
void compute_resume(request *kept);
