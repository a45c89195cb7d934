/* Finding a real daemon, getting in, and coming back after it has died. */
#include "tests/client/support.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

static bool gets_in(const char *address, const td_settings *settings) {
    td_client *client = td_connect_with(address, settings, &error);
    if (client)
        assert_true(daemon_figure(client, "connections") >= 1);
    td_close(client);
    return client != NULL;
}

TEST(the_token_comes_from_settings_or_the_environment) {
    test_daemon served = daemon_start_with_token("sesame\n", NULL);
    const char *address = served.tcp_address, *path = served.token_file;
    unsetenv("TENSORD_TOKEN");
    unsetenv("TENSORD_TOKEN_FILE");
    assert_fails(gets_in(address, NULL), TD_UNAUTHENTICATED, "needs a token");
    assert_fails(gets_in(address, TD_SETTINGS(.token = "barley", .retries = 9)), TD_UNAUTHENTICATED,
                 "");
    assert_ok(gets_in(address, TD_SETTINGS(.token = "sesame")));
    write_text(path, "sesame\r\nmore\n");
    assert_ok(gets_in(address, TD_SETTINGS(.token_file = path)));
    setenv("TENSORD_TOKEN_FILE", path, true);
    assert_ok(gets_in(address, NULL));
    write_text(path, "\n");
    assert_fails(gets_in(address, NULL), TD_INVALID_ARGUMENT, "holds no token");
    unlink(path);
    assert_fails(gets_in(address, NULL), TD_SYSTEM, "cannot read the token");
    assert_ok(gets_in(served.address, NULL));
    setenv("TENSORD_TOKEN", " sesame ", true);
    setenv("TENSORD_ADDRESS", address, true);
    assert_ok(gets_in(NULL, NULL));
    unsetenv("TENSORD_TOKEN");
    unsetenv("TENSORD_TOKEN_FILE");
    daemon_stop(&served);
}

TEST(a_request_over_the_limit_gets_the_daemons_reason) {
    test_daemon served = daemon_start_with_tcp(DAEMON_FLAGS("--max-message", "64K"));
    td_tensor x = new_plane(3000, 3000);
    const char *addresses[] = {served.address, served.tcp_address};
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        td_client *client = connect_to(addresses[i], NULL);
        assert_fails(td_call(client, "pad", PAD(&x), NULL, &error), TD_TOO_LARGE, "");
        td_close(client);
    }
    free(x.data);
    daemon_stop(&served);
}

TEST(pipelined_requests_survive_a_killed_daemon) {
    test_daemon served = daemon_start_with_tcp(NULL);
    td_client *client = connect_to(served.tcp_address, TD_SETTINGS(.retries = 9, .backoff_ms = 1));
    td_tensor x = new_plane(200, 200);
    int replies = 0, retries = 0;
    for (int i = 0; i < 400; i++)
        assert_ok(td_send(client, "pad", PAD(&x), NULL, &error));
    for (td_reply *reply; (reply = td_receive(client, -1)); td_release(client, reply)) {
        assert_string_equal(reply->error.message, "");
        assert_padded(&x, &reply->tensor);
        retries += reply->retries;
        if (replies++ == 0)
            daemon_restart(&served, NULL);
    }
    assert_true(replies == 400 && retries > 0);
    free(x.data);
    td_close(client);
    daemon_stop(&served);
}

TEST(shared_memory_is_attached_again_after_a_reconnection) {
    test_daemon served = daemon_start(NULL);
    td_client *client = connect_to(served.address, TD_SETTINGS(.retries = 9, .backoff_ms = 1));
    td_tensor x = {TD_UINT8, 2, {9, 9}, NULL}, y = {TD_UINT8, 2, {11, 11}, NULL}, spare = x;
    assert_ok(td_alloc(client, &x, &error) && td_alloc(client, &y, &error) &&
              td_alloc(client, &spare, &error));
    fill_pattern(&x);
    daemon_restart(&served, NULL);
    assert_fails(td_call(client, "pad", PAD(&x), NULL, &error), TD_DISCONNECTED, "");
    assert_false(td_is_shared(client, &x));

    assert_ok(td_send(client, "pad", PAD(&x, td_into(&y)), NULL, &error));
    td_progress(client, POLLOUT);
    td_free(client, &spare);
    assert_reply(client, TD_OK, "");
    assert_padded(&x, &y);
    await_figure(client, "regions", 2, 2);
    assert_true(td_is_shared(client, &x) && td_is_shared(client, &y));
    fill_pattern(&y);
    assert_ok(td_call(client, "pad", PAD(&x, td_into(&y)), NULL, &error));
    assert_padded(&x, &y);
    td_close(client);
    daemon_stop(&served);
}

