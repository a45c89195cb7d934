/* Finding a real daemon, getting in, and coming back after it has died. */
#include "tests/client/support.h"

#include <poll.h>
#include <sys/resource.h>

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
    setenv("TENSORD_TOKEN", "sesame", true);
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
        cmocka_unit_test(td_alloc_says_why_it_cannot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
