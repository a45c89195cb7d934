#include "client/tools/bench/load.h"

#include "client/tools/clock.h"
#include "client/tools/progress.h"
#include "client/tools/random.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/timerfd.h>
#include <unistd.h>

_Static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLERR == EPOLLERR &&
                   POLLHUP == EPOLLHUP,
               "poll's events, which the library speaks, are also epoll's");

enum { MAX_EVENTS = 256, MAX_WAIT_MS = 1000 };

typedef struct {
    const traffic *sent;
    tally *counts;
    lane *lanes;
    int lane_count, broken_count, next_lane;
    int epoll, timer;
    int watch_errno; /* not 0 once a socket could not be watched, which ends the run */
    int64_t wake_ns; /* no lane's own timeout comes before this */
    uint64_t random_state;

    /* Of the warm-up, then of the measurement: */
    int64_t start_ns, end_ns;
    int64_t limit, issued, in_flight;
    double due_after_ns; /* the next request's time, from start_ns; in a closed loop always 0 */
    int64_t armed_ns;    /* the timer */
} engine;

static volatile sig_atomic_t interrupted;

/* What was set before, which may have an unfinished output file to remove. */
static struct sigaction earlier_sigint, earlier_sigterm;

static void note_interrupt(int number) {
    (void)number;
    interrupted = true;
    sigaction(SIGINT, &earlier_sigint, NULL);
    sigaction(SIGTERM, &earlier_sigterm, NULL);
}

void load_catch_interrupts(void) {
    struct sigaction action = {.sa_handler = note_interrupt};
    sigfillset(&action.sa_mask);
    sigaction(SIGINT, &action, &earlier_sigint);
    sigaction(SIGTERM, &action, &earlier_sigterm);
}

bool load_was_interrupted(void) {
    return interrupted;
}

static bool is_issuing(const engine *run, int64_t now) {
    return run->issued < run->limit && now < run->end_ns && run->broken_count < run->lane_count &&
           !interrupted;
}

static int64_t due_ns(const engine *run) {
    return run->start_ns + (int64_t)run->due_after_ns;
}

static bool request_is_due(const engine *run, int64_t now) {
    return is_issuing(run, now) && due_ns(run) <= now;
}

static bool has_room(const lane *on) {
    return on->vacant && !on->broken;
}

/* Returns whether it queued anything. */
static bool refill(engine *run, lane *on) {
    double rate = run->counts->level.rate;
    int64_t now = now_ns(), before = run->issued;
    for (; has_room(on) && request_is_due(run, now); run->issued++) {
        size_t task_index = workload_pick(run->sent->work, &run->random_state);
        run->in_flight += lane_send(on, task_index, rate > 0 ? due_ns(run) : now, run->counts);
        if (rate > 0)
            run->due_after_ns -= log1p(-next_fraction(&run->random_state)) / rate * NS_PER_SECOND;
    }
    return run->issued > before;
}

/* A socket that the library has closed has left the epoll set by itself. */
static void watch(engine *run, lane *on) {
    td_watch wanted = td_watch_of(on->client);
    bool is_new = on->watched.descriptor < 0 || wanted.generation != on->watched.generation;
    struct epoll_event event = {(uint32_t)wanted.events, {.ptr = on}};
    if (wanted.descriptor >= 0 && (is_new || wanted.events != on->watched.events) &&
        epoll_ctl(run->epoll, is_new ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, wanted.descriptor, &event))
        run->watch_errno = errno;
    on->watched = wanted;
    on->wake_ns = wanted.timeout_ms < 0 ? INT64_MAX : now_ns() + wanted.timeout_ms * NS_PER_MS;
    run->wake_ns = MIN(run->wake_ns, on->wake_ns);
}

/* A failed write brings replies of its own, hence the loop. */
static void serve(engine *run, lane *on, short events) {
    bool was_broken = on->broken;
    td_progress(on->client, events);
    run->in_flight -= lane_collect(on, now_ns(), run->counts);
    while (refill(run, on)) {
        td_progress(on->client, POLLOUT);
        int collected = lane_collect(on, now_ns(), run->counts);
        run->in_flight -= collected;
        if (collected == 0)
            break;
    }
    run->broken_count += on->broken && !was_broken;
    watch(run, on);
}

/* Takes the lanes in turn, so that a light load still uses them all. */
static void issue_due_requests(engine *run, int64_t now) {
    int64_t places = (int64_t)run->lane_count * run->counts->level.depth;
    for (int i = 0; i < run->lane_count && run->in_flight < places && request_is_due(run, now);
         i++) {
        lane *on = &run->lanes[run->next_lane];
        run->next_lane = (run->next_lane + 1) % run->lane_count;
        if (has_room(on))
            serve(run, on, 0);
    }
}

