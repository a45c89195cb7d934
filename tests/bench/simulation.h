/* Replays the measured times of a plan's items on simulated threads, which claim, steal and meet at
 * barriers by the rules of server/threads/. It knows nothing of memory bandwidth, or of moving
 * tensors between caches. */
#pragma once

#include "graph/plan.h"

enum { MOST_THREADS = 64 };

/* Measured on two real threads. */
typedef struct {
    double claim_ns;    /* of an atomic operation on a line that the core holds */
    double transfer_ns; /* of a line from one core to another */
} synchronization_costs;

synchronization_costs measure_synchronization(void);

/* `item_ns` has the times of all items, phase after phase. Returns the time of the whole plan. */
double simulate(const struct plan *plan, const int64_t *phase_items, const double *item_ns,
                int threads, synchronization_costs costs);
