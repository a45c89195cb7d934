/* The messages that carry what a job has computed. For the loop thread only. */
#pragma once

#include "server/jobs/job.h"
#include "server/wire/output.h"

/* The notifications of a stream. They do nothing for any other job. */
void send_begin(struct output *output, uint32_t id, const struct job *job);
void send_chunk(struct output *output, uint32_t id, const struct job *job);

/* The notification with each step's time. */
void send_profile(struct output *output, uint32_t id, const struct job *job);

/* The response: a tensor, or a map of them. A dry run gets their dtypes and shapes. */
void send_results(struct output *output, uint32_t id, const struct job *job);
