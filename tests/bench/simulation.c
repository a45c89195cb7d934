#include "tests/bench/simulation.h"

#include "server/threads/claims.h"

#include <assert.h>
#include <math.h>
#include <omp.h>
#include <stdatomic.h>

synchronization_costs measure_synchronization(void) {
    enum { ROUNDS = 100000 };
    static _Alignas(128) _Atomic int64_t counter;
    counter = 0;
    double start = omp_get_wtime();
    for (int64_t seen = 0; seen < ROUNDS; seen++)
        atomic_compare_exchange_strong(&counter, &seen, seen + 1);
    double alone = omp_get_wtime();
    counter = 0;
#pragma omp parallel num_threads(2)
    for (int64_t own = omp_get_thread_num(); own < ROUNDS; own += omp_get_num_threads()) {
        while (counter != own)
            continue;
        counter++;
    }
    return (synchronization_costs){(alone - start) * 1e9 / ROUNDS,
                                   (omp_get_wtime() - alone) * 1e9 / ROUNDS};
}

struct simulated_count {
    int64_t items;
    double changed_ns;
};

struct simulated_phase {
    claim_rule rule;
    const double *item_ns;
    synchronization_costs costs;
    int threads;
    range left[MOST_THREADS]; /* of each work range */
    struct simulated_count done, groups[MOST_THREADS / GROUP_RANGES];
};

typedef struct {
    double now_ns;
    int visited;   /* the ranges that it has emptied, from its own on */
    int64_t items; /* that it has run in the present one */
} simulated_thread;

/* Additions to one count queue up. */
static void add_to_count(struct simulated_count *count, simulated_thread *thread, double ns) {
    thread->now_ns = count->changed_ns = fmax(thread->now_ns, count->changed_ns) + ns;
    count->items += thread->items;
}

static void count_items(struct simulated_phase *phase, simulated_thread *thread, int index) {
    if (phase->rule.range_count > GROUP_RANGES) {
        struct simulated_count *group = &phase->groups[index / GROUP_RANGES];
        add_to_count(group, thread, phase->costs.transfer_ns);
        if (group->items < group_items(&phase->rule, index))
            return;
    }
    add_to_count(&phase->done, thread, phase->costs.transfer_ns);
}

/* The thread makes one claim, or else leaves an empty range. */
static void take_step(struct simulated_phase *phase, simulated_thread *thread, int number) {
    int index = (number + thread->visited) % phase->rule.range_count;
    range *left = &phase->left[index];
    bool is_own = thread->visited == 0 && number < phase->rule.range_count;
    thread->now_ns += is_own ? phase->costs.claim_ns : phase->costs.transfer_ns;
    if (length_of(*left) > 0) {
        int64_t count = claim_size(&phase->rule, length_of(*left), false);
        for (thread->items += count; count > 0; count--)
            thread->now_ns += phase->item_ns[left->first++];
        return;
    }
    if (thread->items > 0)
        count_items(phase, thread, index);
    thread->items = 0;
    thread->visited++;
}

/* Always moves the thread whose clock is the earliest, until no range has anything left. */
static void simulate_phase(struct simulated_phase *phase, simulated_thread *threads) {
    for (int i = 0; i < phase->rule.range_count; i++)
        phase->left[i] = work_range(&phase->rule, i);
    for (;;) {
        bool is_claimed = true;
        for (int i = 0; i < phase->rule.range_count; i++)
            is_claimed &= length_of(phase->left[i]) == 0;
        int next = -1;
        for (int i = 0; i < phase->threads; i++) {
            bool goes_on = threads[i].items > 0 || !is_claimed;
            if (goes_on && (next < 0 || threads[i].now_ns < threads[next].now_ns))
                next = i;
        }
        if (next < 0)
            return;
        take_step(phase, &threads[next], next);
    }
}

/* Threads join and leave one after another, each with the lock's line and the task's. */
double simulate(const struct plan *plan, const int64_t *phase_items, const double *item_ns,
                int threads, synchronization_costs costs) {
    assert(threads <= MOST_THREADS);
    double lock_ns = 2 * costs.transfer_ns, open_ns = 0;
    simulated_thread all[MOST_THREADS];
    for (size_t i = 0; i < plan->phase_count; item_ns += phase_items[i++]) {
        if (phase_items[i] == 0)
            continue;
        struct simulated_phase phase = {
            claim_rule_for(phase_items[i], plan->phases[i].item_ns, threads), item_ns, costs,
            threads};
        for (int thread = 0; thread < threads; thread++)
            all[thread] = (simulated_thread){fmax(open_ns, thread * lock_ns)};
        simulate_phase(&phase, all);
        open_ns = phase.done.changed_ns + costs.transfer_ns;
    }
    return open_ns + threads * lock_ns;
}
