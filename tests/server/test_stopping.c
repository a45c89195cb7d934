/* `stop` and --idle-exit. */
#include "tests/server/raw.h"

#include <signal.h>
#include <unistd.h>

TEST(stop_is_for_a_unix_socket_and_lets_work_finish) {
    test_daemon daemon = daemon_start_with_tcp(NULL);
    raw *remote = raw_open_tcp(daemon.port), *local = raw_open(&daemon);
    assert_starts(raw_call(remote, "stop []"), "[unauthenticated");
    raw_send_endless(remote, 1, "{}");
    raw_await_stat(local, "in_flight", 1);
    for (int i = 0; i < 2; i++)
        assert_string_equal(raw_call(local, "stop []"), "nil");
    assert_starts(raw_call(local, "ping []"), "[shutting_down");
    assert_string_equal(raw_call(remote, "cancel [{id 1}]"), "true");
    raw_close(remote);
    assert_string_equal(raw_receive(local), "closed");
    raw_close(local);
    daemon_wait(&daemon);
}

TEST(it_is_not_idle_with_a_connection_or_a_public_tensor) {
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--idle-exit", "0.3"));
    raw *client = raw_open(&daemon);
    usleep(400000);
    assert_starts(raw_call(client, "put [{name public/x tensor " TINY "}]"), "{");
    raw_close(client);
    usleep(400000);
    client = raw_open(&daemon);
    assert_string_equal(raw_call(client, "drop [{name public/x}]"), "nil");
    raw_close(client);
    daemon_wait(&daemon);
}

/* The daemon is stopped until its time is up, so it finds the client and the timeout at once. */
TEST(a_client_that_comes_as_it_leaves_is_served) {
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--idle-exit", "0.5"));
    usleep(100000);
    kill(daemon.pid, SIGSTOP);
    usleep(500000);
    raw *client = raw_open(&daemon);
    kill(daemon.pid, SIGCONT);
    for (int i = 0; i < 2; i++)
        assert_string_equal(raw_call(client, "pad [" PAD_TINY "]"), PADDED_TINY);
    raw_close(client);
    daemon_wait(&daemon);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stop_is_for_a_unix_socket_and_lets_work_finish),
        cmocka_unit_test(it_is_not_idle_with_a_connection_or_a_public_tensor),
        cmocka_unit_test(a_client_that_comes_as_it_leaves_is_served),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
