/* Daemons that are absent, slow, dying or going, and what the library does about each. */
#include "tests/client/mock.h"

#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

#define RESULT "{dtype: uint8, shape: [2], data: *2}"
#define RETRYING TD_SETTINGS(.retries = 3, .backoff_ms = 1)

static void ask(mock *daemon, const char *method, const td_arg *args) {
    assert_ok(td_send(daemon->client, method, args, NULL, &error));
    mock_hear(daemon);
}

TEST(no_daemon_is_a_clear_error) {
    mock daemon = mock_listen(1);
    mock_stop(&daemon);
    size_t descriptors = count_descriptors(getpid());
    assert_fails(td_connect(daemon.place.address, &error), TD_DISCONNECTED, "is tensord running?");
    assert_fails(td_connect_with(daemon.place.address, RETRYING, &error), TD_DISCONNECTED, "unix:");
    assert_fails(td_connect("nowhere", &error), TD_INVALID_ARGUMENT, "unix:PATH");
    assert_null(td_connect("nowhere", NULL));
    assert_int_equal(count_descriptors(getpid()), descriptors);
    td_close(NULL);
}

TEST(settings_from_other_versions_are_understood) {
    mock daemon = mock_listen(4);
    struct {
        td_settings known;
        int64_t later;
    } grown = {.known.size = sizeof grown};
    td_close(connect_to(daemon.place.address, &grown.known));
    grown.later = 1;
    assert_fails(td_connect_with(daemon.place.address, &grown.known, &error), TD_INVALID_ARGUMENT,
                 "later");
    assert_fails(td_connect_with(daemon.place.address, &(td_settings){0}, &error),
                 TD_INVALID_ARGUMENT, "size");
    assert_fails(td_connect_with(daemon.place.address, TD_SETTINGS(.retries = -1), &error),
                 TD_INVALID_ARGUMENT, "0 or more");
    mock_stop(&daemon);
}

TEST(connecting_to_a_full_queue_times_out) {
    mock daemon = mock_listen(0);
    daemon.client = connect_to(daemon.place.address, NULL);
    assert_fails(
        td_connect_with(daemon.place.address, TD_SETTINGS(.connect_timeout_ms = 10), &error),
        TD_TIMED_OUT, "within 10 ms");
    mock_stop(&daemon);
}

TEST(a_port_that_stays_silent_times_out_and_a_closed_one_is_refused) {
    int port = free_port(), listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in local = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
    assert_int_equal(bind(listener, (struct sockaddr *)&local, sizeof local), 0);
    char address[32];
    snprintf(address, sizeof address, "tcp:127.0.0.1:%d", port);
    assert_fails(td_connect(address, &error), TD_DISCONNECTED, "refused");
    assert_int_equal(listen(listener, 4), 0);
    assert_fails(td_connect_with(address, TD_SETTINGS(.connect_timeout_ms = 10), &error),
                 TD_TIMED_OUT, "cannot connect");
    assert_fails(td_connect_with(address, TD_SETTINGS(.reply_timeout_ms = 10), &error),
                 TD_TIMED_OUT, "no reply");
    close(listener);
}

static volatile sig_atomic_t interruptions;

static void count_interruption(int signal_number) {
    interruptions += signal_number == SIGALRM;
}

TEST(a_silent_daemon_times_out_under_a_hail_of_signals) {
    mock daemon = mock_start(TD_SETTINGS(.reply_timeout_ms = 50));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_interruption}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    assert_ok(td_send(daemon.client, "ping", NULL, NULL, &error));
    assert_fails(td_query(daemon.client, "ping", NULL, &error), TD_DISCONNECTED, "timed out");
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_true(interruptions > 0);
    assert_reply(daemon.client, TD_TIMED_OUT, "within 50 ms");
    assert_fails(td_send(daemon.client, "ping", NULL, NULL, &error), TD_DISCONNECTED, "closed");
    assert_int_equal(td_watch_of(daemon.client).descriptor, -1);
    mock_stop(&daemon);
}

TEST(a_reply_that_the_program_was_slow_to_collect_is_not_late) {
    mock daemon = mock_start(TD_SETTINGS(.reply_timeout_ms = 1));
    assert_ok(td_send(daemon.client, "op", NULL, NULL, &error));
    td_progress(daemon.client, POLLOUT);
    msgpack_sbuffer bytes =
        notation_bytes("[1, 1, nil, {dtype: uint8, shape: [70000], data: *70000}]");
    assert_int_equal(write(daemon.socket, bytes.data, bytes.size), bytes.size);
    usleep(3000);
    assert_reply(daemon.client, TD_OK, "");
    msgpack_sbuffer_destroy(&bytes);
    mock_stop(&daemon);
}