TEST(no_request_is_sent_again_with_the_regions_of_a_lost_connection) {
    test_daemon served = daemon_start(NULL);
    td_client *client = connect_to(served.address, TD_SETTINGS(.retries = 9, .backoff_ms = 1));
    td_tensor x = new_plane(9, 9), y = {TD_UINT8, 2, {11, 11}, NULL};
    assert_ok(td_alloc(client, &y, &error));
    td_reply *shared = td_query(client, "pad", PAD(&x, td_into(&y)), &error);
    td_reply *plain = td_query(client, "pad", PAD(&x), &error);
    daemon_restart(&served, NULL);
    td_progress(client, POLLIN);
    assert_fails(td_resend(client, shared, &error), TD_DISCONNECTED, "regions");
    assert_ok(td_resend(client, plain, &error));
    assert_reply(client, TD_OK, "");
    assert_fails(td_resend(client, shared, &error), TD_DISCONNECTED, "regions");
    assert_padded(&x, &shared->tensor);
    free(x.data);
    td_close(client);
    daemon_stop(&served);
}

#define RETRYING_SHARED(...) \
    TD_SETTINGS(.retries = 9, .backoff_ms = 1, .retry_shared = true, ##__VA_ARGS__)

TEST(on_request_one_in_shared_memory_is_repeated_after_a_restart) {
    test_daemon served = daemon_start(NULL);
    td_client *client = connect_to(served.address, RETRYING_SHARED());
    td_tensor x = {TD_UINT8, 2, {9, 9}, NULL}, y = {TD_UINT8, 2, {11, 11}, NULL}, spare = x;
    /* The new connection numbers these regions differently. */
    assert_ok(td_alloc(client, &spare, &error) && td_alloc(client, &x, &error) &&
              td_alloc(client, &y, &error));
    td_free(client, &spare);
    fill_pattern(&x);
    daemon_restart(&served, NULL);
    td_reply *reply = td_query(client, "pad", PAD(&x, td_into(&y)), &error);
    assert_ok(reply);
    assert_true(reply->retries > 0);
    assert_padded(&x, &y);

    daemon_restart(&served, NULL);
    td_progress(client, POLLIN);
    fill_pattern(&y);
    assert_ok(td_resend(client, reply, &error));
    assert_reply(client, TD_OK, "");
    assert_padded(&x, &y);

    daemon_restart(&served, NULL);
    assert_fails(td_call(client, "pad",
                         TD_ARGS(td_tensor_arg("x", &y), td_int_arg("pads", 0), td_into(&y)), NULL,
                         &error),
                 TD_DISCONNECTED, "");
    td_close(client);
    daemon_stop(&served);
}

TEST(no_result_is_repeated_that_a_living_daemon_may_still_write) {
    test_daemon served = daemon_start(NULL);
    td_client *client = connect_to(served.address, RETRYING_SHARED(.reply_timeout_ms = 500));
    td_tensor x = new_plane(9, 9), y = {TD_UINT8, 2, {11, 11}, NULL};
    assert_ok(td_alloc(client, &y, &error));
    kill(served.pid, SIGSTOP);
    assert_ok(td_send(client, "ping", NULL, NULL, &error));
    assert_fails(td_call(client, "pad", PAD(&x, td_into(&y)), NULL, &error), TD_DISCONNECTED,
                 "timed out");
    kill(served.pid, SIGCONT);
    free(x.data);
    td_close(client);
    daemon_stop(&served);
}

static char *map_memfd(td_client *client, size_t size) {
    int memfd = memfd_create("test", MFD_ALLOW_SEALING);
    assert_true(ftruncate(memfd, (off_t)size) == 0 && !fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK));
    char *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    assert_ok(td_attach(client, memfd, base, size, &error));
    close(memfd);
    return base;
}

