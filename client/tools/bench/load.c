#include "client/tools/bench/load.h"

#include "client/lib/clock.h"
#include "client/tools/progress.h"
#include "client/tools/random.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/timerfd.h>
#include <unistd.h>

_Static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLERR == EPOLLERR &&
                   POLLHUP == EPOLLHUP,
               "poll's events, which the library speaks, are also epoll's");

enum { MAX_EVENTS = 256, MAX_WAIT_MS = 1000 };

struct loop {
    const struct traffic *traffic;
    struct counters *counters;
    struct connection *connections;
    int connection_count, broken_count, next_connection;
    int epoll, timer;
    int watch_errno; /* not 0 once a socket could not be watched, which ends the run */
    int64_t wake_ns; /* no connection's own timeout comes before this */
    uint64_t random_state;

    /* Of the warm-up, then of the measurement: */
    int64_t start_ns, end_ns;
    int64_t limit, issued, in_flight;
    double due_after_ns; /* the next request's time, from start_ns; in a closed loop always 0 */
    int64_t armed_ns;    /* the timer */
};

static volatile sig_atomic_t interrupted;

/* The earlier handlers, which may have an unfinished output file to remove. */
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

static bool is_issuing(const struct loop *loop, int64_t now) {
    return loop->issued < loop->limit && now < loop->end_ns &&
           loop->broken_count < loop->connection_count && !interrupted;
}

static int64_t due_ns(const struct loop *loop) {
    return loop->start_ns + (int64_t)loop->due_after_ns;
}

static bool request_is_due(const struct loop *loop, int64_t now) {
    return is_issuing(loop, now) && due_ns(loop) <= now;
}

static bool has_free_buffer(const struct connection *connection) {
    return connection->free_buffers && !connection->broken;
}

/* Returns whether it queued anything. */
static bool refill(struct loop *loop, struct connection *connection) {
    double rate = loop->counters->level.rate;
    int64_t now = now_ns(), before = loop->issued;
    for (; has_free_buffer(connection) && request_is_due(loop, now); loop->issued++) {
        size_t call_index = workload_pick(loop->traffic->workload, &loop->random_state);
        loop->in_flight +=
            connection_send(connection, call_index, rate > 0 ? due_ns(loop) : now, loop->counters);
        if (rate > 0)
            loop->due_after_ns -= log1p(-next_fraction(&loop->random_state)) / rate * NS_PER_SECOND;
    }
    return loop->issued > before;
}

/* A socket that the library has closed has left the epoll set by itself. */
static void watch(struct loop *loop, struct connection *connection) {
    td_watch wanted = connection_watch(connection);
    bool is_new =
        connection->watched.descriptor < 0 || wanted.generation != connection->watched.generation;
    struct epoll_event event = {(uint32_t)wanted.events, {.ptr = connection}};
    if (wanted.descriptor >= 0 && (is_new || wanted.events != connection->watched.events) &&
        epoll_ctl(loop->epoll, is_new ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, wanted.descriptor, &event))
        loop->watch_errno = errno;
    connection->watched = wanted;
    connection->wake_ns =
        wanted.timeout_ms < 0 ? INT64_MAX : now_ns() + wanted.timeout_ms * NS_PER_MS;
    loop->wake_ns = MIN(loop->wake_ns, connection->wake_ns);
}

/* It loops because a failed write completes requests, whose buffers are then free again. */
static void serve(struct loop *loop, struct connection *connection, short events) {
    bool was_broken = connection->broken;
    connection_progress(connection, events);
    loop->in_flight -= connection_collect(connection, now_ns(), loop->counters);
    while (refill(loop, connection)) {
        connection_progress(connection, POLLOUT);
        int collected = connection_collect(connection, now_ns(), loop->counters);
        loop->in_flight -= collected;
        if (collected == 0)
            break;
    }
    loop->broken_count += connection->broken && !was_broken;
    watch(loop, connection);
}

/* Takes the connections in turn, so that a light load still uses them all. */
static void issue_due_requests(struct loop *loop, int64_t now) {
    int64_t buffers = (int64_t)loop->connection_count * loop->counters->level.depth;
    for (int i = 0;
         i < loop->connection_count && loop->in_flight < buffers && request_is_due(loop, now);
         i++) {
        struct connection *connection = &loop->connections[loop->next_connection];
        loop->next_connection = (loop->next_connection + 1) % loop->connection_count;
        if (has_free_buffer(connection))
            serve(loop, connection, 0);
    }
}

static void wake_connections(struct loop *loop, int64_t now) {
    loop->wake_ns = INT64_MAX;
    for (struct connection *connection = loop->connections;
         connection < loop->connections + loop->connection_count; connection++) {
        if (connection->wake_ns <= now)
            serve(loop, connection, 0);
        loop->wake_ns = MIN(loop->wake_ns, connection->wake_ns);
    }
}

