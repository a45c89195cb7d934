#include "server/threads/affinity.h"

#include "server/base/units.h"

#include <sched.h>
#include <unistd.h>
#include <uv.h>

/* A yield that takes longer has met a busy process. The loop thread then goes without yielding for
 * so many times as long, which bounds the share of its time that it loses. */
#define LONG_YIELD_NS (500 * MICROSECOND)
#define LONGEST_TIME_SLICE_NS (10 * MILLISECOND)
enum { CROWDED_FACTOR = 32 };

void affinity_note_loop(struct affinity *affinity) {
    atomic_store_explicit(&affinity->loop_processor, sched_getcpu(), memory_order_relaxed);
}

/* The process's affinity is that of its first thread. Threads may have to share processors. */
void affinity_step_aside(const struct affinity *affinity, int threads) {
    int taken = affinity->loop_processor;
    cpu_set_t allowed;
    if (sched_getcpu() != taken || sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0 ||
        CPU_COUNT(&allowed) < threads)
        return;
    CPU_CLR((size_t)taken, &allowed);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

bool affinity_yield_loop(struct affinity *affinity) {
    uint64_t start_ns = uv_hrtime();
    if (start_ns < affinity->crowded_until_ns)
        return false;
    sched_yield();
    uint64_t away_ns = MIN(uv_hrtime() - start_ns, LONGEST_TIME_SLICE_NS);
    if (away_ns > LONG_YIELD_NS)
        affinity->crowded_until_ns = start_ns + CROWDED_FACTOR * away_ns;
    return true;
}
