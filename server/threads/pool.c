#include "server/threads/pool.h"

#include "server/base/background.h"
#include "server/base/log.h"
#include "server/base/units.h"
#include "server/threads/claims.h"

#include <errno.h>
#include <limits.h>
#include <omp.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <uv.h>

#define SLICE_NS (300 * MICROSECOND)
#define LONGEST_ITEM_NS (2 * MILLISECOND)
#define SPIN_NS (200 * MICROSECOND)
#define LONGEST_SPIN_NS (5 * MILLISECOND)

/* A thread waits at a barrier for this long, if there are other tasks and if there are none. */
#define BLOCKED_NS (50 * MICROSECOND)
#define LONGEST_WAIT_NS SLICE_NS

/* Waking a thread pays once there is about this much work for each. */
#define WORK_PER_THREAD_NS 12e3

enum { PAUSES_PER_YIELD = 32 };

static size_t scratch_bytes(const struct thread_pool *pool) {
    return (size_t)pool->threads * PLAN_SCRATCH_BYTES;
}

bool pool_init(struct thread_pool *pool, int threads, td_error *error) {
    /* The lock is held for less time than it takes to fall asleep on it. */
    *pool = (struct thread_pool){.threads = threads,
                                 .affinity.loop_processor = -1,
                                 .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                 .woken = PTHREAD_COND_INITIALIZER};
    list_init(&pool->queues);
    list_init(&pool->finished);
    pool->scratch =
        mmap(NULL, scratch_bytes(pool), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool->scratch == MAP_FAILED)
        return td_fail(error, TD_NO_MEMORY, "no memory for %d threads: %s", threads,
                       strerror(errno));
    madvise(pool->scratch, scratch_bytes(pool), MADV_HUGEPAGE);
    return true;
}

void pool_destroy(struct thread_pool *pool) {
    munmap(pool->scratch, scratch_bytes(pool));
}

void *pool_scratch(struct thread_pool *pool) {
    pool->has_computed = true;
    return pool->scratch;
}

void pool_sweep(struct thread_pool *pool) {
    if (!pool->has_computed && pool->submitted == 0)
        madvise(pool->scratch, scratch_bytes(pool), MADV_DONTNEED);
    pool->has_computed = false;
}

void client_queue_init(struct client_queue *queue) {
    list_init(&queue->link);
    list_init(&queue->tasks);
}

static void lock(struct thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    atomic_store_explicit(&pool->lock_count, pool->lock_count + 1, memory_order_relaxed);
}

/* With the lock held. */

static void wake_loop_if_asleep(struct thread_pool *pool) {
    if (pool->loop_sleeps)
        uv_async_send(pool->wake_loop);
    pool->loop_sleeps = false;
}

/* Keeps a task in its client queue for as long as another thread may join it. */
static void update_offer(struct thread_pool *pool, struct task *task) {
    bool has_room = !task->ended && !task->parked && task->workers < task->width;
    bool is_offered = !list_is_empty(&task->link);
    if (has_room == is_offered)
        return;
    struct client_queue *queue = task->queue;
    if (has_room && list_is_empty(&queue->tasks))
        list_append(&pool->queues, &queue->link);
    if (has_room)
        list_append(&queue->tasks, &task->link);
    else
        list_remove(&task->link);
    if (list_is_empty(&queue->tasks))
        list_remove(&queue->link);
    pool->offered += has_room ? 1 : -1;
}

/* While there is a thread for each task, a thread stays with the task that is in its cache. The
 * search is short either way, since no more tasks than threads can have a worker. */
static struct task *choose_task(const struct thread_pool *pool, int thread) {
    struct task *best = NULL;
    int best_rank = INT_MAX;
    for (list *link = pool->queues.next; link != &pool->queues; link = link->next) {
        const list *tasks = &CONTAINER_OF(link, struct client_queue, link)->tasks;
        for (list *entry = tasks->next; entry != tasks; entry = entry->next) {
            struct task *task = CONTAINER_OF(entry, struct task, link);
            if (task->workers == 0 && pool->unfinished > pool->threads)
                return task;
            int rank = 2 * task->workers + (task->last_thread != thread);
            if (rank < best_rank) {
                best = task;
                best_rank = rank;
            }
        }
    }
    return best;
}

