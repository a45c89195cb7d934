/* The thread pool, on real threads. */
#include "graph/compile.h"
#include "graph/emit.h"
#include "server/base/units.h"
#include "server/threads/pool.h"
#include "tests/testing.h"

#include <stdlib.h>

enum { STEPS = 301, SIDE = 512, ELEMENTS = SIDE * SIDE, MOST_THREADS = 20 };

/* Each step rotates the rows by one, so it reads what other threads have just written. */
static struct plan *plan_rotations(int threads) {
    struct graph graph;
    graph_init(&graph, &heap_allocator, isa_best());
    graph.origin.threads = threads;
    struct value *x = graph_input(&graph, &(td_tensor){TD_INT32, 2, {SIDE, SIDE}}, NULL);
    struct value *rows = graph_input(&graph, &(td_tensor){TD_INT32, 1, {SIDE}}, NULL);
    for (int i = 0; i < STEPS; i++)
        x = emit_op(&graph, OP_gather, ARGS(WITH_VALUE("x", x), WITH_VALUE("indices", rows)));
    graph_set_outputs(&graph, &x, 1);
    struct plan *plan = graph_compile(&graph, (compile_options){0});
    assert_non_null(plan);
    graph_destroy(&graph);
    return plan;
}

struct run {
    struct task task;
    struct thread_pool pool;
    uint64_t duration_ns;
};

static void run_task(void *context) {
    struct run *run = context;
    struct client_queue queue;
    client_queue_init(&queue);
    task_start_at(&run->task, 0);
    uint64_t start_ns = uv_hrtime();
    pool_submit(&run->pool, &queue, &run->task);
    while (!pool_collect(&run->pool))
        pool_help(&run->pool, false);
    run->duration_ns = uv_hrtime() - start_ns;
}

/* As a thread would that has the task to itself, and so claims several ranges at once. */
static void run_without_help(struct run *run) {
    atomic_uint changes = 0;
    struct time_slice slice = {3, pool_scratch(&run->pool), .until_ns = UINT64_MAX,
                               .changes = &changes, .expects_no_help = true};
    task_start_at(&run->task, 0);
    assert_int_equal(task_work(&run->task, &slice), TASK_ENDED);
}

/* A thread takes the lock a few times for each time slice or long wait, and never for a phase. */
static void check_rotations(int threads, bool is_shared) {
    static int32_t x[ELEMENTS], y[ELEMENTS], rows[SIDE];
    static struct work_range ranges[MOST_THREADS];
    for (int32_t i = 0; i < ELEMENTS; i++) {
        x[i] = i;
        y[i] = -1;
        rows[i % SIDE] = (i + 1) % SIDE;
    }
    struct plan *plan = plan_rotations(threads);
    void *arena = aligned_alloc(BLOCK_ALIGNMENT, plan->arena_bytes);
    struct run run = {.task = {.execution = {plan, (const void *[]){x, rows}, (void *[]){y}, arena},
                               ranges,
                               threads}};
    td_error error;
    assert_true(pool_init(&run.pool, threads, &error));
    if (is_shared)
        pool_run(&run.pool, run_task, &run);
    else
        run_without_help(&run);
    for (int32_t i = 0; i < ELEMENTS; i++)
        assert_int_equal(y[i], (i + STEPS * SIDE) % ELEMENTS);
    assert_true(run.pool.lock_count <=
                (uint64_t)threads * (10 + run.duration_ns / (50 * MICROSECOND)));
    pool_destroy(&run.pool);
    free(arena);
    plan_destroy(plan);
}

TEST(claims_and_barriers_take_no_lock) {
    check_rotations(2, true);
}

TEST(barriers_hold_with_several_groups_of_threads) {
    check_rotations(MOST_THREADS, true);
    check_rotations(MOST_THREADS, false);
}

/* A page that has gone back to the system reads as zeros. */
TEST(scratch_goes_back_once_it_has_sat_through_a_sweep) {
    struct thread_pool pool;
    td_error error;
    assert_true(pool_init(&pool, 2, &error));
    char *last = (char *)pool_scratch(&pool) + 2L * PLAN_SCRATCH_BYTES - 1;
    *last = 1;
    pool_sweep(&pool);
    assert_int_equal(*last, 1);
    pool.submitted = 1; /* A task may run for many sweeps. */
    pool_sweep(&pool);
    assert_int_equal(*last, 1);
    pool.submitted = 0;
    pool_sweep(&pool);
    assert_int_equal(*last, 0);
    pool_destroy(&pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(claims_and_barriers_take_no_lock),
        cmocka_unit_test(barriers_hold_with_several_groups_of_threads),
        cmocka_unit_test(scratch_goes_back_once_it_has_sat_through_a_sweep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
