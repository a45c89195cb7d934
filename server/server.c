#include "server/server.h"

#include "server/base/units.h"
#include "server/http/connections.h"
#include "server/memory/heap.h"
#include "server/models/folder.h"
#include "server/monitoring/monitor.h"
#include "server/sockets/connections.h"
#include "server/wire/methods.h"

#include <malloc.h>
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

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

struct server {
    uv_loop_t loop;
    struct service *service;
    struct connections connections;
    struct http_connections http;
    struct listener listener;
    struct monitor monitor;
    struct model_folder folder;
    td_error failure; /* of a start that has waited for the models */

    uv_prepare_t turn;  /* runs before each poll */
    uv_idle_t no_sleep; /* while it is active, that poll does not block */
    uv_async_t wake_up; /* from other threads */
    uv_signal_t signals[LENGTH_OF(handled_signals)];
    uv_timer_t sweep, drain, idle;

    uint64_t served_ns;              /* when a connection last had a turn */
    uint64_t slice_ns, slice_end_ns; /* of this thread's last computing */
    bool expects_more;
    bool cancelled, dismissed;
    bool is_leaving; /* it was idle, and serves only the clients that came just then */
};

/* Draining. */

static void on_farewell_over(uv_timer_t *timer) {
    struct server *server = timer->loop->data;
    connections_close_all(&server->connections);
    http_close_all(&server->http);
}

static void on_drain_timeout(uv_timer_t *timer) {
    struct server *server = timer->loop->data;
    if (server->cancelled)
        return;
    server->cancelled = true;
    if (server->service->counters.in_flight > 0)
        log_event(LOG_INFO, "cancelling %zu requests", server->service->counters.in_flight);
    const char *reason = "the daemon shut down before the request was finished";
    connections_cancel_all(&server->connections, reason);
    http_cancel_all(&server->http, reason);
    uv_timer_start(timer, on_farewell_over, FAREWELL_MS, 0);
}

static void start_draining(struct server *server, const char *cause) {
    struct service *service = server->service;
    log_event(LOG_INFO, "%s: draining %zu requests", cause, service->counters.in_flight);
    service->draining = true;
    sd_notify(false, "STOPPING=1");
    folder_stop(&server->folder);
    listener_stop(&server->listener);
    uv_timer_stop(&server->idle);
    uv_timer_start(&server->drain, on_drain_timeout,
                   service->settings->drain_timeout_ns / MILLISECOND, 0);
}

static void on_signal(uv_signal_t *signal, int number) {
    struct server *server = signal->loop->data;
    if (number == SIGHUP) {
        log_event(LOG_INFO, "%s: reading the models again", strsignal(number));
        folder_read(&server->folder);
    } else if (server->service->draining) {
        on_drain_timeout(&server->drain);
    } else {
        start_draining(server, strsignal(number));
    }
}

/* Idle connections stay until the work is done, to be told `shutting_down` if they ask. */
static void go_on_draining(struct server *server) {
    if (!server->dismissed && !connections_are_busy(&server->connections) &&
        !http_is_busy(&server->http)) {
        server->dismissed = true;
        connections_dismiss_all(&server->connections);
        http_close_all(&server->http);
    }
    if (server->dismissed && server->connections.count + server->http.count == 0)
        uv_stop(&server->loop);
}

/* Ending when idle. */

static void on_idle(uv_timer_t *timer) {
    struct server *server = timer->loop->data;
    if (server->service->store.public_names.count > 0 ||
        !registry_is_all_evictable(&server->service->registry))
        return;
    server->is_leaving = true;
    listener_accept_last(&server->listener);
    listener_stop(&server->listener);
}

/* Each new client stops the timer. */
static void await_idleness(struct server *server) {
    uint64_t idle_ns = server->service->settings->idle_exit_ns;
    if (idle_ns == 0 || !server->service->ready ||
        server->connections.count + server->http.count > 0)
        return;
    if (server->is_leaving)
        start_draining(server, "idle");
    else if (!uv_is_active((uv_handle_t *)&server->idle))
        uv_timer_start(&server->idle, on_idle, idle_ns / MILLISECOND + 1, 0);
}

/* A turn. */

static bool any_is_due(const struct server *server) {
    return !list_is_empty(&server->service->due) || http_is_due(&server->http);
}

static void serve_connections(struct server *server) {
    if (http_is_due(&server->http))
        uv_timer_stop(&server->idle);
    connections_serve(&server->connections);
    http_serve(&server->http);
}

