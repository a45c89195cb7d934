/* An execution that threads share: which of its items are claimed, and how many are complete.
 *
 * The items of all phases are numbered in one sequence, and `done` counts the complete ones. So a
 * phase is open once `done` has reached its first item, and the barrier between two phases is one
 * atomic addition, with no lock and nothing to reset.
 *
 * A phase's items are cut into one work range for each thread. A thread works through its own, so
 * it meets the same part of each tensor from phase to phase, and then steals from the others. No
 * thread has to come: one that is away holds up only the items that it has claimed.
 *
 * Any number of threads may be in task_work at once. Everything else needs the task to itself, save
 * task_stop. */
#pragma once

#include "graph/execution.h"
#include "server/base/list.h"

#include <stdalign.h>

struct work_range {
    /* The first unclaimed item. It only grows, so any value from an earlier phase means none is
     * claimed. */
    alignas(BLOCK_ALIGNMENT) _Atomic int64_t next;
    /* In the first range of a group: its complete items that `done` does not count yet. */
    alignas(BLOCK_ALIGNMENT) _Atomic int64_t group_done;
};

typedef struct {
    size_t phase;
    int64_t start; /* the number of its first item in the sequence */
} task_position;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): `done` has a cache line to itself */
struct task {
    alignas(BLOCK_ALIGNMENT) _Atomic int64_t done;

    alignas(BLOCK_ALIGNMENT) struct execution execution;
    struct work_range *ranges;
    int range_count;
    /* If there is `span_data`, the last phase runs only this span, and writes it there. */
    output_span span;
    void *span_data;
    uint64_t *phase_end_ns; /* for a profile; may be NULL */
    atomic_bool stopped, failed;

    /* The pool writes these under its lock. */
    atomic_int workers;
    atomic_bool parked; /* threads have given up waiting for its next phase */
    task_position position;
    struct client_queue *queue;
    list link;
    int width, last_thread;
    bool ended;

    /* If it has failed. */
    size_t failed_phase;
    td_error error;
};

/* Its time on one core, by the kernels' estimates, which may be several times off. */
double plan_duration_ns(const struct plan *plan);

/* Makes it ready to run from a phase on. It has its execution and its ranges. */
void task_start_at(struct task *task, size_t phase);

/* Runs every phase on the calling thread. It needs no ranges. */
void task_run_alone(struct task *task, void *scratch);

/* The time that one thread spends on a task before it chooses again. */
struct time_slice {
    int thread;
    void *scratch;
    task_position position;
    /* It ends at this moment, which may be UINT64_MAX, or once `*changes` is not `seen`. */
    uint64_t until_ns;
    const atomic_uint *changes;
    unsigned seen;
    bool expects_no_help;     /* every thread has a task of its own */
    uint64_t longest_wait_ns; /* at a barrier */
    double untimed_ns;        /* the work since the clock was last read */
};

typedef enum {
    TASK_ENDED,   /* complete, or stopped; other threads may still be in it */
    TASK_GOES_ON, /* the slice is over */
    TASK_BLOCKED, /* another thread's items have held up the phase for too long */
} task_status;

/* Claims and runs items, phase after phase. */
task_status task_work(struct task *task, struct time_slice *slice);

/* Makes it skip all items that are not yet claimed. */
void task_stop(struct task *task);

static inline void pause_processor(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