static void join(struct thread_pool *pool, struct task *task, struct time_slice *slice) {
    list_append(&pool->queues, &task->queue->link);
    list_append(&task->queue->tasks, &task->link);
    task->workers++;
    task->last_thread = slice->thread;
    update_offer(pool, task);
    slice->position = task->position;
    slice->seen = pool->changes;
    slice->expects_no_help = task->workers == 1 && pool->unfinished >= pool->threads;
    /* With one task, a thread that left a barrier would only spin and join again, with the lock
     * both times. There is no time to share either, so only the loop thread watches the clock. */
    slice->longest_wait_ns = pool->unfinished == 1 ? LONGEST_WAIT_NS : BLOCKED_NS;
    if (pool->unfinished == 1 && slice->thread != 0)
        slice->until_ns = UINT64_MAX;
}

/* Returns how many more threads the task has use for. */
static int leave(struct thread_pool *pool, struct task *task, const struct time_slice *slice,
                 task_status status) {
    if (slice->position.phase > task->position.phase)
        task->position = slice->position;
    task->ended |= status == TASK_ENDED;
    task->parked = --task->workers > 0 && status == TASK_BLOCKED;
    update_offer(pool, task);
    if (!task->ended)
        return task->parked ? 0 : task->width - task->workers - 1;
    if (task->workers == 0) {
        list_append(&pool->finished, &task->link);
        pool->unfinished--;
        pool->any_finished = true;
        pool->changes++;
        wake_loop_if_asleep(pool);
    }
    return 0;
}

static void unlock_and_wake(struct thread_pool *pool, int wanted) {
    int sleepers = pool->sleepers;
    if (wanted > sleepers)
        wake_loop_if_asleep(pool);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < MIN(wanted, sleepers); i++)
        pthread_cond_signal(&pool->woken);
}

/* Without the lock. */

static void work_for_a_slice(struct thread_pool *pool, int thread, uint64_t until_ns) {
    struct time_slice slice = {.thread = thread,
                               .scratch = pool->scratch + (size_t)thread * PLAN_SCRATCH_BYTES,
                               .until_ns = until_ns,
                               .changes = &pool->changes};
    lock(pool);
    struct task *task = choose_task(pool, thread);
    if (task)
        join(pool, task, &slice);
    pthread_mutex_unlock(&pool->lock);
    if (!task)
        return;
    task_status status = task_work(task, &slice);
    lock(pool);
    unlock_and_wake(pool, leave(pool, task, &slice, status));
}

/* True when there is work; false at `until_ns`, or when `enough` is set. It yields, since the
 * thread that it waits for, or the client, may be waiting for this very core. */
static bool spin(struct thread_pool *pool, int thread, const atomic_bool *enough,
                 uint64_t until_ns) {
    while (uv_hrtime() < until_ns) {
        for (int i = 0; i < PAUSES_PER_YIELD; i++) {
            if (*enough)
                return false;
            if (pool->offered)
                return true;
            pause_processor();
        }
        if (thread != 0)
            sched_yield();
        else
            affinity_yield_loop(&pool->affinity);
    }
    return false;
}

/* A worker's last stretch of work, and the pause before it. */
typedef struct {
    uint64_t pause_ns, start_ns, end_ns;
} recent_work;

/* A core that has slept is slow for a while. So a thread spins through a client's pause between two
 * calls, if the last such pause was short, and no more than twice the work that followed it. */
static uint64_t spin_ns(const recent_work *recent) {
    uint64_t affordable_ns = MIN(2 * (recent->end_ns - recent->start_ns), LONGEST_SPIN_NS);
    return recent->pause_ns < affordable_ns ? MAX(affordable_ns, SPIN_NS) : SPIN_NS;
}

/* A slice ends only between items. What one runs over is added to the next, so that a task of long
 * items gets no more time than the task that follows. */
static void work_while_there_is_any(struct thread_pool *pool, int thread, recent_work *recent) {
    uint64_t overrun_ns = 0;
    for (uint64_t limit_ns = uv_hrtime() + SPIN_NS; spin(pool, thread, &pool->stopping, limit_ns);
         limit_ns = recent->end_ns + spin_ns(recent)) {
        affinity_step_aside(&pool->affinity, pool->threads);
        uint64_t now_ns = uv_hrtime(), until_ns = now_ns + SLICE_NS + overrun_ns;
        if (now_ns - recent->end_ns > SPIN_NS)
            *recent = (recent_work){now_ns - recent->end_ns, now_ns};
        work_for_a_slice(pool, thread, until_ns);
        recent->end_ns = uv_hrtime();
        overrun_ns = MIN(recent->end_ns - MIN(recent->end_ns, until_ns), LONGEST_ITEM_NS);
    }
}

