#include "server/team/team.h"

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

static size_t scratch_bytes(const team *crew) {
    return (size_t)crew->threads * PIPELINE_SCRATCH_BYTES;
}

bool team_init(team *crew, int threads, td_error *error) {
    /* The lock is held for less time than it takes to fall asleep on it. */
    *crew = (team){.threads = threads,
                   .loop_processor = -1,
                   .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                   .woken = PTHREAD_COND_INITIALIZER};
    list_init(&crew->turns);
    list_init(&crew->finished);
    crew->scratch =
        mmap(NULL, scratch_bytes(crew), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (crew->scratch == MAP_FAILED)
        return td_fail(error, TD_NO_MEMORY, "no memory for %d threads: %s", threads,
                       strerror(errno));
    madvise(crew->scratch, scratch_bytes(crew), MADV_HUGEPAGE);
    return true;
}

void team_destroy(team *crew) {
    munmap(crew->scratch, scratch_bytes(crew));
}

void *team_scratch(const team *crew) {
    return crew->scratch;
}

void party_init(party *owner) {
    list_init(&owner->link);
    list_init(&owner->entries);
}

/* With the lock held. */

static void wake_loop_if_asleep(team *crew) {
    if (crew->loop_sleeps)
        crew->wake_loop(crew->context);
    crew->loop_sleeps = false;
}

static void finish(team *crew, team_entry *entry) {
    list_append(&crew->finished, &entry->link);
    crew->any_finished = true;
    wake_loop_if_asleep(crew);
}

/* Offers the task's next phase, or finishes it. Returns how many more threads that has use for. */
static int advance(team *crew, team_entry *entry) {
    if (entry->task.stopped || !task_open_phase(&entry->task)) {
        finish(crew, entry);
        return 0;
    }
    entry->exhausted = false;
    if (list_is_empty(&entry->party->entries))
        list_append(&crew->turns, &entry->party->link);
    list_append(&entry->party->entries, &entry->link);
    double worth = fmax(1, entry->task.estimate_ns / WORK_PER_THREAD_NS);
    bool caller_is_free = crew->runnable++ == 0;
    return (int)fmin(entry->task.lane_count, worth) - caller_is_free;
}

static team_entry *take_turn(team *crew) {
    if (list_is_empty(&crew->turns))
        return NULL;
    party *owner = CONTAINER_OF(crew->turns.next, party, link);
    team_entry *entry = CONTAINER_OF(owner->entries.next, team_entry, link);
    list_append(&crew->turns, &owner->link);
    list_append(&owner->entries, &entry->link);
    entry->visitors++;
    return entry;
}

/* The last thread to leave a phase opens the next, so no thread ever waits for a particular other.
 * Returns as `advance` does. */
static int leave(team *crew, team_entry *entry, bool has_more) {
    if (!has_more && !entry->exhausted) {
        entry->exhausted = true;
        crew->runnable--;
        list_remove(&entry->link);
        if (list_is_empty(&entry->party->entries))
            list_remove(&entry->party->link);
    }
    entry->visitors--;
    if (!entry->exhausted) /* It may be longer than its estimate said. */
        return entry->task.lane_count > entry->visitors + 1;
    if (entry->visitors > 0)
        return 0;
    entry->task.phase += !entry->task.stopped;
    return advance(crew, entry);
}

static void unlock_and_wake(team *crew, int wanted) {
    int sleepers = crew->sleepers;
    if (wanted > sleepers)
        wake_loop_if_asleep(crew);
    pthread_mutex_unlock(&crew->lock);
    for (int i = 0; i < MIN(wanted, sleepers); i++)
        pthread_cond_signal(&crew->woken);
}

/* Without the lock. */

static void work_one_slice(team *crew, int thread, uint64_t until_ns) {
    pthread_mutex_lock(&crew->lock);
    team_entry *entry = take_turn(crew);
    pthread_mutex_unlock(&crew->lock);
    if (!entry)
        return;
    void *scratch = crew->scratch + (size_t)thread * PIPELINE_SCRATCH_BYTES;
    bool has_more = task_work(&entry->task, thread, scratch, until_ns);
    pthread_mutex_lock(&crew->lock);
    unlock_and_wake(crew, leave(crew, entry, has_more));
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
static bool spin(const team *crew, const atomic_bool *enough, uint64_t until_ns) {
    while (uv_hrtime() < until_ns) {
        for (int i = 0; i < PAUSES_PER_YIELD; i++) {
            if (*enough)
                return false;
            if (crew->runnable)
                return true;
            pause_processor();
        }
        sched_yield();
    }
    return false;
}

/* Linux may wake a thread on its waker's processor while another idles, and leave the two there
 * for seconds, which halves the speed of short jobs. Where this fails, that is all that is lost. */
static void step_aside(const team *crew) {
    int taken = crew->loop_processor;
    cpu_set_t allowed;
    if (sched_getcpu() != taken || sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0 ||
        CPU_COUNT(&allowed) < crew->threads)
        return;
    CPU_CLR((size_t)taken, &allowed);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

/* A slice ends only between items. What one runs over is added to the next, so that a task of long
 * items gets no more time than the task whose turn follows. */
static void work_while_there_is_any(team *crew, int thread) {
    uint64_t overrun_ns = 0;
    while (spin(crew, &crew->disbanded, uv_hrtime() + SPIN_NS)) {
        step_aside(crew);
        uint64_t until_ns = uv_hrtime() + SLICE_NS + overrun_ns;
        work_one_slice(crew, thread, until_ns);
        uint64_t now_ns = uv_hrtime();
        overrun_ns = now_ns - MIN(now_ns, until_ns);
    }
}

/* A thread that wakes too late for its task spins again, and is in time for the next. */
static void work_until_disbanded(team *crew, int thread) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL); /* Signals are the loop thread's. */
    while (!crew->disbanded) {
        step_aside(crew);
        work_while_there_is_any(crew, thread);
        pthread_mutex_lock(&crew->lock);
        if (!crew->runnable && !crew->disbanded) {
            crew->sleepers++;
            pthread_cond_wait(&crew->woken, &crew->lock);
            crew->sleepers--;
        }
        pthread_mutex_unlock(&crew->lock);
    }
}

static void disband(team *crew) {
    pthread_mutex_lock(&crew->lock);
    crew->disbanded = true;
    pthread_cond_broadcast(&crew->woken);
    pthread_mutex_unlock(&crew->lock);
}

void team_run(team *crew, void (*loop)(void *), void (*wake_loop)(void *), void *context) {
    crew->wake_loop = wake_loop;
    crew->context = context;
    omp_set_dynamic(false);
#pragma omp parallel num_threads(crew->threads)
    if (omp_get_thread_num() == 0) {
        loop(context);
        disband(crew);
    } else {
        work_until_disbanded(crew, omp_get_thread_num());
    }
}

void team_submit(team *crew, party *owner, team_entry *entry) {
    entry->party = owner;
    entry->visitors = 0;
    list_init(&entry->link);
    crew->submitted++;
    crew->loop_processor = sched_getcpu();
    pthread_mutex_lock(&crew->lock);
    crew->loop_sleeps = false;
    unlock_and_wake(crew, advance(crew, entry));
}

bool team_help(team *crew, bool in_a_hurry) {
    if (crew->submitted == 0)
        return false;
    bool worked = false;
    crew->loop_processor = sched_getcpu();
    uint64_t until_ns = uv_hrtime() + SLICE_NS;
    while ((crew->runnable || !in_a_hurry) && spin(crew, &crew->any_finished, until_ns)) {
        work_one_slice(crew, 0, until_ns);
        worked = true;
    }
    return worked;
}

bool team_rest(team *crew) {
    if (crew->submitted == 0)
        return true;
    pthread_mutex_lock(&crew->lock);
    bool may_sleep = crew->loop_sleeps = !crew->runnable && !crew->any_finished;
    pthread_mutex_unlock(&crew->lock);
    return may_sleep;
}

team_entry *team_collect(team *crew) {
    if (!crew->any_finished)
        return NULL;
    pthread_mutex_lock(&crew->lock);
    team_entry *entry = CONTAINER_OF(crew->finished.next, team_entry, link);
    list_remove(&entry->link);
    crew->any_finished = !list_is_empty(&crew->finished);
    pthread_mutex_unlock(&crew->lock);
    crew->submitted--;
    return entry;
}
