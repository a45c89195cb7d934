/* The requests that are jobs: starting one, streaming it, and ending it. For the loop thread. */
#pragma once

#include "server/requests/request.h"

/* For a request with a finished program. */
extern const struct request_type computation_type;

/* Holds an inline result to the limit on messages. `advice` is the option that lifts it. */
bool compute_fits_inline(const struct service *service, size_t bytes, const char *advice,
                         td_error *error);

/* For a job that has come back from the scheduler. The request may be gone afterwards. */
void compute_collect(struct request *request);

/* Whether it is a stream that has a buffer free again, or a sequence whose next plan is ready. */
bool compute_can_resume(const struct request *request);

/* The request may be gone afterwards. */
void compute_resume(struct request *request);
