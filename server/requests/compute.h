/* The requests that are jobs: starting one, streaming it, and ending it. For the loop thread. */
#pragma once

#include "server/requests/request.h"

/* Answers a dry run, and a job of a few microseconds, on the spot. The request keeps its job,
 * unless it has to wait. */
outcome compute_start(struct request *request, struct program *program, td_error *error);

/* The same for a program that has just been decoded, or NULL if that failed. It takes over the
 * reference, and keeps the program for the next such message. */
outcome compute_start_new(struct request *request, struct program *program, td_error *error);

/* Whether the job of a request that was answered on the spot has left nothing behind, and can run
 * again as it is. */
bool compute_may_repeat(const struct job *job);

/* Runs such a job for another request, and answers. False if it has failed. */
bool compute_repeat(struct request *request);

/* Holds inline results to the limit on messages. */
bool compute_fits_inline(const struct request *request, size_t bytes, td_error *error);

/* Gives a kept request's job to the scheduler. */
void compute_launch(struct request *request);

/* For a job that has come back from the scheduler. The request may be gone afterwards. */
void compute_collect(struct request *request);

/* Whether it is a stream that was waiting for its reader, and has a buffer free again. */
bool compute_can_resume(const struct request *request);

/* The request may be gone afterwards. */
void compute_resume(struct request *request);