TEST(a_daemon_may_die_at_any_byte_of_a_result) {
    msgpack_sbuffer bytes = notation_bytes("[2, begin, [1, {dtype: uint8, shape: [70000]}]]"
                                           "[2, chunk, [1, 0, *70000]]"
                                           "[1, 1, nil, {dtype: uint8, shape: [70000]}]");
    for (size_t size = 0; size < bytes.size; size += size == 60 ? 69950 : 1) {
        mock daemon = mock_start(NULL);
        ask(&daemon, "op", NULL);
        mock_say_bytes(&daemon, bytes.data, size);
        mock_hang_up(&daemon);
        td_reply *reply = td_receive(daemon.client, -1);
        assert_int_equal(reply->error.code, TD_DISCONNECTED);
        assert_null(reply->tensor.data);
        if (size == 60)
            assert_contains(reply->error.message, "in the middle of a message");
        mock_stop(&daemon);
    }
    msgpack_sbuffer_destroy(&bytes);
}

TEST(a_failed_write_raises_no_signal_and_loses_no_last_words) {
    mock daemon = mock_start(NULL);
    ask(&daemon, "op", NULL);
    msgpack_sbuffer bytes = notation_bytes("[1, 1, nil, " RESULT "] [2, fatal, [too_large, Huge]]");
    assert_int_equal(write(daemon.socket, bytes.data, bytes.size), bytes.size);
    mock_hang_up(&daemon);
    assert_fails(td_query(daemon.client, "ping", NULL, &error), TD_TOO_LARGE, "Huge");
    assert_reply(daemon.client, TD_OK, "");
    msgpack_sbuffer_destroy(&bytes);
    mock_stop(&daemon);
}

TEST(an_answer_before_the_request_is_written_is_nonsense) {
    mock daemon = mock_start(RETRYING);
    td_tensor big = new_plane(2000, 2000);
    assert_ok(td_send(daemon.client, "op", PAD(&big), NULL, &error));
    td_progress(daemon.client, POLLOUT);
    mock_say(&daemon, "[1, 1, nil, " RESULT "]");
    assert_reply(daemon.client, TD_PROTOCOL, "not in flight");
    free(big.data);
    mock_stop(&daemon);
}

TEST(overload_is_retried_until_the_retries_run_out) {
    mock daemon = mock_start(RETRYING);
    assert_ok(td_send(daemon.client, "op", NULL, NULL, &error));
    for (int attempt = 0; attempt < 4; attempt++) {
        assert_null(td_take(daemon.client));
        assert_contains(mock_hear(&daemon), "[0 1 op ");
        mock_say(&daemon, "[1, 1, [overloaded, full], nil]");
    }
    td_reply *reply = td_take(daemon.client);
    assert_true(reply->error.code == TD_OVERLOADED && reply->retries == 3);
    ask(&daemon, "op", NULL);
    mock_say(&daemon, "[1, 2, [invalid_argument, wrong], nil]");
    assert_reply(daemon.client, TD_INVALID_ARGUMENT, "wrong");
    mock_stop(&daemon);
}

TEST(a_cancelled_request_is_not_retried_until_it_is_sent_again) {
    mock daemon = mock_start(RETRYING);
    ask(&daemon, "op", NULL);
    assert_ok(td_cancel(daemon.client, 1, &error));
    assert_contains(mock_hear(&daemon), "cancel");
    mock_say(&daemon, "[1, 1, [overloaded, full], nil] [1, 2, nil, false]");
    td_reply *reply = td_take(daemon.client);
    assert_true(reply->error.code == TD_OVERLOADED && reply->retries == 0);
    assert_ok(td_resend(daemon.client, reply, &error));
    assert_contains(mock_hear(&daemon), "[0 1 op ");
    mock_say(&daemon, "[1, 1, [overloaded, full], nil]");
    assert_contains(mock_hear(&daemon), "[0 1 op ");
    mock_say(&daemon, "[1, 1, nil, " RESULT "]");
    assert_reply(daemon.client, TD_OK, "");
    mock_stop(&daemon);
}

TEST(a_request_in_backoff_sets_the_timeout_and_can_be_cancelled) {
    mock daemon = mock_start(TD_SETTINGS(.retries = 1, .backoff_ms = 1000000));
    ask(&daemon, "op", NULL);
    mock_say(&daemon, "[1, 1, [overloaded, full], nil]");
    assert_in_range(td_watch_of(daemon.client).timeout_ms, 500000, 1250000);
    assert_ok(td_cancel(daemon.client, 1, &error));
    assert_reply(daemon.client, TD_CANCELLED, "");
    mock_stop(&daemon);
}

static bool is_repeated(const char *method, const td_arg *args, const char *said_first) {
    mock daemon = mock_start(RETRYING);
    ask(&daemon, method, args);
    mock_say(&daemon, said_first);
    mock_hang_up(&daemon);
    td_progress(daemon.client, POLLIN);
    bool repeated = !td_take(daemon.client);
    if (repeated)
        assert_contains(mock_hear(&daemon), method);
    mock_stop(&daemon);
    return repeated;
}

