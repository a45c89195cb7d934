#include "proto/address.h"
#include "tests/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static td_address address;
static td_error error;

TEST(both_kinds_are_parsed) {
    assert_true(td_address_parse("unix:/a:b\n", &address, &error) && !address.is_tcp);
    assert_string_equal(address.local.sun_path, "/a:b\n");
    assert_string_equal(address.text, "unix:/a:b\\x0a");
    assert_true(td_address_parse("tcp:[::1]:65535", &address, &error) && address.is_tcp);
    assert_string_equal(address.host, "::1");
    assert_string_equal(address.port, "65535");
    struct addrinfo *found;
    assert_true(td_address_parse("tcp:127.0.0.1:1", &address, &error));
    assert_true(td_address_resolve(&address, &found, &error));
    assert_int_equal(found->ai_family, AF_INET);
    freeaddrinfo(found);
}

TEST(wrong_ones_are_refused) {
    const char *wrong[] = {"",          "/path",        "unix:",       "tcp:host",
                           "tcp::80",   "tcp:::1:80",   "tcp:[]:80",   "tcp:[::1]",
                           "tcp:h:",    "tcp:h:0",      "tcp:h:65536", "tcp:h:+80",
                           "tcp:h:80x", "tcp:h:0000080"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        assert_false(td_address_parse(wrong[i], &address, &error));
        assert_int_equal(error.code, TD_INVALID_ARGUMENT);
    }
}

TEST(a_path_is_never_cut) {
    char text[128];
    snprintf(text, sizeof text, "unix:%0107d", 0);
    assert_true(td_address_parse(text, &address, &error));
    snprintf(text, sizeof text, "unix:%0108d", 0);
    assert_false(td_address_parse(text, &address, &error));
    assert_contains(error.message, "107");
}

TEST(the_environment_comes_first) {
    setenv("TENSORD_ADDRESS", "unix:chosen", true);
    assert_true(td_address_for_client(&address, &error));
    assert_string_equal(address.text, "unix:chosen");
    setenv("TENSORD_ADDRESS", "chosen", true);
    assert_false(td_address_for_daemon(&address, &error));
    assert_contains(error.message, "TENSORD_ADDRESS");
}

TEST(the_default_socket_is_only_ever_in_a_private_folder) {
    char runtime[] = "/tmp/tensord-test-XXXXXX", folder[64];
    setenv("XDG_RUNTIME_DIR", mkdtemp(runtime), true);
    unsetenv("TENSORD_ADDRESS");
    snprintf(folder, sizeof folder, "%s/tensord", runtime);
    td_address served;
    assert_false(td_address_for_client(&address, &error) && strstr(address.text, runtime));
    assert_true(td_address_for_daemon(&served, &error));
    assert_contains(served.text, folder);
    assert_int_equal(mknod(served.local.sun_path, S_IFSOCK, 0), 0);
    assert_true(td_address_for_client(&address, &error));
    assert_string_equal(address.text, served.text);

    chmod(folder, 0777);
    assert_false(td_address_for_client(&address, &error) && strstr(address.text, runtime));
    assert_false(td_address_for_daemon(&address, &error));
    assert_int_equal(unlink(served.local.sun_path) | rmdir(folder) | rmdir(runtime), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_kinds_are_parsed),
        cmocka_unit_test(wrong_ones_are_refused),
        cmocka_unit_test(a_path_is_never_cut),
        cmocka_unit_test(the_environment_comes_first),
        cmocka_unit_test(the_default_socket_is_only_ever_in_a_private_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
