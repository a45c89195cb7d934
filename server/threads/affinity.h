/* Keeps the pool's threads out of one another's way, and out of that of other processes.
 *
 * Linux moves a thread to another processor only when that one idles, and a thread that spins does
 * not idle. So the threads see to it themselves. Where a system call here fails, only speed is
 * lost. Any of the pool's threads may call these functions. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct affinity {
    atomic_int loop_processor; /* where the loop thread last had work; -1 at first */
    uint64_t crowded_until_ns; /* the loop thread's own; see affinity_yield_loop */
};

/* Says that the calling thread is the loop's, and has work. */
void affinity_note_loop(struct affinity *affinity);

/* Moves the calling worker off the loop thread's processor. Linux may wake a thread on its waker's
 * processor while another idles, and leave the two there for seconds. */
void affinity_step_aside(const struct affinity *affinity, int threads);

/* Lets the client, or whoever else waits for the loop thread's processor, run. A busy process keeps
 * it for a whole time slice, so after that has happened this returns false for a while, and does
 * not yield: the loop thread had better sleep, since a thread that wakes gets its processor back.
 */
bool affinity_yield_loop(struct affinity *affinity);