static bool take_chunk(void *context, const td_tensor *whole, size_t offset, const void *bytes,
                       size_t size) {
    assert_true(!context && whole->shape[0] == 4);
    assert_pattern(bytes, offset, size);
    return true;
}

TEST(only_what_depends_on_no_connection_is_repeated) {
    const char *begun = "[2, begin, [1, {dtype: uint8, shape: [4]}]]";
    const char *half = "[2, begin, [1, {dtype: uint8, shape: [4]}]] [2, chunk, [1, 0, *2]]";
    td_tensor x = {TD_UINT8, 1, {4}, (uint8_t[4]){0}};
    td_arg first = TD_STEP("op", td_as("a")), second = TD_STEP("op", td_named_arg("x", "a"));
    assert_true(is_repeated("op", PAD(&x), half));
    assert_true(is_repeated("op", TD_ARGS(td_named_arg("x", "public/w")), ""));
    assert_true(is_repeated("get", TD_ARGS(td_text_arg("name", "public/w")), ""));
    assert_true(is_repeated("run", TD_ARGS(first, second), ""));
    assert_true(is_repeated("op", TD_ARGS(td_on_chunk(take_chunk, NULL)), begun));
    assert_true(is_repeated("stats", NULL, ""));

    assert_false(is_repeated("op", TD_ARGS(td_on_chunk(take_chunk, NULL)), half));
    assert_false(is_repeated("op", PAD(&x, td_into(&x)), half));
    assert_false(is_repeated("op", TD_ARGS(td_named_arg("x", "w")), ""));
    assert_false(is_repeated("get", TD_ARGS(td_text_arg("name", "w")), ""));
    assert_false(is_repeated("run", TD_ARGS(second, first), ""));
    assert_false(is_repeated("op", TD_ARGS(td_store("public/w")), ""));
    assert_false(is_repeated("run", TD_ARGS(TD_STEP("op", td_store("public/w"))), ""));
    assert_false(is_repeated("put", TD_ARGS(td_text_arg("name", "public/w")), ""));
    assert_false(is_repeated("drop", TD_ARGS(td_text_arg("name", "public/w")), ""));
}

TEST(a_draining_daemon_delivers_its_answers_before_the_client_moves_on) {
    mock daemon = mock_start(RETRYING);
    unsigned generation = td_watch_of(daemon.client).generation;
    ask(&daemon, "slow", TD_ARGS(td_named_arg("x", "w")));
    ask(&daemon, "late", NULL);
    mock_say(&daemon, "[1, 2, [shutting_down, bye], nil]");
    assert_null(td_receive(daemon.client, 10));
    assert_int_equal(read(daemon.socket, &(char){0}, 1), -1);
    mock_say(&daemon, "[1, 1, nil, " RESULT "]");
    assert_reply(daemon.client, TD_OK, "");
    assert_contains(mock_hear(&daemon), "late");
    assert_int_not_equal(td_watch_of(daemon.client).generation, generation);
    mock_say(&daemon, "[1, 2, nil, " RESULT "]");
    assert_reply(daemon.client, TD_OK, "");
    mock_stop(&daemon);
}

TEST(memory_outlives_a_daemon_that_dies_while_attaching_it) {
    mock daemon = mock_start(NULL);
    mock_hang_up(&daemon);
    td_tensor x = {TD_UINT8, 1, {100}, NULL};
    assert_ok(td_alloc(daemon.client, &x, &error));
    fill_pattern(&x);
    assert_false(td_is_shared(daemon.client, &x));
    td_free(daemon.client, &x);
    assert_null(x.data);
    mock_stop(&daemon);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_daemon_is_a_clear_error),
        cmocka_unit_test(settings_from_other_versions_are_understood),
        cmocka_unit_test(connecting_to_a_full_queue_times_out),
        cmocka_unit_test(a_port_that_stays_silent_times_out_and_a_closed_one_is_refused),
        cmocka_unit_test(a_silent_daemon_times_out_under_a_hail_of_signals),
        cmocka_unit_test(a_reply_that_the_program_was_slow_to_collect_is_not_late),
        cmocka_unit_test(a_daemon_may_die_at_any_byte_of_a_result),
        cmocka_unit_test(a_failed_write_raises_no_signal_and_loses_no_last_words),
        cmocka_unit_test(an_answer_before_the_request_is_written_is_nonsense),
        cmocka_unit_test(overload_is_retried_until_the_retries_run_out),
        cmocka_unit_test(a_cancelled_request_is_not_retried_until_it_is_sent_again),
        cmocka_unit_test(a_request_in_backoff_sets_the_timeout_and_can_be_cancelled),
        cmocka_unit_test(only_what_depends_on_no_connection_is_repeated),
        cmocka_unit_test(a_draining_daemon_delivers_its_answers_before_the_client_moves_on),
        cmocka_unit_test(memory_outlives_a_daemon_that_dies_while_attaching_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