static void assert_left_alone(const test_daemon *served, const td_tensor *y) {
    fill_pattern(y);
    kill(served->pid, SIGCONT);
    td_client *observer = connect_to(served->address, NULL);
    await_figure(observer, "regions", 0, 0);
    assert_pattern(y->data, 0, td_tensor_bytes(y));
    td_close(observer);
}

TEST(after_a_timeout_the_daemon_cannot_write_to_the_callers_buffer) {
    test_daemon served = daemon_start(NULL);
    td_tensor x = new_plane(9, 9), y = {TD_UINT8, 2, {11, 11}, NULL};
    for (int attaches = 0; attaches < 2; attaches++) {
        td_client *client = connect_to(served.address, TD_SETTINGS(.reply_timeout_ms = 500));
        if (attaches)
            y.data = map_memfd(client, td_tensor_bytes(&y));
        else
            assert_ok(td_alloc(client, &y, &error));
        kill(served.pid, SIGSTOP);
        assert_fails(td_call(client, "pad", PAD(&x, td_into(&y)), NULL, &error), TD_TIMED_OUT, "");
        assert_left_alone(&served, &y);
        td_close(client);
    }
    munmap(y.data, td_tensor_bytes(&y));
    free(x.data);
    daemon_stop(&served);
}

TEST(after_td_close_the_daemon_no_longer_writes_to_the_callers_memfd) {
    test_daemon served = daemon_start(NULL);
    td_client *client = connect_to(served.address, NULL);
    td_tensor x = new_plane(9, 9), y = {TD_UINT8, 2, {4009, 4009}, NULL};
    y.data = map_memfd(client, td_tensor_bytes(&y));
    assert_ok(td_send(client, "pad",
                      TD_ARGS(td_tensor_arg("x", &x), td_int_arg("pads", 2000), td_into(&y)), NULL,
                      &error));
    td_progress(client, POLLOUT);
    td_close(client);
    assert_left_alone(&served, &y);
    munmap(y.data, td_tensor_bytes(&y));
    free(x.data);
    daemon_stop(&served);
}

