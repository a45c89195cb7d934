/* Keeps a daemon busy with good and bad clients for a given time, on loopback. It fails on a wrong
 * or missing response, or if the daemon's memory and descriptors do not end where they began. */
#include "tests/soak/footprint.h"
#include "tests/soak/models.h"
#include "tests/soak/soak.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

typedef enum { STEADY, DOOMED, STALLING } role;

static const role roles[] = {STEADY, STEADY, STEADY, DOOMED, DOOMED, STALLING, STALLING};
enum { CLIENTS = COUNT_OF(roles) };

/* What stays at rest, in MiB: 4 of kept plans, 2 of kept requests, 2 of holes in the pages that
 * these lie in, 3 in malloc's arenas for the twelve background threads, and 1 of small tables. */
enum { SETTLED_KIB = (4 + 2 + 2 + 3 + 1) << 10 };

/* A sanitizer keeps memory of its own, and finds leaks itself. */
extern void __sanitizer_print_stack_trace(void) __attribute__((weak));

scoreboard *scores;
static test_daemon served;
static int http_port;

static pid_t start_client(role part) {
    uint64_t seed = random_bits();
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    random_restart(seed);
    while (!scores->stop) {
        if (part == STALLING && random_chance(0.3))
            stall_over_http(http_port);
        else if (part == STALLING)
            stall(&served);
        else if (random_chance(0.9))
            visit_over_http(http_port);
        else
            visit(random_chance(0.5) ? served.address : served.tcp_address);
    }
    exit(EXIT_SUCCESS);
}

static void reap(pid_t client, int expected_status) {
    int status = -1;
    assert_int_equal(waitpid(client, &status, 0), client);
    assert_int_equal(status, expected_status);
}

static td_client *connect_observer(void) {
    return connect_to(served.address, TD_SETTINGS(.reply_timeout_ms = PATIENCE_MS));
}

static bool is_in_use(const char *model, const pid_t clients[CLIENTS]) {
    for (size_t i = 0; i < CLIENTS; i++) {
        if (strcmp(model, private_model_of(clients[i]).text) == 0)
            return true;
    }
    return strncmp(model, PRIVATE_PREFIX, strlen(PRIVATE_PREFIX)) != 0;
}

/* The daemon keeps a killed client's model, even one whose load ends after the kill, and those
 * would fill its memory. With NULL for `clients`, this unloads all that clients have loaded. */
static void unload_unused_models(const pid_t clients[CLIENTS]) {
    td_client *observer = connect_observer();
    td_reply *models = td_query(observer, "models", NULL, &error);
    assert_true(models || (clients && error.code == TD_OVERLOADED));
    for (size_t i = 0; models && i < models->value.count; i++) {
        const char *name = models->value.items[i].key;
        if (!clients || !is_in_use(name, clients))
            td_call(observer, "unload", TD_ARGS(td_text_arg("name", name)), NULL, NULL);
    }
    td_release(observer, models);
    td_close(observer);
}

/* A soak in which something never happened has not tested it. */
static bool has_seen_everything(void) {
    td_client *observer = connect_observer();
    int64_t inferences = daemon_figure(observer, "inferences"); /* first, since both grow */
    bool has_merged = daemon_figure(observer, "batches") < inferences;
    td_close(observer);
    return has_merged && scores->verified && scores->ended_early && scores->stalled &&
           scores->rewritten && scores->inferred && scores->loads && scores->refused_loads &&
           scores->unloads && scores->answered_over_http && scores->quantized && scores->looped &&
           scores->endless && scores->endless_over_http;
}

/* Returns how many it killed. A short soak on a slow machine goes on for longer. */
static long run_clients(long seconds) {
    pid_t clients[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++)
        clients[i] = start_client(roles[i]);
    long killed = 0;
    for (time_t end = time(NULL) + seconds; time(NULL) < end || !has_seen_everything();) {
        assert_true(time(NULL) < end + PATIENCE_MS / 1000);
        usleep((useconds_t)random_between(0, 50000));
        assert_true(waitpid(-1, NULL, WNOHANG) == 0); /* nobody has failed, the daemon included */
        if (random_chance(0.01))
            empty_the_folder(served.pid);
        else if (random_chance(0.2))
            serve_from_folder(served.pid, (int)random_between(FIRST_FLOAT, VERSIONS));
        int64_t i = random_between(0, CLIENTS - 1);
        if (roles[i] == DOOMED) {
            kill(clients[i], SIGKILL);
            reap(clients[i], SIGKILL);
            clients[i] = start_client(DOOMED);
            unload_unused_models(clients);
            killed++;
        }
    }
    scores->stop = true;
    for (size_t i = 0; i < CLIENTS; i++)
        reap(clients[i], 0);
    return killed;
}