static void on_sweep(uv_timer_t *timer) {
    struct server *server = timer->loop->data;
    budget_sweep(&server->service->budget);
    pool_sweep(&server->service->pool);
    registry_expire(&server->service->registry);
    heaps_trim();
}

static void stay_awake(uv_idle_t *idle) {
    (void)idle;
}

/* It yields between polls, since the client may be waiting for this very core. */
static bool should_poll(struct server *server, bool served, uint64_t start_ns) {
    if (served) {
        server->expects_more = start_ns - server->served_ns < POLL_NS;
        server->served_ns = uv_hrtime();
    }
    if (!server->expects_more || server->service->settings->threads == 1)
        return false;
    return start_ns < server->served_ns + POLL_NS &&
           (served || affinity_yield_loop(&server->service->pool.affinity));
}

/* A large message moves one socket buffer a turn. So that it does not wait for a slice each time,
 * it gets as long as the last slice took, provided that it keeps moving. */
static bool help_pool(struct server *server) {
    struct service *service = server->service;
    uint64_t start_ns = uv_hrtime();
    if (start_ns - server->slice_end_ns < server->slice_ns &&
        start_ns - server->connections.transfer_ns < server->slice_ns / 4) {
        affinity_yield_loop(&service->pool.affinity);
        return false;
    }
    if (!pool_help(&service->pool, any_is_due(server)))
        return false;
    server->slice_end_ns = uv_hrtime();
    server->slice_ns = server->slice_end_ns - start_ns;
    return true;
}

static void on_turn(uv_prepare_t *turn) {
    struct server *server = turn->loop->data;
    struct service *service = server->service;
    uint64_t start_ns = uv_hrtime();
    bool served = any_is_due(server);
    budget_answer_claims(&service->budget);
    serve_connections(server);
    scheduler_dispatch(&service->scheduler);
    bool computed = help_pool(server);
    if (sessions_collect(service)) {
        /* Other threads start on the next jobs while this one writes. */
        scheduler_dispatch(&service->scheduler);
        serve_connections(server);
        server->served_ns = uv_hrtime();
    }
    if (service->must_stop && !service->draining)
        start_draining(server, "stop");
    if (!service->draining)
        await_idleness(server);
    if (service->draining)
        go_on_draining(server);
    if ((service->budget.cached > 0 || service->registry.evictable_count > 0) &&
        !uv_is_active((uv_handle_t *)&server->sweep))
        uv_timer_start(&server->sweep, on_sweep, SWEEP_MS, 0);
    if (should_poll(server, served, start_ns) || computed || any_is_due(server) ||
        scheduler_is_due(&service->scheduler) || !pool_rest(&service->pool))
        uv_idle_start(&server->no_sleep, stay_awake);
    else
        uv_idle_stop(&server->no_sleep);
}

/* Starting and stopping. */

static void on_client(void *context, int socket, bool is_tcp, bool has_room) {
    struct server *server = context;
    uv_timer_stop(&server->idle);
    if (has_room)
        connections_add(&server->connections, socket, is_tcp);
    else
        connections_refuse(&server->connections, socket);
}

static void raise_descriptor_limit(const struct settings *settings) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_max <= settings->max_connections)
        log_event(LOG_WARNING, "%ju descriptors are too few for %zu connections",
                  (uintmax_t)limit.rlim_max, settings->max_connections);
}

static bool listen_on(struct endpoints *endpoints, const td_address *address, td_error *error) {
    if (!endpoints_open(endpoints, address, error))
        return false;
    log_event(LOG_INFO, "listening on %s", address->text);
    return true;
}

/* Unix sockets come last, so that whoever waits for the file finds everything else ready. */
static bool open_endpoints(struct endpoints *endpoints, const struct settings *settings,
                           td_error *error) {
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < settings->listen_count; i++) {
            if (settings->listen[i].is_tcp == (pass == 0) &&
                !listen_on(endpoints, &settings->listen[i], error))
                return false;
        }
    }
    td_address fallback;
    return endpoints->count > 0 ||
           (td_address_for_daemon(&fallback, error) && listen_on(endpoints, &fallback, error));
}