/* epoll's own timeout counts milliseconds, which is too coarse for arrivals. */
static void arm_timer(struct loop *loop) {
    if (loop->counters->level.rate == 0 || due_ns(loop) == loop->armed_ns)
        return;
    loop->armed_ns = due_ns(loop);
    struct itimerspec when = {
        .it_value = {loop->armed_ns / NS_PER_SECOND, loop->armed_ns % NS_PER_SECOND}};
    timerfd_settime(loop->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

static void wait_and_serve(struct loop *loop, int64_t now, int64_t until_ns) {
    struct epoll_event events[MAX_EVENTS];
    int64_t wait_ms = MAX(0, until_ns - now) / NS_PER_MS + 1;
    int count = epoll_wait(loop->epoll, events, MAX_EVENTS, (int)MIN(wait_ms, MAX_WAIT_MS));
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr)
            serve(loop, events[i].data.ptr, (short)events[i].events);
    }
}

static void show_progress(const struct loop *loop, struct progress *progress, const char *prefix,
                          int64_t now) {
    const struct call_counters *all = &loop->counters->all;
    double elapsed_ns = (double)(now - loop->start_ns);
    progress_draw(progress,
                  fmax(elapsed_ns / (double)(loop->end_ns - loop->start_ns),
                       (double)requests_in(all) / (double)loop->limit),
                  "%s%.0f requests/s, p99 %.0f us, %" PRId64 " errors", prefix,
                  (double)all->latencies.count / elapsed_ns * NS_PER_SECOND,
                  (double)histogram_quantile(&all->latencies, 0.99) / 1e3, all->errors);
}

static void drive(struct loop *loop, run_length length, const char *prefix) {
    struct progress progress = progress_start();
    int64_t now = loop->start_ns = now_ns();
    loop->end_ns =
        isinf(length.seconds) ? INT64_MAX : now + (int64_t)(length.seconds * NS_PER_SECOND);
    loop->limit = length.requests;
    loop->issued = 0;
    loop->due_after_ns = 0;
    for (; !loop->watch_errno; now = now_ns()) {
        if (now >= loop->wake_ns)
            wake_connections(loop, now);
        issue_due_requests(loop, now);
        bool issuing = is_issuing(loop, now);
        if (!issuing && loop->in_flight == 0)
            break;
        if (now >= progress.due_ns)
            show_progress(loop, &progress, prefix, now);
        if (issuing)
            arm_timer(loop);
        wait_and_serve(
            loop, now,
            MIN(MIN(loop->wake_ns, progress.due_ns), issuing ? loop->end_ns : INT64_MAX));
    }
    progress_erase(&progress);
    loop->counters->seconds = (double)(now - loop->start_ns) / NS_PER_SECOND;
    if (now >= loop->end_ns && loop->issued < loop->limit && due_ns(loop) < loop->end_ns)
        loop->counters->unsent = (int64_t)((double)(loop->end_ns - due_ns(loop)) / NS_PER_SECOND *
                                           loop->counters->level.rate);
}

static bool start_loop(struct loop *loop, td_error *error) {
    load_level level = loop->counters->level;
    loop->epoll = epoll_create1(EPOLL_CLOEXEC);
    loop->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    loop->connections = arena_allocate((size_t)level.connections, sizeof *loop->connections);
    struct epoll_event expiry = {EPOLLIN | EPOLLET, {.ptr = NULL}};
    if (epoll_ctl(loop->epoll, EPOLL_CTL_ADD, loop->timer, &expiry) != 0)
        return td_fail(error, TD_SYSTEM, "cannot set up the event loop: %s", strerror(errno));
    while (loop->connection_count < level.connections) {
        struct connection *connection = &loop->connections[loop->connection_count++];
        if (!connection_open(connection, loop->traffic, level.depth, error)) {
            td_error_prefix(error, "connection %d: ", loop->connection_count);
            return false;
        }
        watch(loop, connection);
    }
    return true;
}

bool load_run(const struct traffic *traffic, run_length warmup, run_length length,
              struct counters *counters, td_error *error) {
    struct loop loop = {.traffic = traffic, .counters = counters, .wake_ns = INT64_MAX};
    bool started = start_loop(&loop, error);
    if (started) {
        drive(&loop, warmup, "warming up: ");
        counters_end_warmup(counters);
        drive(&loop, length, "");
    }
    for (int i = 0; i < loop.connection_count; i++)
        connection_close(&loop.connections[i]);
    close(loop.timer);
    close(loop.epoll);
    if (started && loop.watch_errno)
        return td_fail(error, TD_SYSTEM, "cannot watch a connection: %s",
                       strerror(loop.watch_errno));
    return started;
}
