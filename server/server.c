#include "server/server.h"

#include "server/base/units.h"
#include "server/monitoring/monitor.h"
#include "server/requests/session.h"
#include "server/sockets/pool.h"

#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

/* A cached block is freed after one to two of these. */
#define SWEEP_MS 2000

/* From the drain's timeout until connections are closed, delivered or not. */
#define FAREWELL_MS 1000

/* How long the loop keeps polling after a turn, when requests have been following one another more
 * closely than that: falling asleep and being woken takes longer than a small request does. */
#define POLL_NS (100 * MICROSECOND)

static const int stop_signals[] = {SIGTERM, SIGINT};

typedef struct {
    uv_loop_t loop;
    service *service;
    connections pool;
    listener door;
    monitor watcher;

    uv_prepare_t turn;  /* runs before each poll */
    uv_idle_t no_sleep; /* while it is active, that poll does not block */
    uv_async_t wake_up; /* from the team */
    uv_signal_t signals[LENGTH_OF(stop_signals)];
    uv_timer_t sweep, drain;

    uint64_t served_ns;              /* when a connection last had a turn */
    uint64_t slice_ns, slice_end_ns; /* of this thread's last computing */
    bool expects_more;
    bool cancelled, dismissed;
} server;

/* Draining. */

static void on_farewell_over(uv_timer_t *timer) {
    server *whole = timer->loop->data;
    connections_close_all(&whole->pool);
}

static void on_drain_timeout(uv_timer_t *timer) {
    server *whole = timer->loop->data;
    if (whole->cancelled)
        return;
    whole->cancelled = true;
    if (whole->service->tally.in_flight > 0)
        log_event(LOG_INFO, "cancelling %zu requests", whole->service->tally.in_flight);
    connections_cancel_all(&whole->pool, "the daemon shut down before the request was finished");
    uv_timer_start(timer, on_farewell_over, FAREWELL_MS, 0);
}

static void on_stop_signal(uv_signal_t *signal, int number) {
    server *whole = signal->loop->data;
    service *shared = whole->service;
    if (shared->draining) {
        on_drain_timeout(&whole->drain);
        return;
    }
    log_event(LOG_INFO, "%s: draining %zu requests", strsignal(number), shared->tally.in_flight);
    shared->draining = true;
    sd_notify(false, "STOPPING=1");
    listener_stop(&whole->door);
    uv_timer_start(&whole->drain, on_drain_timeout,
                   shared->settings->drain_timeout_ns / MILLISECOND, 0);
}

/* Idle connections stay until the work is done, to be told `shutting_down` if they ask. */
static void go_on_draining(server *whole) {
    if (!whole->dismissed && !connections_are_busy(&whole->pool)) {
        whole->dismissed = true;
        connections_dismiss_all(&whole->pool);
    }
    if (whole->pool.count == 0)
        uv_stop(&whole->loop);
}

/* A turn. */

static void on_sweep(uv_timer_t *timer) {
    server *whole = timer->loop->data;
    budget_sweep(&whole->service->memory);
}

static void stay_awake(uv_idle_t *idle) {
    (void)idle;
}

/* It yields between polls, since the client may be waiting for this very core. */
static bool should_poll(server *whole, bool served, uint64_t start_ns) {
    if (served) {
        whole->expects_more = start_ns - whole->served_ns < POLL_NS;
        whole->served_ns = uv_hrtime();
    }
    if (!whole->expects_more || whole->service->settings->threads == 1)
        return false;
    if (!served)
        sched_yield();
    return start_ns < whole->served_ns + POLL_NS;
}

/* A large message moves one socket buffer a turn. So that it does not wait for a slice each time,
 * it gets as long as the last slice took, provided that it keeps moving. */
static bool help_team(server *whole) {
    service *shared = whole->service;
    uint64_t start_ns = uv_hrtime();
    if (start_ns - whole->slice_end_ns < whole->slice_ns &&
        start_ns - whole->pool.transfer_ns < whole->slice_ns / 4) {
        sched_yield();
        return false;
    }
    if (!team_help(&shared->crew, !list_is_empty(&shared->due)))
        return false;
    whole->slice_end_ns = uv_hrtime();
    whole->slice_ns = whole->slice_end_ns - start_ns;
    return true;
}

static void on_turn(uv_prepare_t *turn) {
    server *whole = turn->loop->data;
    service *shared = whole->service;
    uint64_t start_ns = uv_hrtime();
    bool served = !list_is_empty(&shared->due);
    connections_serve(&whole->pool);
    bool computed = help_team(whole);
    if (sessions_collect(shared))
        connections_serve(&whole->pool);
    if (shared->draining)
        go_on_draining(whole);
    if (shared->memory.cached > 0 && !uv_is_active((uv_handle_t *)&whole->sweep))
        uv_timer_start(&whole->sweep, on_sweep, SWEEP_MS, 0);
    if (should_poll(whole, served, start_ns) || computed || !list_is_empty(&shared->due) ||
        !team_rest(&shared->crew))
        uv_idle_start(&whole->no_sleep, stay_awake);
    else
        uv_idle_stop(&whole->no_sleep);
}

