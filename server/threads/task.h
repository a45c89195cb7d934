/* A pipeline that is being run: which phase is open, and which of its items are still unclaimed.
 *
 * A phase's items are cut into one lane for each thread. A thread works through its own lane, so it
 * meets the same planes from one request to the next, and then helps in the others. Any number of
 * threads may be in task_work at once. Everything else needs the task to itself, save task_stop. */
#pragma once

#include "kernels/pipeline.h"

#include <stdalign.h>
#include <stdatomic.h>

struct work_range {
    alignas(PIPELINE_ALIGNMENT) _Atomic int64_t next;
    int64_t end;
};

struct task {
    const pipeline *line;
    double estimate_ns; /* of all its phases, on one core */
    size_t phase;       /* the open one; after a failure, the one that failed */

    /* If there is `span_data`, the last phase runs only this span, and writes it there. */
    result_span span;
    void *span_data;

    struct work_range *ranges;
    int range_room, range_count;
    int64_t least_claim, most_claim;

    atomic_bool stopped, failed;
    td_error error; /* if it has failed */
};

/* For a pipeline that has been arranged. */
void task_init(struct task *task, const pipeline *line, struct work_range *ranges, int threads);

/* Makes a task that has ended ready to run again. */
void task_rewind(struct task *task);

/* Runs every phase on the calling thread. */
void task_run_alone(struct task *task, void *scratch);

/* Opens the first phase, from `work->phase` on, that has items. False if none has. */
bool task_open_phase(struct task *task);

/* Claims and runs items of the open phase. False if it has none left to claim, true if the time
 * came first. The phase is complete when one thread has seen false, and all have returned. */
bool task_work(struct task *task, int thread, void *scratch, uint64_t until_ns);

/* Makes it skip all items that are not yet claimed. */
void task_stop(struct task *task);
