/* The event loop waits for nothing that a client, a scraper or the log's reader controls. */
#include "tests/server/raw.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MANY_NAMES = 20000, REFUSALS = 8000 };

static void pause_daemon(const test_daemon *daemon) {
    kill(daemon->pid, SIGSTOP);
    assert_int_equal(waitpid(daemon->pid, NULL, WUNTRACED), daemon->pid);
}

/* Returns the end of its log's pipe to read from. */
static int start_logging_to_pipe(test_daemon *daemon) {
    int ends[2], usual = dup(STDERR_FILENO);
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    dup2(ends[1], STDERR_FILENO);
    *daemon = daemon_start(DAEMON_FLAGS("--log-level", "debug"));
    dup2(usual, STDERR_FILENO);
    close(usual);
    close(ends[1]);
    return ends[0];
}

/* Each refusal is a line, and together they are several times what the pipe and the daemon hold. */
static void flood_the_log(const test_daemon *daemon) {
    enum { AT_ONCE = 100 };
    raw *client = raw_open(daemon);
    for (int sent = 1; sent <= REFUSALS; sent++) {
        raw_send(client, "[0 1 m%070d []]", sent);
        for (int i = 0; sent % AT_ONCE == 0 && i < AT_ONCE; i++)
            raw_expect(client, "[1 1 [unknown_method");
    }
    raw_close(client);
}

TEST(a_log_that_nobody_reads_holds_up_neither_requests_nor_the_exit) {
    test_daemon daemon;
    int log = start_logging_to_pipe(&daemon);
    flood_the_log(&daemon);
    daemon_stop(&daemon);
    close(log);
}

/* There is a count for each time that the log's thread fell behind. */
TEST(lines_that_the_log_has_lost_are_counted) {
    test_daemon daemon;
    FILE *log = fdopen(start_logging_to_pipe(&daemon), "r");
    flood_the_log(&daemon);
    char line[256];
    long written = 0, lost = 0;
    while (written + lost < REFUSALS) {
        assert_non_null(fgets(line, sizeof line, log));
        written += strstr(line, "unknown_method") != NULL;
        if (strstr(line, "lines were left out"))
            lost += strtol(strstr(line, "warning:") + strlen("warning:"), NULL, 10);
    }
    assert_true(lost > 0);
    assert_in_range(written + lost, REFUSALS, REFUSALS + 1); /* The hang-up is a line too. */
    daemon_stop(&daemon);
    while (fgets(line, sizeof line, log))
        continue;
    assert_contains(line, "info: stopped\n");
    fclose(log);
}

/* The names are PREFIX00000 and so on, and come in no order. */
static void store_many(raw *client, const char *prefix) {
    enum { AT_ONCE = 100, COPRIME = 7919 };
    for (int i = 1; i <= MANY_NAMES; i++) {
        raw_send(client, "[0 %d put [{name %s%05d tensor " TINY "}]]", i, prefix,
                 i * COPRIME % MANY_NAMES);
        for (int j = 0; i % AT_ONCE == 0 && j < AT_ONCE; j++)
            assert_contains(raw_receive(client), " nil {");
    }
}

TEST(others_are_answered_during_a_long_list_which_is_whole_and_sorted) {
    test_daemon daemon = daemon_start(NULL);
    raw *client = raw_open(&daemon);
    store_many(client, "n");
    raw_call(client, "put [{name public/last tensor " TINY "}]");
    raw_send(client, "[0 1 list []] [0 2 drop [{name n19999}]] [0 3 ping []]");
    raw_expect(client, "[1 3 nil pong]");
    raw_expect(client, "[1 1 nil {n00000 {dtype uint8 shape [1 2]} n00001 ");
    msgpack_object_map names = client->last.data.via.array.ptr[3].via.map;
    assert_int_equal(names.size, MANY_NAMES + 1);
    for (int i = 0; i < MANY_NAMES; i++)
        assert_int_equal(strtol(notation_show(&names.ptr[i].key) + 1, NULL, 10), i);
    assert_string_equal(notation_show(&names.ptr[MANY_NAMES].key), "public/last");
    raw_expect(client, "[1 2 nil nil]");

    raw_send(client, "[0 4 list []] [0 5 cancel [{id 4}]]");
    raw_expect(client, "[1 5 nil true]");
    raw_expect(client, "[1 4 [cancelled");
    raw_close(client);
    daemon_stop(&daemon);
}

TEST(others_are_answered_while_a_connections_names_are_dropped) {
    test_daemon daemon = daemon_start(NULL);
    raw *owner = raw_open(&daemon), *observer = raw_open(&daemon);
    store_many(owner, "n");
    raw_await_stat(observer, "connections", 2);
    pause_daemon(&daemon);
    raw_send(owner, "nonsense");
    raw_send(observer, "[0 1 stats []]");
    kill(daemon.pid, SIGCONT);
    assert_null(strstr(raw_receive(observer), "stored_bytes 0 "));
    raw_close(owner);
    raw_await_stat(observer, "stored_bytes", 0);
    raw_close(observer);
    daemon_stop(&daemon);
}

