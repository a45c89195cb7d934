/* The memory that a job computes in: its results, its arena, and its packed weights. */
#pragma once

#include "server/jobs/job.h"

/* The bytes that will wait to be sent. */
size_t job_output_bytes(const struct job *job);

/* What it takes of the budget in all, at least. */
size_t job_cost(const struct job *job);

/* Takes all the memory that it needs, and makes its task ready to run. False if there is no room:
 * then it holds none of it. */
bool job_reserve(struct job *job);

/* The same for its results and stores alone, for a job that a batch computes. */
bool job_reserve_results(struct job *job);

/* Counts a reserved job's plan in the budget, if it lies outside. False if there is no room. */
bool job_pay_for_plan(struct job *job);

/* Moves a stream's task on to its next span, to be computed in a chunk buffer that is not shared.
 * False if that has to grow, and there is no room. */
bool job_next_span(struct job *job, void **chunk);

bool job_has_more_spans(const struct job *job);

/* Ends it as if its task had failed with `overloaded`, for lack of room to reserve it. */
void job_fail_for_memory(struct job *job);

/* After its task has ended and was not stopped from outside: fails if that did, or stores. */
bool job_commit(struct job *job, td_error *error);

/* The block that holds inline result number `index` of the plan. */
void *job_result_block(const struct job *job, size_t index);
