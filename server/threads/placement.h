/* Keeps the pool's threads on processors where they can run.
 *
 * Linux moves a thread to another processor only when that one idles, and a thread that spins does
 * not idle. So the threads see to it themselves. Where a system call here fails, only speed is
 * lost. Any of the pool's threads may call these functions. */
#pragma once

#include "graph/arena.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct thread_state {
    alignas(BLOCK_ALIGNMENT) atomic_bool is_needed; /* another thread may be waiting for it */
    atomic_int id;                                  /* the kernel's; 0 until it has started */
    clockid_t clock;                                /* of its CPU time */
    uint64_t cpu_ns;                                /* at the last check */
};

struct placement {
    int threads;
    struct thread_state *states; /* the loop thread's comes first */
    atomic_int loop_processor;   /* where the loop thread last had work */
    atomic_bool is_checking;     /* a lock over `checked_ns` and each `cpu_ns` */
    uint64_t checked_ns;
    uint64_t crowded_until_ns; /* the loop thread's own; see placement_yield_loop */
};

/* `states` is zeroed, and has room for that many threads. */
void placement_init(struct placement *placement, struct thread_state *states, int threads);

/* Each thread calls this once, before it works. */
void placement_enter(struct placement *placement, int thread);

/* Says that the calling thread is the loop's, and has work. */
void placement_note_loop(struct placement *placement);

static inline void placement_set_needed(struct placement *placement, int thread, bool is_needed) {
    atomic_store_explicit(&placement->states[thread].is_needed, is_needed, memory_order_relaxed);
}

/* Moves the calling worker off the loop thread's processor. Linux may wake a thread on its waker's
 * processor while another idles, and leave the two there for seconds. */
void placement_step_aside(const struct placement *placement);

/* Lets the client, or whoever else waits for the loop thread's processor, run. A busy process keeps
 * it for a whole time slice, so after that has happened this returns false for a while, and does
 * not yield: the loop thread had better sleep, since a thread that wakes gets its processor back.
 */
bool placement_yield_loop(struct placement *placement);

/* For a thread that has nothing to do. If a needed thread has not run since the
 * last call, another process has its processor, and would keep it for milliseconds. That thread is
 * then moved to the caller's, and this returns true. */
bool placement_lend_processor(struct placement *placement, int thread, bool loop_is_needed);