/* Closing it takes minutes, as it lingers with bytes that `listener` never reads. */
static int make_lingering_socket(int *listener) {
    int port = free_port();
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
    *listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(*listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(*listener, 1), 0);
    int lingering = connect_to_port(port);
    static const char bytes[1 << 16];
    while (send(lingering, bytes, sizeof bytes, MSG_DONTWAIT) > 0)
        continue;
    setsockopt(lingering, SOL_SOCKET, SO_LINGER, &(struct linger){true, 300},
               sizeof(struct linger));
    return lingering;
}

static bool maps_a_memfd(const test_daemon *daemon) {
    char line[512];
    snprintf(line, sizeof line, "/proc/%d/maps", daemon->pid);
    FILE *maps = fopen(line, "re");
    bool found = false;
    while (!found && fgets(line, sizeof line, maps))
        found = strstr(line, "memfd:");
    fclose(maps);
    return found;
}

/* The socket holds up the thread that closes it, which shows that regions are unmapped there too.
 */
TEST(descriptors_and_regions_are_let_go_of_on_another_thread) {
    test_daemon daemon = daemon_start(NULL);
    raw *client = raw_open(&daemon);
    int memfd = memfd_create("region", MFD_ALLOW_SEALING | MFD_CLOEXEC), listener;
    assert_true(ftruncate(memfd, 64 << 20) == 0 && fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    raw_send_descriptor(client, "[0 1 attach []]", memfd);
    raw_expect(client, "[1 1 nil");

    int lingering = make_lingering_socket(&listener);
    raw_send_descriptor(client, "[2 stray []]", lingering);
    close(lingering);
    assert_string_equal(raw_call(client, "ping []"), "pong");
    size_t descriptors = count_descriptors(daemon.pid);
    assert_starts(raw_call(client, "attach []"), "[invalid_argument");
    while (count_descriptors(daemon.pid) == descriptors)
        usleep(1000);
    assert_string_equal(raw_call(client, "detach [{region 1}]"), "nil");
    close(listener);
    while (maps_a_memfd(&daemon))
        usleep(1000);
    close(memfd);
    raw_close(client);
    daemon_stop(&daemon);
}

TEST(slow_scrapers_do_not_shut_out_the_health_probe) {
    char address[32], answer[64] = "";
    int port = free_port(), slow[600];
    snprintf(address, sizeof address, "tcp:127.0.0.1:%d", port);
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--metrics", address));
    for (size_t i = 0; i < COUNT_OF(slow); i++)
        assert_int_equal(send(slow[i] = connect_to_port(port), "GET /", 5, MSG_NOSIGNAL), 5);
    int probe = connect_to_port(port);
    dprintf(probe, "GET /healthz HTTP/1.0\r\n\r\n");
    recv(probe, answer, sizeof answer - 1, MSG_WAITALL);
    assert_contains(answer, " 200 ");
    close(probe);
    for (size_t i = 0; i < COUNT_OF(slow); i++)
        close(slow[i]);
    daemon_stop(&daemon);
}

TEST(a_pause_of_the_daemon_is_no_stall_of_its_clients) {
    static const char ping[] = "\x94\x00\x01\xa4ping\x90";
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--stall-timeout", "0.6"));
    raw *client = raw_open(&daemon), *observer = raw_open(&daemon);
    raw_write(client, ping, 3);
    for (int i = 0; i < 2; i++)
        raw_call(observer, "ping []"); /* by then the daemon has read those bytes */
    pause_daemon(&daemon);
    raw_write(client, ping + 3, strlen(ping + 3));
    usleep(700000);
    kill(daemon.pid, SIGCONT);
    raw_expect(client, "[1 1 nil pong]");
    raw_close(client);
    raw_close(observer);
    daemon_stop(&daemon);
}

/* The daemon has stopped reading from it and has nothing to write, so it waits for no event. */
TEST(a_client_that_dies_with_a_backlog_is_noticed) {
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--max-memory", "128M"));
    raw *doomed = raw_open(&daemon), *observer = raw_open(&daemon);
    raw_send_endless(doomed, 1, "");
    raw_send(doomed, "[0 2 put [{name x tensor {dtype uint8 shape [17000000] data #17000000}}]]");
    raw_await_stat(observer, "in_flight", 2);
    raw_send(doomed, "[2 filler [#100000]]");
    raw_close(doomed);
    raw_await_stat(observer, "in_flight", 0);
    raw_close(observer);
    daemon_stop(&daemon);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_log_that_nobody_reads_holds_up_neither_requests_nor_the_exit),
        cmocka_unit_test(lines_that_the_log_has_lost_are_counted),
        cmocka_unit_test(others_are_answered_during_a_long_list_which_is_whole_and_sorted),
        cmocka_unit_test(others_are_answered_while_a_connections_names_are_dropped),
        cmocka_unit_test(descriptors_and_regions_are_let_go_of_on_another_thread),
        cmocka_unit_test(slow_scrapers_do_not_shut_out_the_health_probe),
        cmocka_unit_test(a_pause_of_the_daemon_is_no_stall_of_its_clients),
        cmocka_unit_test(a_client_that_dies_with_a_backlog_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
