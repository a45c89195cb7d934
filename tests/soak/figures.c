/* Measures the figures in docs/reliability.md, each on a new daemon. */
#include "client/lib/clock.h"
#include "client/tools/bench/histogram.h"
#include "tests/client/support.h"
#include "tests/soak/footprint.h"

#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>

enum { SAMPLES = 1000, CONNECTIONS = 4000, BUDGET_MIB = 256, IDLE_SECONDS = 5 };

#define QUIET "--log-level", "error"

static void time_small_requests(td_client *client, const char *when) {
    struct histogram waits = {0};
    td_tensor x = new_plane(8, 8);
    for (size_t i = 0; i < SAMPLES; i++) {
        usleep((useconds_t)random_between(500, 1500));
        int64_t start_ns = now_ns();
        assert_ok(td_call(client, "pad", PAD(&x), NULL, &error));
        histogram_add(&waits, now_ns() - start_ns);
    }
    printf("a small request %s: median %jd us, 99th percentile %jd us, longest %jd us\n", when,
           histogram_quantile(&waits, 0.5) / 1000, histogram_quantile(&waits, 0.99) / 1000,
           waits.max_ns / 1000);
    free(x.data);
}

static void measure_waits(void) {
    test_daemon daemon = daemon_start(DAEMON_FLAGS(QUIET, "--threads", "2"));
    td_client *busy = connect_to(daemon.address, NULL), *other = connect_to(daemon.address, NULL);
    time_small_requests(other, "alone");
    assert_ok(td_call(busy, "init_uniform",
                      TD_ARGS(TD_INTS_ARG("shape", 8192, 8192), td_store("a")), NULL, &error));
    uint32_t id = td_send(busy, "matmul",
                          TD_ARGS(td_named_arg("a", "a"), td_named_arg("b", "a"), td_store("b")),
                          NULL, &error);
    td_progress(busy, POLLOUT);
    time_small_requests(other, "during a matmul");
    int64_t start_ns = now_ns();
    assert_ok(td_cancel(busy, id, &error));
    assert_reply(busy, TD_CANCELLED, ""); /* so it was running all along */
    printf("cancelling the matmul: %jd us\n", (now_ns() - start_ns) / 1000);
    td_close(busy);
    td_close(other);
    daemon_stop(&daemon);
}

static void measure_idle_connections(void) {
    static td_client *clients[CONNECTIONS];
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    test_daemon daemon = daemon_start(DAEMON_FLAGS(QUIET));
    footprint before = footprint_of(daemon.pid);
    for (size_t i = 0; i < CONNECTIONS; i++)
        assert_ok(td_query(clients[i] = connect_to(daemon.address, NULL), "ping", NULL, &error));
    footprint connected = footprint_of(daemon.pid);
    sleep(IDLE_SECONDS);
    printf("%d idle connections: %.2f KiB each, and %.2f ms of CPU in %d s\n", CONNECTIONS,
           (double)(connected.resident_kib - before.resident_kib) / CONNECTIONS,
           footprint_of(daemon.pid).cpu_ms - connected.cpu_ms, IDLE_SECONDS);
    for (size_t i = 0; i < CONNECTIONS; i++)
        td_close(clients[i]);
    daemon_stop(&daemon);
}

/* Each round frees blocks that the next cannot reuse, from malloc's heap and from mappings. */
static void measure_full_budget(void) {
    static const int64_t elements[] = {4 << 20, 4 << 10, 1 << 20, 25 << 10, 300 << 10};
    char text[32];
    snprintf(text, sizeof text, "%dM", BUDGET_MIB);
    test_daemon daemon = daemon_start(DAEMON_FLAGS(QUIET, "--threads", "2", "--max-memory", text));
    long empty_kib = footprint_of(daemon.pid).peak_kib;
    for (size_t round = 0; round < COUNT_OF(elements); round++) {
        td_client *client = connect_to(daemon.address, NULL);
        await_figure(client, "stored_bytes", 0, 0);
        const td_arg *args = TD_ARGS(td_int_arg("shape", elements[round]), td_store(text));
        int name = 0;
        do
            snprintf(text, sizeof text, "%d", name++);
        while (td_call(client, "init_uniform", args, NULL, &error));
        assert_int_equal(error.code, TD_OVERLOADED);
        td_close(client);
    }
    printf("a budget of %d MiB, filled %zu times: %.1f MiB resident at first, %.1f at the peak\n",
           BUDGET_MIB, COUNT_OF(elements), (double)empty_kib / 1024,
           (double)footprint_of(daemon.pid).peak_kib / 1024);
    daemon_stop(&daemon);
}

int main(void) {
    setenv("CMOCKA_TEST_ABORT", "1", true); /* else it is silent outside a test */
    measure_waits();
    measure_idle_connections();
    measure_full_budget();
    return EXIT_SUCCESS;
}
