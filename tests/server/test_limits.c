/* Memory, message size, connections and stalls. */
#include "tests/server/raw.h"

#include <string.h>
#include <sys/resource.h>

#define BYTES_OF(count) "{dtype uint8 shape [1 " #count "] data #" #count "}"

TEST(full_memory_refuses_and_recovers) {
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--max-memory", "16M"));
    raw *client = raw_open(&daemon);
    assert_starts(raw_call(client, "max_pool [{x " BYTES_OF(17000000) "}]"), "[too_large");
    assert_contains(raw_call(client, "pad [{x " TINY " pads 3000}]"), "stream");
    assert_starts(raw_call(client, "max_pool [{x " BYTES_OF(14000000) "}]"), "{dtype");
    int stored = 0;
    const char *answer;
    while (*(answer = raw_call(client, "put [{name n%d tensor " MEBIBYTE "}]", stored)) == '{')
        stored++;
    assert_starts(answer, "[overloaded");
    assert_in_range(stored, 13, 15);
    raw_send(client, "[2 unheard [#8000000]]");
    assert_starts(raw_call(client, "max_pool [{x " BYTES_OF(8000000) "}]"), "[overloaded");
    assert_in_range(raw_stat(client, "memory_used") + raw_stat(client, "memory_cached"), 1,
                    16 << 20);
    assert_string_equal(raw_call(client, "get [{name n0}]"), MEBIBYTE);
    while (stored-- > 0)
        assert_string_equal(raw_call(client, "drop [{name n%d}]", stored), "nil");
    assert_starts(raw_call(client, "max_pool [{x " BYTES_OF(8000000) "}]"), "{dtype");
    raw_close(client);
    daemon_stop(&daemon);
}

TEST(a_client_that_does_not_read_harms_only_itself) {
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--max-memory", "16M"));
    raw *hog = raw_open(&daemon), *other = raw_open(&daemon);
    for (int id = 0; id < 50; id++)
        raw_send(hog, "[0 %d pad [{x " TINY " pads 400}]]", id);
    for (int i = 0; i < 20; i++)
        assert_string_equal(raw_call(other, "pad [{x " MEBIBYTE " pads 0}]"), MEBIBYTE);
    for (int i = 0; i < 50; i++)
        assert_contains(raw_receive(hog), " nil {dtype uint8 shape [801 802]");
    raw_close(hog);
    raw_close(other);
    daemon_stop(&daemon);
}

TEST(unread_lists_of_names_do_not_pile_up_beyond_the_budget) {
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--max-memory", "4M"));
    raw *owner = raw_open(&daemon), *deaf[32];
    int names = 0;
    while (*raw_call(owner, "put [{name public/%0240d tensor " TINY "}]", names) == '{')
        names++;
    assert_starts(raw_call(owner, "list []"), "{public/");
    uint64_t before = raw_stat(owner, "requests"), asked = 1;
    for (size_t i = 0; i < COUNT_OF(deaf); i++)
        raw_send(deaf[i] = raw_open(&daemon), "[0 1 list []]");
    while (raw_stat(owner, "requests") < before + COUNT_OF(deaf) + asked)
        asked++;
    raw_await_stat(owner, "in_flight", 0);
    assert_in_range(raw_stat(owner, "memory_used"), 4 << 20, 8 << 20);
    assert_starts(raw_call(owner, "list []"), "[overloaded");
    for (size_t i = 0; i < COUNT_OF(deaf); i++)
        raw_close(deaf[i]);
    raw_await_stat(owner, "connections", 1);
    assert_starts(raw_call(owner, "list []"), "{public/");
    raw_close(owner);
    daemon_stop(&daemon);
}

TEST(a_message_over_the_limit_is_told_so_in_mid_write) {
    test_daemon daemon = daemon_start_with_tcp(DAEMON_FLAGS("--max-message", "1M"));
    raw *client = raw_open_tcp(daemon.port);
    raw_send(client, "[0 1 max_pool [{x " BYTES_OF(20000000) "}]]");
    raw_expect(client, "[2 fatal [too_large");
    raw_expect(client, "closed");
    raw_close(client);
    daemon_stop(&daemon);
}

TEST(stalled_connections_are_closed_and_idle_ones_are_not) {
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--stall-timeout", "0.1"));
    raw *idle = raw_open(&daemon), *half = raw_open(&daemon), *deaf = raw_open(&daemon);
    raw_send(deaf, "[0 1 " VAST_STREAM "]");
    raw_write(half, "\x94\0\1", 3);
    raw_expect(half, "closed");
    raw_await_stat(idle, "connections", 1);
    raw_close(idle);
    raw_close(half);
    raw_close(deaf);
    daemon_stop(&daemon);
}

/* Opens connections until one is refused, and finds that the rest still work. */
static size_t fill_with_connections(test_daemon *daemon) {
    enum { MOST = 64 };
    raw *clients[MOST] = {raw_open(daemon)};
    raw_await_stat(clients[0], "connections", 1);
    size_t count = 1;
    do {
        assert_true(count < MOST);
        clients[count++] = raw_open(daemon);
        raw_call(clients[0], "ping []"); /* by its answer, the daemon has seen the new one */
    } while (raw_stat(clients[0], "connections") == count);
    raw_expect(clients[--count], "[2 fatal [overloaded");
    raw_close(clients[count]);
    for (size_t i = 0; i < count; i++) {
        assert_string_equal(raw_call(clients[i], "pad [" PAD_TINY "]"), PADDED_TINY);
        raw_close(clients[i]);
    }
    return count;
}

TEST(one_connection_too_many_is_told_so) {
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--max-connections", "5"));
    assert_int_equal(fill_with_connections(&daemon), 5);
    daemon_stop(&daemon);
}

TEST(running_out_of_descriptors_is_survived) {
    test_daemon daemon = daemon_start(NULL);
    struct rlimit usual;
    assert_int_equal(prlimit(daemon.pid, RLIMIT_NOFILE, &(struct rlimit){40, 40}, &usual), 0);
    assert_int_equal(usual.rlim_cur, usual.rlim_max);
    assert_in_range(fill_with_connections(&daemon), 10, 39);
    daemon_stop(&daemon);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(full_memory_refuses_and_recovers),
        cmocka_unit_test(a_client_that_does_not_read_harms_only_itself),
        cmocka_unit_test(unread_lists_of_names_do_not_pile_up_beyond_the_budget),
        cmocka_unit_test(a_message_over_the_limit_is_told_so_in_mid_write),
        cmocka_unit_test(stalled_connections_are_closed_and_idle_ones_are_not),
        cmocka_unit_test(one_connection_too_many_is_told_so),
        cmocka_unit_test(running_out_of_descriptors_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
