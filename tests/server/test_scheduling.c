/* Long work: fairness, cancellation, deadlines, and clients that leave. */
#include "tests/server/raw.h"

#include <string.h>
#include <sys/socket.h>

static void others_are_answered_during_a_long_job_until_it_is_cancelled(void **state) {
    raw *other = raw_open(&common_daemon);
    raw_send_endless(*state, 1, "");
    raw_await_stat(other, "in_flight", 1);
    for (int i = 0; i < 10; i++)
        assert_string_equal(raw_call(other, "pad [{x " MEBIBYTE " pads 0}]"), MEBIBYTE);
    assert_string_equal(raw_call(other, "cancel [{id 1}]"), "false");
    raw_send(*state, "[0 1 ping []]");
    raw_expect(*state, "[1 1 [invalid_argument");
    assert_string_equal(raw_call(*state, "cancel [{id 1}]"), "true");
    raw_expect(*state, "[1 1 [cancelled");
    assert_string_equal(raw_call(*state, "list []"), "{}");
    raw_close(other);
}

static void a_deadline_ends_a_request_that_runs_or_waits(void **state) {
    raw_send_endless(*state, 1, "");
    assert_starts(raw_call(*state, "pad [" PAD_TINY " {timeout_ms 1}]"), "[deadline_exceeded");
    raw_send(*state, "[0 2 pad [" PAD_TINY " {timeout_ms 600000}]] [0 3 cancel [{id 1}]]");
    raw_expect(*state, "[1 3 nil true]");
    raw_expect(*state, "[1 1 [cancelled");
    raw_expect(*state, "[1 2 nil " PADDED_TINY);
    raw_send_endless(*state, 4, "{timeout_ms 30}");
    raw_expect(*state, "[1 4 [deadline_exceeded");
}

static void an_unread_stream_waits_and_can_be_cancelled(void **state) {
    raw *other = raw_open(&common_daemon);
    raw_send(*state, "[0 1 " VAST_STREAM "]");
    raw_expect(*state, "[2 begin");
    for (int i = 0; i < 10; i++)
        assert_string_equal(raw_call(other, "pad [{x " MEBIBYTE " pads 0}]"), MEBIBYTE);
    assert_in_range(raw_stat(other, "memory_used"), 1, 16 << 20);
    raw_send(*state, "[0 2 cancel [{id 1}]]");
    const char *next;
    while (strstr(next = raw_receive(*state), "[2 chunk") || strstr(next, "[1 2 nil true]"))
        continue;
    assert_starts(next, "[1 1 [cancelled");
    raw_close(other);
}

static void requests_in_flight_are_limited(void **state) {
    raw_send_endless(*state, 1, "");
    for (int id = 2; id <= 65537; id += 4)
        raw_send(*state, "[0 %d list []] [0 %d list []] [0 %d list []] [0 %d list []]", id, id + 1,
                 id + 2, id + 3);
    raw_expect(*state, "[1 65537 [overloaded");
    assert_string_equal(raw_call(*state, "cancel [{id 1}]"), "true");
    raw_expect(*state, "[1 1 [cancelled");
    for (int id = 2; id <= 65536; id++)
        raw_expect(*state, "[1 %d nil {}]", id);
}

static void a_client_that_only_stops_sending_gets_its_responses(void **state) {
    raw *client = *state;
    for (int id = 0; id < 20; id++)
        raw_send(client, "[0 %d max_pool [{x " MEBIBYTE "}]]", id);
    shutdown(client->socket, SHUT_WR);
    int answered = 0;
    for (const char *next; strcmp(next = raw_receive(client), "closed") != 0;)
        answered += !!strstr(next, "nil {dtype uint8 shape [1 1] data <01>}]");
    assert_int_equal(answered, 20);
}

static void a_dead_client_leaves_nothing_behind(void **state) {
    raw *doomed[] = {raw_open(&common_daemon), raw_open_tcp(common_daemon.port)};
    for (size_t i = 0; i < 2; i++) {
        raw_call(doomed[i], "put [{name w tensor " TINY "}]");
        raw_send_endless(doomed[i], 1, "");
        shutdown(doomed[i]->socket, SHUT_WR);
    }
    raw_expect(doomed[0], "[2 alive []]");
    assert_int_equal(raw_stat(*state, "in_flight"), 2);
    raw_close(doomed[0]);
    raw_close(doomed[1]);
    raw_await_stat(*state, "in_flight", 0);
    raw_await_stat(*state, "connections", 1);
    assert_int_equal(raw_stat(*state, "stored_bytes"), 0);
    assert_in_range(raw_stat(*state, "memory_used"), 0, 16 << 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CLIENT_TEST(others_are_answered_during_a_long_job_until_it_is_cancelled),
        CLIENT_TEST(a_deadline_ends_a_request_that_runs_or_waits),
        CLIENT_TEST(an_unread_stream_waits_and_can_be_cancelled),
        CLIENT_TEST(requests_in_flight_are_limited),
        CLIENT_TEST(a_client_that_only_stops_sending_gets_its_responses),
        CLIENT_TEST(a_dead_client_leaves_nothing_behind),
    };
    return cmocka_run_group_tests(tests, start_common_daemon, stop_common_daemon);
}
