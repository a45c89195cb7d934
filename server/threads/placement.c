#include "server/threads/placement.h"

#include "server/base/units.h"

#include <sched.h>
#include <unistd.h>
#include <uv.h>

/* A thread that has not run for so long counts as descheduled. */
#define STALL_NS (20 * MICROSECOND)

/* A yield that takes longer has met a busy process. The loop thread then goes without yielding for
 * so many times as long, which bounds the share of its time that it loses. */
#define LONG_YIELD_NS (500 * MICROSECOND)
#define LONGEST_TIME_SLICE_NS (10 * MILLISECOND)
enum { CROWDED_FACTOR = 32 };

void placement_init(struct placement *placement, struct thread_state *states, int threads) {
    *placement = (struct placement){.threads = threads, .states = states, .loop_processor = -1};
}

void placement_enter(struct placement *placement, int thread) {
    struct thread_state *state = &placement->states[thread];
    if (pthread_getcpuclockid(pthread_self(), &state->clock) == 0)
        state->id = gettid();
}

void placement_note_loop(struct placement *placement) {
    atomic_store_explicit(&placement->loop_processor, sched_getcpu(), memory_order_relaxed);
}

/* The process's affinity is that of its first thread. False if threads have to share processors. */
static bool find_allowed(const struct placement *placement, cpu_set_t *allowed) {
    return sched_getaffinity(getpid(), sizeof *allowed, allowed) == 0 &&
           CPU_COUNT(allowed) >= placement->threads;
}

void placement_step_aside(const struct placement *placement) {
    int taken = placement->loop_processor;
    cpu_set_t allowed;
    if (sched_getcpu() != taken || !find_allowed(placement, &allowed))
        return;
    CPU_CLR((size_t)taken, &allowed);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

bool placement_yield_loop(struct placement *placement) {
    uint64_t start_ns = uv_hrtime();
    if (start_ns < placement->crowded_until_ns)
        return false;
    sched_yield();
    uint64_t away_ns = MIN(uv_hrtime() - start_ns, LONGEST_TIME_SLICE_NS);
    if (away_ns > LONG_YIELD_NS)
        placement->crowded_until_ns = start_ns + CROWDED_FACTOR * away_ns;
    return true;
}

/* The first call moves the thread at once, and the second leaves it free to move on. */
static void move_here(const struct placement *placement, pid_t id) {
    cpu_set_t allowed, here;
    int processor = sched_getcpu();
    if (processor < 0 || !find_allowed(placement, &allowed))
        return;
    CPU_ZERO(&here);
    CPU_SET((size_t)processor, &here);
    sched_setaffinity(id, sizeof here, &here);
    sched_setaffinity(id, sizeof allowed, &allowed);
}

static bool has_stalled(struct thread_state *state) {
    struct timespec time;
    if (!state->id || clock_gettime(state->clock, &time) != 0)
        return false;
    uint64_t before_ns = state->cpu_ns;
    state->cpu_ns = (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
    return state->cpu_ns == before_ns;
}

static bool check_threads(struct placement *placement, int thread, bool loop_is_needed) {
    for (int other = 0; other < placement->threads; other++) {
        struct thread_state *state = &placement->states[other];
        bool is_needed = state->is_needed || (other == 0 && loop_is_needed);
        if (other != thread && is_needed && has_stalled(state)) {
            move_here(placement, state->id);
            return true;
        }
    }
    return false;
}

bool placement_lend_processor(struct placement *placement, int thread, bool loop_is_needed) {
    if (placement->is_checking || atomic_exchange(&placement->is_checking, true))
        return false;
    bool has_lent = false;
    if (uv_hrtime() - placement->checked_ns >= STALL_NS) {
        has_lent = check_threads(placement, thread, loop_is_needed);
        placement->checked_ns = uv_hrtime();
    }
    placement->is_checking = false;
    return has_lent;
}