static void wake_lanes(engine *run, int64_t now) {
    run->wake_ns = INT64_MAX;
    for (lane *on = run->lanes; on < run->lanes + run->lane_count; on++) {
        if (on->wake_ns <= now)
            serve(run, on, 0);
        run->wake_ns = MIN(run->wake_ns, on->wake_ns);
    }
}

/* epoll's own timeout counts milliseconds, which is too coarse for arrivals. */
static void arm_timer(engine *run) {
    if (run->counts->level.rate == 0 || due_ns(run) == run->armed_ns)
        return;
    run->armed_ns = due_ns(run);
    struct itimerspec when = {
        .it_value = {run->armed_ns / NS_PER_SECOND, run->armed_ns % NS_PER_SECOND}};
    timerfd_settime(run->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

static void wait_and_serve(engine *run, int64_t now, int64_t until_ns) {
    struct epoll_event events[MAX_EVENTS];
    int64_t wait_ms = MAX(0, until_ns - now) / NS_PER_MS + 1;
    int count = epoll_wait(run->epoll, events, MAX_EVENTS, (int)MIN(wait_ms, MAX_WAIT_MS));
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr)
            serve(run, events[i].data.ptr, (short)events[i].events);
    }
}

static void show_progress(const engine *run, progress_bar *bar, const char *stage, int64_t now) {
    const outcomes *all = &run->counts->all;
    double elapsed_ns = (double)(now - run->start_ns);
    progress_draw(bar,
                  fmax(elapsed_ns / (double)(run->end_ns - run->start_ns),
                       (double)requests_in(all) / (double)run->limit),
                  "%s%.0f requests/s, p99 %.0f us, %" PRId64 " errors", stage,
                  (double)all->latencies.count / elapsed_ns * NS_PER_SECOND,
                  (double)histogram_quantile(&all->latencies, 0.99) / 1e3, all->errors);
}

static void drive(engine *run, run_length length, const char *stage) {
    progress_bar bar = progress_start();
    int64_t now = run->start_ns = now_ns();
    run->end_ns =
        isinf(length.seconds) ? INT64_MAX : now + (int64_t)(length.seconds * NS_PER_SECOND);
    run->limit = length.requests;
    run->issued = 0;
    run->due_after_ns = 0;
    for (; !run->watch_errno; now = now_ns()) {
        if (now >= run->wake_ns)
            wake_lanes(run, now);
        issue_due_requests(run, now);
        bool issuing = is_issuing(run, now);
        if (!issuing && run->in_flight == 0)
            break;
        if (now >= bar.due_ns)
            show_progress(run, &bar, stage, now);
        if (issuing)
            arm_timer(run);
        wait_and_serve(run, now,
                       MIN(MIN(run->wake_ns, bar.due_ns), issuing ? run->end_ns : INT64_MAX));
    }
    progress_erase(&bar);
    run->counts->seconds = (double)(now - run->start_ns) / NS_PER_SECOND;
    if (now >= run->end_ns && run->issued < run->limit && due_ns(run) < run->end_ns)
        run->counts->unsent = (int64_t)((double)(run->end_ns - due_ns(run)) / NS_PER_SECOND *
                                        run->counts->level.rate);
}

static bool start_engine(engine *run, td_error *error) {
    load_level level = run->counts->level;
    run->epoll = epoll_create1(EPOLL_CLOEXEC);
    run->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    run->lanes = calloc((size_t)level.connections, sizeof *run->lanes);
    struct epoll_event expiry = {EPOLLIN | EPOLLET, {.ptr = NULL}};
    if (!run->lanes || epoll_ctl(run->epoll, EPOLL_CTL_ADD, run->timer, &expiry) != 0)
        return td_fail(error, TD_SYSTEM, "cannot set up the event loop: %s", strerror(errno));
    while (run->lane_count < level.connections) {
        lane *opened = &run->lanes[run->lane_count++];
        if (!lane_open(opened, run->sent, level.depth, error)) {
            td_error_prefix(error, "connection %d: ", run->lane_count);
            return false;
        }
        watch(run, opened);
    }
    return true;
}

bool load_run(const traffic *sent, run_length warmup, run_length length, tally *counts,
              td_error *error) {
    engine run = {.sent = sent, .counts = counts, .wake_ns = INT64_MAX};
    bool started = start_engine(&run, error);
    if (started) {
        drive(&run, warmup, "warming up: ");
        tally_end_warmup(counts);
        drive(&run, length, "");
    }
    for (int i = 0; i < run.lane_count; i++)
        lane_close(&run.lanes[i]);
    free(run.lanes);
    close(run.timer);
    close(run.epoll);
    if (started && run.watch_errno)
        return td_fail(error, TD_SYSTEM, "cannot watch a connection: %s",
                       strerror(run.watch_errno));
    return started;
}