/* A thread that wakes too late for its task spins again, and is in time for the next. */
static void work_until_stopped(struct thread_pool *pool, int thread) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL); /* Signals are the loop thread's. */
    for (recent_work recent = {0}; !pool->stopping;) {
        affinity_step_aside(&pool->affinity, pool->threads);
        work_while_there_is_any(pool, thread, &recent);
        lock(pool);
        if (!pool->offered && !pool->stopping) {
            pool->sleepers++;
            pthread_cond_wait(&pool->woken, &pool->lock);
            pool->sleepers--;
        }
        pthread_mutex_unlock(&pool->lock);
    }
}

static void stop_workers(struct thread_pool *pool) {
    lock(pool);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->woken);
    pthread_mutex_unlock(&pool->lock);
}

typedef struct {
    struct thread_pool *pool;
    int thread;
} worker;

static void *run_worker(void *context) {
    const worker *self = context;
    work_until_stopped(self->pool, self->thread);
    return NULL;
}

static size_t own_stack_bytes(void) {
    pthread_attr_t attributes;
    size_t bytes = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstacksize(&attributes, &bytes);
        pthread_attr_destroy(&attributes);
    }
    return bytes;
}

/* OMP_STACKSIZE may have been set for another program, and OpenMP reads it before main. A thread
 * whose stack is too small for the kernels has another work in its place. */
static void work_on_a_large_stack(worker self) {
    pthread_t substitute;
    if (own_stack_bytes() >= THREAD_STACK_BYTES)
        run_worker(&self);
    else if (background_thread_start(&substitute, run_worker, &self))
        pthread_join(substitute, NULL);
    else
        log_event(LOG_ERROR, "thread %d does not compute: OMP_STACKSIZE is too small", self.thread);
}

int pool_create_threads(int wanted) {
    int given = 1;
    omp_set_dynamic(false);
#pragma omp parallel num_threads(wanted)
    if (omp_get_thread_num() == 0)
        given = omp_get_num_threads();
    return given;
}

void pool_run(struct thread_pool *pool, void (*loop)(void *), void *context) {
    omp_set_dynamic(false);
#pragma omp parallel num_threads(pool->threads)
    if (omp_get_thread_num() == 0) {
        loop(context);
        stop_workers(pool);
    } else {
        work_on_a_large_stack((worker){pool, omp_get_thread_num()});
    }
}

void pool_submit(struct thread_pool *pool, struct client_queue *queue, struct task *task) {
    double duration_ns = plan_duration_ns(task->execution.plan);
    task->queue = queue;
    task->width = threads_worth(duration_ns, pool->threads);
    task->last_thread = 0;
    task->ended = false;
    list_init(&task->link);
    pool->submitted++;
    affinity_note_loop(&pool->affinity);
    lock(pool);
    pool->loop_sleeps = false;
    pool->changes++;
    bool loop_is_free = pool->unfinished++ == 0;
    update_offer(pool, task);
    int worth = (int)MAX(1, MIN(task->width, duration_ns / WORK_PER_THREAD_NS));
    unlock_and_wake(pool, worth - loop_is_free);
}

bool pool_help(struct thread_pool *pool, bool in_a_hurry) {
    if (pool->submitted == 0)
        return false;
    bool worked = false;
    affinity_note_loop(&pool->affinity);
    uint64_t until_ns = uv_hrtime() + SLICE_NS;
    while ((pool->offered || !in_a_hurry) && spin(pool, 0, &pool->any_finished, until_ns)) {
        work_for_a_slice(pool, 0, until_ns);
        worked = true;
    }
    return worked;
}

bool pool_rest(struct thread_pool *pool) {
    if (pool->submitted == 0)
        return true;
    lock(pool);
    bool may_sleep = pool->loop_sleeps = !pool->offered && !pool->any_finished;
    pthread_mutex_unlock(&pool->lock);
    return may_sleep;
}

struct task *pool_collect(struct thread_pool *pool) {
    if (!pool->any_finished)
        return NULL;
    lock(pool);
    struct task *task = CONTAINER_OF(pool->finished.next, struct task, link);
    list_remove(&task->link);
    pool->any_finished = !list_is_empty(&pool->finished);
    pthread_mutex_unlock(&pool->lock);
    pool->submitted--;
    pool->has_computed = true;
    return task;
}