static footprint measure_at_rest(void) {
    td_client *observer = connect_observer();
    await_figure(observer, "connections", 1, 1);
    empty_the_folder(served.pid);
    unload_unused_models(NULL);
    await_figure(observer, "connections", 1, 1);
    td_call(observer, "drop", TD_ARGS(td_text_arg("name", "public/weight")), NULL, NULL);
    td_call(observer, "drop", TD_ARGS(td_text_arg("name", "public/bias")), NULL, NULL);
    static const char *const holdings[] = {"models", "in_flight", "stored_bytes", "regions"};
    for (size_t i = 0; i < COUNT_OF(holdings); i++)
        await_figure(observer, holdings[i], 0, 0);
    await_figure(observer, "memory_used", 0, OBSERVER_BYTES);
    await_figure(observer, "memory_cached", 0, OBSERVER_BYTES);
    sleep(5); /* The threads' scratch goes 2 to 4 s after the last computation. */
    footprint found = footprint_of(served.pid);
    td_close(observer);
    return found;
}

static void report_scores(long killed) {
    td_client *observer = connect_observer();
    int64_t inferences = daemon_figure(observer, "inferences");
    int64_t batches = daemon_figure(observer, "batches");
    td_close(observer);
    printf(
        "%ld results verified, %ld of them over HTTP; %ld overloaded, %ld cancelled or timed out\n"
        "%ld models loaded, %ld refused, %ld unloaded; %jd inferences in %jd batches\n"
        "%ld clients killed, %ld stalled, %ld rewrote their tensors\n",
        scores->verified + scores->inferred + scores->answered_over_http,
        scores->answered_over_http, scores->overloaded, scores->ended_early, scores->loads,
        scores->refused_loads, scores->unloads, inferences, batches, killed, scores->stalled,
        scores->rewritten);
    printf("%ld results of quantised models, %ld of loops; %ld endless loops ended, and %ld over "
           "HTTP\n",
           scores->quantized, scores->looped, scores->endless, scores->endless_over_http);
}

int main(int count, char **words) {
    char *end = "";
    long seconds = count == 2 ? strtol(words[1], &end, 10) : 0;
    if (seconds < 1 || *end) {
        fputs("Usage: soak SECONDS\n", stderr);
        return 2;
    }
    setenv("CMOCKA_TEST_ABORT", "1", true); /* else it is silent outside a test */
    /* The first report ends the daemon. OpenMP's own library is not instrumented. */
    setenv("TSAN_OPTIONS", "halt_on_error=1:ignore_noninstrumented_modules=1", false);
    scores = mmap(NULL, sizeof *scores, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(scores != MAP_FAILED);
    const char *folder = models_prepare(), *batching = BATCHED_MODEL "=8";
    char http[32];
    snprintf(http, sizeof http, "tcp:127.0.0.1:%d", http_port = free_port());
    served = daemon_start_with_token(
        TOKEN "\n",
        DAEMON_FLAGS("--threads", "3", "--max-memory", "64M", "--stall-timeout", "3", "--log-level",
                     "error", "--models", folder, "--max-batch", batching, "--http", http));

    footprint before = measure_at_rest();
    long killed = run_clients(seconds);
    footprint after = measure_at_rest();
    report_scores(killed);
    daemon_stop(&served);
    models_clean_up();

    printf("descriptors: %zu, then %zu; resident KiB: %ld, then %ld\n", before.descriptors,
           after.descriptors, before.resident_kib, after.resident_kib);
    fflush(stdout);
    assert_int_equal(after.descriptors, before.descriptors);
    assert_true(__sanitizer_print_stack_trace ||
                after.resident_kib <= before.resident_kib + SETTLED_KIB);
    return EXIT_SUCCESS;
}
