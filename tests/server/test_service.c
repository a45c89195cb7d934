/* The daemon as a service: access, draining and monitoring. */
#include "tests/server/raw.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static void assert_turned_away(const test_daemon *daemon, const char *token, const char *code) {
    raw *client = raw_open_tcp(daemon->port);
    raw_send(client, "[0 1 auth [{token %s}]] [0 2 ping []]", token);
    raw_expect(client, "[2 fatal [%s", code);
    raw_expect(client, "closed");
    raw_close(client);
}

static test_daemon start_guarded(void) {
    return daemon_start_with_token("sesame\r\nsecond line\n", DAEMON_FLAGS("--socket-mode", "660"));
}

TEST(a_client_that_never_sends_the_token_is_turned_away) {
    test_daemon daemon = start_guarded();
    raw *silent = raw_open_tcp(daemon.port);
    raw_expect(silent, "[2 fatal [unauthenticated");
    raw_expect(silent, "closed");
    daemon_stop(&daemon); /* which has to end the lingering by itself */
    raw_close(silent);
}

TEST(tcp_needs_the_token_and_unix_needs_the_mode) {
    test_daemon daemon = start_guarded();
    struct stat status;
    assert_int_equal(stat(daemon.path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0660);

    raw *local = raw_open(&daemon), *remote = raw_open_tcp(daemon.port);
    for (int i = 0; i < 40; i++) /* so often that its plan is kept */
        assert_string_equal(raw_call(local, "pad [" PAD_TINY "]"), PADDED_TINY);
    assert_starts(raw_call(remote, "pad [" PAD_TINY "]"), "[unauthenticated");
    raw_send(remote, "[0 1 auth [{token sesame}]] [0 2 max_pool [{x " MEBIBYTE "}]]");
    raw_expect(remote, "[1 1 nil nil]");
    raw_expect(remote, "[1 2 nil {");
    const char *wrong[] = {"''", "sesam", "sesamE", "sesame!", "<736573616d6500>"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_turned_away(&daemon, wrong[i], "unauthenticated");
    assert_turned_away(&daemon, "#5000", "too_large");
    raw_close(local);
    raw_close(remote);
    daemon_stop(&daemon);
}

static test_daemon start_monitored(int port, const char *drain_timeout) {
    char address[32];
    snprintf(address, sizeof address, "tcp:127.0.0.1:%d", port);
    return daemon_start(DAEMON_FLAGS("--metrics", address, "--drain-timeout", drain_timeout));
}

TEST(metrics_count_by_method_and_hold_no_text_of_a_client) {
    int port = free_port();
    test_daemon daemon = start_monitored(port, "10");
    raw *client = raw_open(&daemon), *slow_scraper = raw_open_tcp(port);
    raw_write(slow_scraper, "GET /met", 8);
    for (int i = 0; i < 40; i++)
        raw_call(client, "pad [" PAD_TINY "]");
    raw_call(client, "forged []");
    const char *page = http_fetch(port, "GET /metrics");
    assert_contains(page, "\ntensord_requests_total{method=\"pad\"} 40\n");
    assert_contains(page, "\ntensord_errors_total{method=\"unknown\",code=\"unknown_method\"} 1\n");
    assert_contains(page, "\ntensord_compute_seconds_bucket{le=\"+Inf\"} 40\n");
    assert_null(strstr(page, "forged"));
    assert_contains(http_fetch(port, "GET /readyz"), " 200 ");
    assert_contains(http_fetch(port, "GET /other"), " 404 ");
    assert_contains(http_fetch(port, "DELETE /metrics"), " 405 ");
    raw_close(slow_scraper);
    raw_close(client);
    daemon_stop(&daemon);
}

TEST(a_drain_delivers_what_is_in_flight_and_refuses_the_rest) {
    int port = free_port();
    test_daemon daemon = start_monitored(port, "600");
    raw *busy = raw_open(&daemon), *idle = raw_open(&daemon);
    raw_send(busy, "[0 1 pad [{x " TINY " pads 2000} {stream true}]]");
    raw_expect(busy, "[2 begin");
    assert_string_equal(raw_call(idle, "ping []"), "pong");
    kill(daemon.pid, SIGINT);
    while (strstr(http_fetch(port, "GET /readyz"), " 200 "))
        usleep(1000);
    assert_contains(http_fetch(port, "GET /readyz"), " 503 ");
    assert_contains(http_fetch(port, "GET /healthz"), " 200 ");
    assert_int_equal(access(daemon.path, F_OK), -1);
    assert_starts(raw_call(idle, "ping []"), "[shutting_down");
    const char *next;
    while (strstr(next = raw_receive(busy), "[2 chunk"))
        continue;
    assert_starts(next, "[1 1 nil");
    raw_expect(idle, "closed");
    daemon_wait(&daemon);
    raw_close(busy);
    raw_close(idle);
}

/* The notifications, of 8 bytes each, fill a whole read and leave no part of a message. */
TEST(a_request_that_a_drain_leaves_unread_is_not_dropped_in_silence) {
    static char notifications[(128 << 10) / 8][8];
    for (size_t i = 0; i < COUNT_OF(notifications); i++)
        memcpy(notifications[i], "\x93\x02\xa4news\x90", sizeof *notifications);
    test_daemon daemon = daemon_start(NULL);
    raw *client = raw_open(&daemon);
    assert_string_equal(raw_call(client, "ping []"), "pong");
    kill(daemon.pid, SIGSTOP);
    assert_int_equal(waitpid(daemon.pid, NULL, WUNTRACED), daemon.pid);
    raw_write(client, notifications, sizeof notifications);
    raw_send(client, "[0 1 ping []]");
    kill(daemon.pid, SIGTERM);
    kill(daemon.pid, SIGCONT);
    assert_contains(raw_receive(client), "[shutting_down");
    raw_close(client);
    daemon_wait(&daemon);
}

TEST(what_is_unfinished_at_the_timeout_is_cancelled) {
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--drain-timeout", "0.05"));
    raw *busy = raw_open(&daemon), *deaf = raw_open(&daemon);
    raw_send(deaf, "[0 1 pad [{x " TINY " pads 2000}]]");
    raw_send_endless(busy, 1, "");
    while (raw_stat(busy, "sent_bytes") < 100000)
        usleep(1000);
    daemon_stop(&daemon);
    raw_expect(busy, "[1 1 [cancelled");
    raw_close(busy);
    raw_close(deaf);
}

TEST(a_service_manager_hears_of_readiness_and_of_stopping) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path, sizeof address.sun_path, "@tensord-test-%d", getpid());
    setenv("NOTIFY_SOCKET", address.sun_path, true);
    address.sun_path[0] = '\0';
    int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(manager, (struct sockaddr *)&address,
                          (socklen_t)sizeof(sa_family_t) + (socklen_t)length),
                     0);
    test_daemon daemon = daemon_start(NULL);
    unsetenv("NOTIFY_SOCKET");
    daemon_stop(&daemon);
    const char *expected[] = {"READY=1", "STOPPING=1"};
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        char news[32] = "";
        recv(manager, news, sizeof news - 1, MSG_DONTWAIT);
        assert_string_equal(news, expected[i]);
    }
    close(manager);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_client_that_never_sends_the_token_is_turned_away),
        cmocka_unit_test(tcp_needs_the_token_and_unix_needs_the_mode),
        cmocka_unit_test(metrics_count_by_method_and_hold_no_text_of_a_client),
        cmocka_unit_test(a_drain_delivers_what_is_in_flight_and_refuses_the_rest),
        cmocka_unit_test(a_request_that_a_drain_leaves_unread_is_not_dropped_in_silence),
        cmocka_unit_test(what_is_unfinished_at_the_timeout_is_cancelled),
        cmocka_unit_test(a_service_manager_hears_of_readiness_and_of_stopping),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