/* Starting and stopping. */

static void on_client(void *context, int socket, bool is_tcp, bool has_room) {
    if (has_room)
        connections_add(context, socket, is_tcp);
    else
        connections_refuse(context, socket);
}

static void raise_descriptor_limit(const settings *chosen) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_max <= chosen->max_connections)
        log_event(LOG_WARNING, "%ju descriptors are too few for %zu connections",
                  (uintmax_t)limit.rlim_max, chosen->max_connections);
}

static bool listen_on(endpoints *set, const td_address *address, td_error *error) {
    if (!endpoints_open(set, address, error))
        return false;
    log_event(LOG_INFO, "listening on %s", address->text);
    return true;
}

/* Unix sockets come last, so that whoever waits for the file finds everything else ready. */
static bool open_endpoints(endpoints *set, const settings *chosen, td_error *error) {
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < chosen->listen_count; i++) {
            if (chosen->listen[i].is_tcp == (pass == 0) &&
                !listen_on(set, &chosen->listen[i], error))
                return false;
        }
    }
    td_address fallback;
    return set->count > 0 ||
           (td_address_for_daemon(&fallback, error) && listen_on(set, &fallback, error));
}

static bool start_handles(server *whole, td_error *error) {
    uv_loop_t *loop = &whole->loop;
    uv_prepare_init(loop, &whole->turn);
    uv_prepare_start(&whole->turn, on_turn);
    uv_idle_init(loop, &whole->no_sleep);
    uv_timer_init(loop, &whole->sweep);
    uv_timer_init(loop, &whole->drain);
    int status = uv_async_init(loop, &whole->wake_up, NULL);
    for (size_t i = 0; status == 0 && i < LENGTH_OF(stop_signals); i++) {
        if ((status = uv_signal_init(loop, &whole->signals[i])) == 0)
            status = uv_signal_start(&whole->signals[i], on_stop_signal, stop_signals[i]);
    }
    return status == 0 || td_fail(error, TD_SYSTEM, "cannot start: %s", uv_strerror(status));
}

static bool start(server *whole, const settings *chosen, td_error *error) {
    endpoints *set = &whole->door.endpoints;
    set->socket_mode = chosen->socket_mode;
    set->loopback_only = chosen->token_length == 0;
    connections_init(&whole->pool, whole->service);
    return start_handles(whole, error) && endpoints_inherit(set, error) &&
           (!chosen->metrics.is_tcp || monitor_start(&whole->watcher, whole->service, error)) &&
           open_endpoints(set, chosen, error) &&
           listener_start(&whole->door, &whole->loop, on_client, &whole->pool, error);
}

static void run_loop(void *context) {
    server *whole = context;
    const settings *chosen = whole->service->settings;
    log_event(LOG_INFO, "tensord %s is ready: %d threads, %s, %zu MiB of memory", TENSORD_VERSION,
              chosen->threads, isa_name(chosen->instructions), chosen->max_memory / MIB);
    sd_notify(false, "READY=1");
    uv_run(&whole->loop, UV_RUN_DEFAULT);
    log_event(LOG_INFO, "stopped");
}

static void wake_loop(void *context) {
    server *whole = context;
    uv_async_send(&whole->wake_up);
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

/* Closing libuv's signal handles brings back the default action, so a late signal is blocked. */
static void stop(server *whole) {
    sigset_t late;
    sigemptyset(&late);
    for (size_t i = 0; i < LENGTH_OF(stop_signals); i++)
        sigaddset(&late, stop_signals[i]);
    pthread_sigmask(SIG_BLOCK, &late, NULL);
    listener_stop(&whole->door);
    monitor_stop(&whole->watcher);
    uv_walk(&whole->loop, close_handle, NULL);
    uv_run(&whole->loop, UV_RUN_DEFAULT);
    uv_loop_close(&whole->loop);
}

bool server_run(const settings *chosen, td_error *error) {
    signal(SIGPIPE, SIG_IGN);
    raise_descriptor_limit(chosen);
    server whole = {0};
    int status = uv_loop_init(&whole.loop);
    if (status != 0)
        return td_fail(error, TD_SYSTEM, "cannot start: %s", uv_strerror(status));
    whole.loop.data = &whole;
    whole.service = service_new(chosen, &whole.loop, error);
    bool started = whole.service && start(&whole, chosen, error);
    if (started)
        team_run(&whole.service->crew, run_loop, wake_loop, &whole);
    stop(&whole);
    if (whole.service)
        service_free(whole.service);
    return started;
}
