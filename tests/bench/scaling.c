/* How a model would scale to more threads than this machine has. Each item of a plan that is cut
 * for so many is timed on one core, and simulation.c replays those times. The real pool runs the
 * plan for two, to check that. */
#include "server/threads/pool.h"
#include "tests/bench/model_run.h"
#include "tests/bench/simulation.h"
#include "tests/bench/workload.h"

#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] = "Usage: bench-scaling FILE.onnx INPUT=1x3x224x224[,INPUT=...] ...\n";

enum { REAL_THREADS = 2, REAL_NS = 300000000, ROUNDS = 5, CUTS = 6, WORK_COLUMN = 3 };
static const int thread_counts[CUTS] = {2, 4, 8, 16, 32, 64};

static struct thread_pool pool;
static synchronization_costs costs;

typedef struct {
    double simulated_ns;
    double work_ns; /* of the same plan on one thread */
} cut_times;

/* Lowers each of `item_ns` to its time in one more run. */
static void time_items(const struct execution *execution, const int64_t *items, double *item_ns) {
    uint64_t start_ns = uv_hrtime();
    for (size_t phase = 0; phase < execution->plan->phase_count; phase++) {
        for (int64_t item = 0; item < items[phase]; item++, item_ns++) {
            td_error error;
            execution_slice slice = {phase, item, item + 1, pool_scratch(&pool)};
            if (!execution_run(execution, &slice, &error))
                errx(1, "%s", error.message);
            uint64_t end_ns = uv_hrtime();
            *item_ns = fmin(*item_ns, (double)(end_ns - start_ns));
            start_ns = end_ns;
        }
    }
}

/* In the claims of a thread that has the task to itself. */
static double time_alone(const struct execution *execution, int threads) {
    static struct work_range ranges[MOST_THREADS];
    struct task task = {.execution = *execution, ranges, threads, .workers = 1};
    atomic_uint changes = 0;
    task_start_at(&task, 0);
    uint64_t start_ns = uv_hrtime();
    task_work(&task, &(struct time_slice){.scratch = pool_scratch(&pool),
                                          .until_ns = UINT64_MAX,
                                          .changes = &changes,
                                          .expects_no_help = true});
    return (double)(uv_hrtime() - start_ns);
}

static cut_times measure_cut(const struct model_run *run, int threads) {
    const struct plan *plan = run->plan;
    int64_t *items = allocate_touched(plan->phase_count * sizeof *items, false);
    size_t count = 0;
    for (size_t phase = 0; phase < plan->phase_count; phase++)
        count += (size_t)(items[phase] = execution_items(&run->execution, phase));
    double *item_ns = allocate_touched(count * sizeof *item_ns, false);
    for (size_t i = 0; i < count; i++)
        item_ns[i] = INFINITY;
    cut_times times = {.work_ns = INFINITY};
    for (int round = 0; round < ROUNDS; round++) {
        times.work_ns = fmin(times.work_ns, time_alone(&run->execution, threads));
        time_items(&run->execution, items, item_ns);
    }
    times.simulated_ns = simulate(plan, items, item_ns, threads, costs);
    free(item_ns);
    free(items);
    return times;
}

/* The quickest run on the real pool. */
struct real_run {
    const struct execution *execution;
    double ns;
    uint64_t locks;
};

static void run_on_pool(void *context) {
    struct real_run *real = context;
    struct client_queue queue;
    struct work_range ranges[REAL_THREADS];
    client_queue_init(&queue);
    for (uint64_t until_ns = uv_hrtime() + REAL_NS; uv_hrtime() < until_ns;) {
        struct task task = {.execution = *real->execution, ranges, REAL_THREADS};
        task_start_at(&task, 0);
        uint64_t start_ns = uv_hrtime(), locks = pool.lock_count;
        pool_submit(&pool, &queue, &task);
        while (!pool_collect(&pool))
            pool_help(&pool, false);
        double ns = (double)(uv_hrtime() - start_ns);
        if (ns < real->ns)
            *real = (struct real_run){real->execution, ns, pool.lock_count - locks};
    }
}

static void measure(const char *path, const char *inputs) {
    struct model *model = model_from_file(path);
    struct real_run real = {.ns = INFINITY};
    cut_times times[CUTS];
    size_t phases = 0;
    for (int i = 0; i < CUTS; i++) {
        struct model_run run;
        model_run_make(&run, model, inputs, thread_counts[i]);
        times[i] = measure_cut(&run, thread_counts[i]);
        if (thread_counts[i] == REAL_THREADS) {
            real.execution = &run.execution;
            phases = run.plan->phase_count;
            pool.stopping = false;
            pool_run(&pool, run_on_pool, &real);
        }
        model_run_free(&run);
    }
    model_destroy(model);
    double alone_ns = times[0].work_ns;
    printf("%-22s%8.2f%8zu%7ju%7.2f", basename(path), alone_ns / 1e6, phases, (uintmax_t)real.locks,
           alone_ns / real.ns);
    for (int i = 0; i < CUTS; i++)
        printf("%7.*f", i == 0 ? 2 : 1, alone_ns / times[i].simulated_ns);
    printf("%9.2f%9.2f\n", times[WORK_COLUMN].work_ns / alone_ns,
           times[CUTS - 1].work_ns / alone_ns);
}

int main(int argc, char **argv) {
    if (argc < 3 || argc % 2 == 0) {
        fputs(usage, stderr);
        return 2;
    }
    td_error error;
    if (!pool_init(&pool, REAL_THREADS, &error))
        errx(1, "%s", error.message);
    setlinebuf(stdout);
    costs = measure_synchronization();
    printf(
        "A claim takes %.0f ns, and a cache line %.0f ns between cores.\n"
        "Under a number of threads is the simulated speedup, and under `real 2` the measured one.\n"
        "`work` is the time on one thread of the plan for so many, over that of the plan for "
        "two.\n",
        costs.claim_ns, costs.transfer_ns);
    printf("%-22s%8s%8s%7s%7s", "", "ms on 1", "phases", "locks", "real 2");
    for (int i = 0; i < CUTS; i++)
        printf("%7d", thread_counts[i]);
    printf("  work %d  work %d\n", thread_counts[WORK_COLUMN], thread_counts[CUTS - 1]);
    for (int i = 1; i < argc; i += 2)
        measure(argv[i], argv[i + 1]);
    pool_destroy(&pool);
}