static bool start_handles(struct server *server, td_error *error) {
    uv_loop_t *loop = &server->loop;
    uv_prepare_init(loop, &server->turn);
    uv_prepare_start(&server->turn, on_turn);
    uv_idle_init(loop, &server->no_sleep);
    uv_timer_init(loop, &server->sweep);
    uv_timer_init(loop, &server->drain);
    uv_timer_init(loop, &server->idle);
    int status = uv_async_init(loop, &server->wake_up, NULL);
    for (size_t i = 0; status == 0 && i < LENGTH_OF(handled_signals); i++) {
        if ((status = uv_signal_init(loop, &server->signals[i])) == 0)
            status = uv_signal_start(&server->signals[i], on_signal, handled_signals[i]);
    }
    return status == 0 || td_fail(error, TD_SYSTEM, "cannot start: %s", uv_strerror(status));
}

static bool start_serving(struct server *server, td_error *error) {
    const struct settings *settings = server->service->settings;
    if (!listener_start(&server->listener, &server->loop, on_client, server, error))
        return false;
    server->service->ready = true;
    log_event(LOG_INFO, "tensord %s is ready: %d threads, %s, %s of memory", TENSORD_VERSION,
              settings->threads, isa_name(settings->instructions),
              td_size_phrase((double)settings->max_memory).string);
    sd_notify(false, "READY=1");
    return true;
}

static void on_models_read(void *context, const td_error *error) {
    struct server *server = context;
    if (error)
        server->failure = *error;
    if (error || !start_serving(server, &server->failure)) {
        folder_stop(&server->folder);
        uv_stop(&server->loop);
    }
}

static bool start(struct server *server, const struct settings *settings, td_error *error) {
    struct endpoints *endpoints = &server->listener.endpoints;
    endpoints->socket_mode = settings->socket_mode;
    endpoints->loopback_only = settings->token_length == 0;
    if (!connections_init(&server->connections, server->service))
        return td_fail(error, TD_NO_MEMORY, "out of memory");
    server->folder =
        (struct model_folder){&server->service->registry, settings, on_models_read, server};
    if (!start_handles(server, error))
        return false;
    /* libuv aborts if it cannot create the threads that read them, so no socket file is made yet.
     */
    server->folder.has_read =
        settings->model_path_count + settings->max_batches.count + settings->precisions.count == 0;
    if (!server->folder.has_read)
        folder_read(&server->folder);
    return endpoints_inherit(endpoints, error) &&
           (!settings->metrics.is_tcp || monitor_start(&server->monitor, server->service, error)) &&
           http_start(&server->http, &server->connections, error) &&
           open_endpoints(endpoints, settings, error);
}

/* Until the models are loaded, clients that connect wait in the sockets' backlog. */
static void run_loop(void *context) {
    struct server *server = context;
    if (server->folder.has_read)
        on_models_read(server, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    if (server->failure.code == TD_OK)
        log_event(LOG_INFO, "stopped");
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

/* Closing libuv's signal handles brings back the default action, so a late signal is blocked. */
static void stop(struct server *server) {
    sigset_t late;
    sigemptyset(&late);
    for (size_t i = 0; i < LENGTH_OF(handled_signals); i++)
        sigaddset(&late, handled_signals[i]);
    pthread_sigmask(SIG_BLOCK, &late, NULL);
    folder_stop(&server->folder);
    listener_stop(&server->listener);
    http_server_stop(&server->monitor.server);
    http_server_stop(&server->http.server);
    if (server->service) {
        budget_close(&server->service->budget);
        plan_cache_stop(&server->service->plans);
    }
    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
}

bool server_run(const struct settings *settings, td_error *error) {
    signal(SIGPIPE, SIG_IGN);
    background_init();
    /* This is the default. Unless it is set, malloc raises it, and keeps up to 64 MiB a thread. */
    mallopt(M_TRIM_THRESHOLD, 128 * KIB);
    raise_descriptor_limit(settings);
    struct server server = {0};
    int status = uv_loop_init(&server.loop);
    if (status != 0)
        return td_fail(error, TD_SYSTEM, "cannot start: %s", uv_strerror(status));
    server.loop.data = &server;
    server.service = service_new(settings, &server.loop, method_count(), error);
    bool started = server.service && start(&server, settings, error);
    if (started) {
        server.service->pool.wake_loop = server.service->budget.wake_loop = &server.wake_up;
        pool_run(&server.service->pool, run_loop, &server);
    }
    if (server.failure.code != TD_OK) {
        *error = server.failure;
        started = false;
    }
    stop(&server);
    codec_free(server.connections.codec);
    if (server.service)
        service_free(server.service);
    return started;
}
