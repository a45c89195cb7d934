/* Starting in a process environment that was not made for the daemon. */
#include "tests/server/raw.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static test_daemon start_with_variable(const char *name, const char *value) {
    setenv(name, value, true);
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--threads", "3"));
    unsetenv(name);
    return daemon;
}

static void assert_computes_on(test_daemon *daemon, const char *threads) {
    raw *client = raw_open(daemon);
    assert_contains(raw_call(client, "info []"), threads);
    for (int i = 0; i < 3; i++) {
        assert_starts(raw_call(client,
                               "run [{steps [{op init_uniform args {shape [32 32 3 3]} as w}"
                               "{op init_uniform args {shape [4 32 96 96]} as x}"
                               "{op conv args {x x weight w} as y}"
                               "{op resize args {x y size 80 mode bicubic} as z}"
                               "{op matmul args {a z b z} store p}]}]"),
                      "{dtype float32 shape [4 32 80 80]");
    }
    raw_close(client);
    daemon_stop(daemon);
}

TEST(the_threads_reported_are_those_that_openmp_gives) {
    test_daemon daemon = start_with_variable("OMP_THREAD_LIMIT", "2");
    assert_computes_on(&daemon, "threads 2 ");
}

TEST(a_small_omp_stacksize_does_no_harm) {
    test_daemon daemon = start_with_variable("OMP_STACKSIZE", "16K");
    assert_computes_on(&daemon, "threads 3 ");
}

/* No system has room for a stack of a pebibyte, and OpenMP ends the process when it fails. */
TEST(a_start_that_fails_for_lack_of_threads_leaves_no_socket_file) {
    test_daemon daemon = daemon_prepare(0);
    setenv("OMP_STACKSIZE", "1048576G", true);
    daemon_spawn(&daemon, DAEMON_FLAGS("--threads", "2"));
    unsetenv("OMP_STACKSIZE");
    int status = 0;
    assert_int_equal(waitpid(daemon.pid, &status, 0), daemon.pid);
    assert_int_not_equal(status, 0);
    assert_int_equal(rmdir(daemon.folder), 0);
}

TEST(the_standard_descriptors_may_be_closed) {
    for (int number = STDIN_FILENO; number <= STDERR_FILENO; number++)
        fcntl(number, F_SETFD, FD_CLOEXEC);
    test_daemon daemon = daemon_start(DAEMON_FLAGS("--threads", "3", "--log-level", "debug"));
    for (int number = STDIN_FILENO; number <= STDERR_FILENO; number++)
        fcntl(number, F_SETFD, 0);
    assert_computes_on(&daemon, "threads 3 ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_threads_reported_are_those_that_openmp_gives),
        cmocka_unit_test(a_small_omp_stacksize_does_no_harm),
        cmocka_unit_test(a_start_that_fails_for_lack_of_threads_leaves_no_socket_file),
        cmocka_unit_test(the_standard_descriptors_may_be_closed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