TEST(a_memfd_of_the_callers_is_shared_and_stays_the_callers) {
    enum { SIZE = 1 << 20 };
    test_daemon served = daemon_start_with_tcp(NULL);
    td_client *client = connect_to(served.address, NULL),
              *remote = connect_to(served.tcp_address, NULL);
    int memfd = memfd_create("test", MFD_ALLOW_SEALING);
    assert_int_equal(ftruncate(memfd, SIZE), 0);
    char *base = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    assert_fails(td_attach(client, memfd, base, SIZE, &error), TD_INVALID_ARGUMENT,
                 "F_SEAL_SHRINK");
    assert_int_equal(fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    assert_fails(td_attach(client, memfd, base, SIZE + 1, &error), TD_INVALID_ARGUMENT, "1048577");
    assert_ok(td_attach(client, memfd, base, SIZE, &error) &&
              td_attach(remote, memfd, base, SIZE, &error));
    assert_fails(td_attach(client, memfd, base, SIZE, &error), TD_INVALID_ARGUMENT, "already");
    struct stat status;
    assert_true(fstat(memfd, &status) == 0 && status.st_blocks * 512 >= SIZE);
    close(memfd);

    td_tensor x = {TD_UINT8, 2, {9, 9}, base + 7}, y = {TD_UINT8, 2, {11, 11}, base + 4096};
    fill_pattern(&x);
    assert_true(td_is_shared(client, &x) && !td_is_shared(remote, &x));
    assert_ok(td_call(remote, "pad", PAD(&x, td_into(&y)), NULL, &error));
    assert_padded(&x, &y);
    fill_pattern(&y);
    assert_ok(td_call(client, "pad", PAD(&x, td_into(&y)), NULL, &error));
    td_detach(client, base);
    assert_false(td_is_shared(client, &x));
    await_figure(client, "regions", 0, 0);
    td_close(client);
    td_close(remote);
    assert_padded(&x, &y);
    munmap(base, SIZE);
    daemon_stop(&served);
}

TEST(the_client_touches_shared_pages_before_the_daemon_can) {
    test_daemon served = daemon_start(NULL);
    td_client *client = connect_to(served.address, NULL);
    unsigned char resident[100];
    td_tensor x = {TD_UINT8, 2, {COUNT_OF(resident), sysconf(_SC_PAGESIZE)}, NULL};
    assert_ok(td_alloc(client, &x, &error));
    assert_int_equal(mincore(x.data, td_tensor_bytes(&x), resident), 0);
    for (size_t i = 0; i < COUNT_OF(resident); i++)
        assert_true(resident[i] & 1);
    td_close(client);
    daemon_stop(&served);
}

static int socket_option(const td_client *client, int level, int option) {
    int value = 0;
    assert_int_equal(getsockopt(td_watch_of(client).descriptor, level, option, &value,
                                &(socklen_t){sizeof value}),
                     0);
    return value;
}

TEST(tcp_is_set_to_notice_a_vanished_host) {
    test_daemon served = daemon_start_with_tcp(NULL);
    td_client *usual = connect_to(served.tcp_address, NULL),
              *hasty = connect_to(served.tcp_address, TD_SETTINGS(.host_timeout_ms = 2500));
    assert_true(socket_option(usual, SOL_SOCKET, SO_KEEPALIVE));
    assert_int_equal(socket_option(usual, IPPROTO_TCP, TCP_KEEPIDLE), 10);
    assert_int_equal(socket_option(usual, IPPROTO_TCP, TCP_USER_TIMEOUT), 30000);
    assert_int_equal(socket_option(hasty, IPPROTO_TCP, TCP_KEEPINTVL), 1);
    assert_int_equal(socket_option(hasty, IPPROTO_TCP, TCP_USER_TIMEOUT), 2500);
    td_close(usual);
    td_close(hasty);
    daemon_stop(&served);
}

TEST(td_alloc_says_why_it_cannot) {
    test_daemon served = daemon_start(NULL);
    td_client *client = connect_to(served.address, NULL);
    td_tensor x = {TD_UINT8, 1, {-1}, NULL};
    assert_fails(td_alloc(client, &x, &error), TD_INVALID_ARGUMENT, "negative");
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limit.rlim_max}), 0);
    x.shape[0] = 1;
    bool allocated = td_alloc(client, &x, &error);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_fails(allocated, TD_SYSTEM, "Too many open files");

    /* The daemon refuses a region beyond its RAM. That costs nothing while it is untouched. */
    x.shape[0] = INT64_C(1) << 40;
    size_t descriptors = count_descriptors(getpid());
    assert_ok(td_alloc(client, &x, &error));
    assert_false(td_is_shared(client, &x));
    assert_int_equal(count_descriptors(getpid()), descriptors);
    td_close(client);
    daemon_stop(&served);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_token_comes_from_settings_or_the_environment),
        cmocka_unit_test(a_request_over_the_limit_gets_the_daemons_reason),
        cmocka_unit_test(pipelined_requests_survive_a_killed_daemon),
        cmocka_unit_test(shared_memory_is_attached_again_after_a_reconnection),
        cmocka_unit_test(no_request_is_sent_again_with_the_regions_of_a_lost_connection),
        cmocka_unit_test(on_request_one_in_shared_memory_is_repeated_after_a_restart),
        cmocka_unit_test(no_result_is_repeated_that_a_living_daemon_may_still_write),
        cmocka_unit_test(after_a_timeout_the_daemon_cannot_write_to_the_callers_buffer),
        cmocka_unit_test(after_td_close_the_daemon_no_longer_writes_to_the_callers_memfd),
        cmocka_unit_test(a_memfd_of_the_callers_is_shared_and_stays_the_callers),
        cmocka_unit_test(the_client_touches_shared_pages_before_the_daemon_can),
        cmocka_unit_test(tcp_is_set_to_notice_a_vanished_host),
        cmocka_unit_test(td_alloc_says_why_it_cannot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
