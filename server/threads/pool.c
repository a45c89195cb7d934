#include "server/threads/pool.h"

#include "server/base/units.h"

#include <errno.h>
#include <math.h>
#include <omp.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <uv.h>

#define SLICE_NS (300 * MICROSECOND)
#define SPIN_NS (200 * MICROSECOND)

/* Waking a thread pays once there is about this much work for each. */
#define WORK_PER_THREAD_NS 12e3

enum { PAUSES_PER_YIELD = 32 };

static size_t scratch_bytes(const struct thread_pool *pool) {
    return (size_t)pool->threads * PIPELINE_SCRATCH_BYTES;
}

bool pool_init(struct thread_pool *pool, int threads, td_error *error) {
    /* The lock is held for less time than it takes to fall asleep on it. */
    *pool = (struct thread_pool){.threads = threads,
                                 .loop_processor = -1,
                                 .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                 .woken = PTHREAD_COND_INITIALIZER};
    list_init(&pool->turns);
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

void *pool_scratch(const struct thread_pool *pool) {
    return pool->scratch;
}

void client_queue_init(struct client_queue *owner) {
    list_init(&owner->link);
    list_init(&owner->entries);
}

/* With the lock held. */

static void wake_loop_if_asleep(struct thread_pool *pool) {
    if (pool->loop_sleeps)
        pool->wake_loop(pool->context);
    pool->loop_sleeps = false;
}

static void finish(struct thread_pool *pool, struct pool_entry *entry) {
    list_append(&pool->finished, &entry->link);
    pool->any_finished = true;
    wake_loop_if_asleep(pool);
}

/* Offers the task's next phase, or finishes it. Returns how many more threads that has use for. */
static int advance(struct thread_pool *pool, struct pool_entry *entry) {
    if (entry->task.stopped || !task_open_phase(&entry->task)) {
        finish(pool, entry);
        return 0;
    }
    entry->exhausted = false;
    if (list_is_empty(&entry->client_queue->entries))
        list_append(&pool->turns, &entry->client_queue->link);
    list_append(&entry->client_queue->entries, &entry->link);
    double worth = fmax(1, entry->task.estimate_ns / WORK_PER_THREAD_NS);
    bool caller_is_free = pool->runnable++ == 0;
    return (int)fmin(entry->task.range_count, worth) - caller_is_free;
}

static struct pool_entry *take_turn(struct thread_pool *pool) {
    if (list_is_empty(&pool->turns))
        return NULL;
    struct client_queue *owner = CONTAINER_OF(pool->turns.next, struct client_queue, link);
    struct pool_entry *entry = CONTAINER_OF(owner->entries.next, struct pool_entry, link);
    list_append(&pool->turns, &owner->link);
    list_append(&owner->entries, &entry->link);
    entry->visitors++;
    return entry;
}

/* The last thread to leave a phase opens the next, so no thread ever waits for a particular other.
 * Returns as `advance` does. */
static int leave(struct thread_pool *pool, struct pool_entry *entry, bool has_more) {
    if (!has_more && !entry->exhausted) {
        entry->exhausted = true;
        pool->runnable--;
        list_remove(&entry->link);
        if (list_is_empty(&entry->client_queue->entries))
            list_remove(&entry->client_queue->link);
    }
    entry->visitors--;
    if (!entry->exhausted) /* It may be longer than its estimate said. */
        return entry->task.range_count > entry->visitors + 1;
    if (entry->visitors > 0)
        return 0;
    entry->task.phase += !entry->task.stopped;
    return advance(pool, entry);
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

static void work_one_slice(struct thread_pool *pool, int thread, uint64_t until_ns) {
    pthread_mutex_lock(&pool->lock);
    struct pool_entry *entry = take_turn(pool);
    pthread_mutex_unlock(&pool->lock);
    if (!entry)
        return;
    void *scratch = pool->scratch + (size_t)thread * PIPELINE_SCRATCH_BYTES;
    bool has_more = task_work(&entry->task, thread, scratch, until_ns);
    pthread_mutex_lock(&pool->lock);
    unlock_and_wake(pool, leave(pool, entry, has_more));
}

static void pause_processor(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* True when there is work; false at `until_ns`, or when `enough` is set. It yields, since the
 * thread that it waits for, or the client, may be waiting for this very core. */
static bool spin(const struct thread_pool *pool, const atomic_bool *enough, uint64_t until_ns) {
    while (uv_hrtime() < until_ns) {
        for (int i = 0; i < PAUSES_PER_YIELD; i++) {
            if (*enough)
                return false;
            if (pool->runnable)
                return true;
            pause_processor();
        }
        sched_yield();
    }
    return false;
}

/* Linux may wake a thread on its waker's processor while another idles, and leave the two there
 * for seconds, which halves the speed of short jobs. Where this fails, that is all that is lost. */
static void step_aside(const struct thread_pool *pool) {
    int taken = pool->loop_processor;
    cpu_set_t allowed;
    if (sched_getcpu() != taken || sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0 ||
        CPU_COUNT(&allowed) < pool->threads)
        return;
    CPU_CLR((size_t)taken, &allowed);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

/* A slice ends only between items. What one runs over is added to the next, so that a task of long
 * items gets no more time than the task whose turn follows. */
static void work_while_there_is_any(struct thread_pool *pool, int thread) {
    uint64_t overrun_ns = 0;
    while (spin(pool, &pool->disbanded, uv_hrtime() + SPIN_NS)) {
        step_aside(pool);
        uint64_t until_ns = uv_hrtime() + SLICE_NS + overrun_ns;
        work_one_slice(pool, thread, until_ns);
        uint64_t now_ns = uv_hrtime();
        overrun_ns = now_ns - MIN(now_ns, until_ns);
    }
}

/* A thread that wakes too late for its task spins again, and is in time for the next. */
static void work_until_disbanded(struct thread_pool *pool, int thread) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL); /* Signals are the loop thread's. */
    while (!pool->disbanded) {
        step_aside(pool);
        work_while_there_is_any(pool, thread);
        pthread_mutex_lock(&pool->lock);
        if (!pool->runnable && !pool->disbanded) {
            pool->sleepers++;
            pthread_cond_wait(&pool->woken, &pool->lock);
            pool->sleepers--;
        }
        pthread_mutex_unlock(&pool->lock);
    }
}

static void disband(struct thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->disbanded = true;
    pthread_cond_broadcast(&pool->woken);
    pthread_mutex_unlock(&pool->lock);
}

void pool_run(struct thread_pool *pool, void (*loop)(void *), void (*wake_loop)(void *),
              void *context) {
    pool->wake_loop = wake_loop;
    pool->context = context;
    omp_set_dynamic(false);
#pragma omp parallel num_threads(pool->threads)
    if (omp_get_thread_num() == 0) {
        loop(context);
        disband(pool);
    } else {
        work_until_disbanded(pool, omp_get_thread_num());
    }
}

void pool_submit(struct thread_pool *pool, struct client_queue *owner, struct pool_entry *entry) {
    entry->client_queue = owner;
    entry->visitors = 0;
    list_init(&entry->link);
    pool->submitted++;
    pool->loop_processor = sched_getcpu();
    pthread_mutex_lock(&pool->lock);
    pool->loop_sleeps = false;
    unlock_and_wake(pool, advance(pool, entry));
}

bool pool_help(struct thread_pool *pool, bool in_a_hurry) {
    if (pool->submitted == 0)
        return false;
    bool worked = false;
    pool->loop_processor = sched_getcpu();
    uint64_t until_ns = uv_hrtime() + SLICE_NS;
    while ((pool->runnable || !in_a_hurry) && spin(pool, &pool->any_finished, until_ns)) {
        work_one_slice(pool, 0, until_ns);
        worked = true;
    }
    return worked;
}

bool pool_rest(struct thread_pool *pool) {
    if (pool->submitted == 0)
        return true;
    pthread_mutex_lock(&pool->lock);
    bool may_sleep = pool->loop_sleeps = !pool->runnable && !pool->any_finished;
    pthread_mutex_unlock(&pool->lock);
    return may_sleep;
}

struct pool_entry *pool_collect(struct thread_pool *pool) {
    if (!pool->any_finished)
        return NULL;
    pthread_mutex_lock(&pool->lock);
    struct pool_entry *entry = CONTAINER_OF(pool->finished.next, struct pool_entry, link);
    list_remove(&entry->link);
    pool->any_finished = !list_is_empty(&pool->finished);
    pthread_mutex_unlock(&pool->lock);
    pool->submitted--;
    return entry;
}
