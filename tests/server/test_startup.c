/* The command line, the limits of a container, and the sockets to listen on. */
#include "server/base/machine.h"
#include "server/server.h"
#include "server/sockets/endpoint.h"
#include "tests/daemon.h"

#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static struct settings settings;
static td_error error;

static td_code parse(const char *line) {
    char *copy = strdup(line), *rest = copy, *words[32] = {"tensord"};
    int count = 1;
    while (rest)
        words[count++] = strsep(&rest, " ");
    bool parsed = settings_parse(&settings, count, words, &error);
    free(copy);
    return parsed ? TD_OK : error.code;
}

TEST(flags_take_sizes_and_fractions) {
    assert_int_equal(
        parse("--max-memory 1.5G --max-message=64k --stall-timeout 0.25 --log-level debug"), TD_OK);
    assert_int_equal(settings.max_memory, 3 << 29);
    assert_int_equal(settings.max_message, 65536);
    assert_int_equal(settings.stall_timeout_ns, 250000000);
    assert_int_equal(settings.log_level, LOG_DEBUG);
    assert_int_equal(parse("--help"), TD_OK);
    assert_int_equal(settings.action, SHOW_HELP);
}

TEST(a_wrong_command_line_is_told_from_other_failures) {
    const char *wrong[] = {"--nonsense",        "stray",
                           "--threads",         "--threads 0",
                           "--threads -1",      "--max-memory 1T",
                           "--max-memory 0",    "--max-message nan",
                           "--stall-timeout 0", "--drain-timeout 1e3",
                           "--socket-mode 888", "--metrics unix:m",
                           "--listen 80",       "--isa mmx",
                           "--log-level loud"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(parse(wrong[i]), TD_INVALID_ARGUMENT);
    assert_int_equal(parse("--token-file /dev/null"), TD_SYSTEM);
    assert_int_equal(parse("--token-file /dev/zero"), TD_SYSTEM);
    assert_int_equal(parse("--token-file no/such/file"), TD_SYSTEM);
}

static void put_file(const char *path, const char *content) {
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        char *folder = strndup(path, (size_t)(slash - path));
        mkdir(folder, 0700);
        free(folder);
    }
    write_text(path, content);
}

TEST(the_tightest_cgroup_limit_holds_in_either_version) {
    put_file("v2/proc/self/cgroup", "0::/pod/box\n");
    put_file("v2/sys/fs/cgroup/pod/box/memory.max", "max\n");
    put_file("v2/sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
    assert_int_equal(machine_cpus("v2"), machine_cpus("none"));
    assert_int_equal(machine_memory_bytes("v2"), machine_ram_bytes());
    put_file("v2/sys/fs/cgroup/pod/memory.max", "1000000\n");
    put_file("v2/sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
    assert_int_equal(machine_cpus("v2"), 1);
    assert_int_equal(machine_memory_bytes("v2"), 1000000);
    put_file("v2/sys/fs/cgroup/pod/box/memory.high", "900000\n");
    assert_int_equal(machine_memory_bytes("v2"), 900000);

    put_file("v1/proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/not/mounted\n1:memory:/box\n");
    put_file("v1/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    put_file("v1/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    put_file("v1/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put_file("v1/sys/fs/cgroup/memory/box/memory.limit_in_bytes", "2000000\n");
    assert_int_equal(machine_cpus("v1"), 1);
    assert_int_equal(machine_memory_bytes("v1"), 2000000);
}

static bool open_at(struct endpoints *set, const char *text) {
    td_address address;
    assert_true(td_address_parse(text, &address, &error));
    return endpoints_open(set, &address, &error);
}

TEST(only_a_dead_socket_is_replaced_and_only_its_own_is_removed) {
    static struct endpoints first = {.socket_mode = 0600}, second = {.socket_mode = 0600};
    assert_int_equal(mknod("socket", S_IFSOCK | 0600, 0), 0);
    assert_true(open_at(&first, "unix:socket"));
    assert_false(open_at(&second, "unix:socket"));
    assert_contains(error.message, "running");
    assert_int_equal(unlink("socket"), 0);
    put_file("socket", "a user's file");
    assert_false(open_at(&second, "unix:socket"));
    assert_false(open_at(&second, "unix:no/folder"));
    endpoints_close(&first);
    endpoints_close(&second);
    assert_int_equal(access("socket", F_OK), 0);
}

/* The child waits for `go` to be closed, reports, and keeps its socket until `done` is. */
static void compete_for_socket(const int go[2], const int done[2], int reports) {
    if (fork() != 0)
        return;
    static struct endpoints set = {.socket_mode = 0600};
    char outcome;
    close(go[1]);
    close(done[1]);
    bool released = read(go[0], &outcome, 1) == 0;
    outcome = (char)open_at(&set, "unix:contested");
    _exit(released && write(reports, &outcome, 1) == 1 && read(done[0], &outcome, 1) == 0 ? 0 : 1);
}

/* From the second round on, they find the last winner's dead socket. */
TEST(of_daemons_that_start_together_one_gets_the_socket) {
    enum { ROUNDS = 100, RIVALS = 4 };
    for (int round = 0; round < ROUNDS; round++) {
        int go[2], done[2], reports[2], winners = 0;
        assert_int_equal(pipe(go) | pipe(done) | pipe(reports), 0);
        for (int i = 0; i < RIVALS; i++)
            compete_for_socket(go, done, reports[1]);
        close(go[1]);
        for (int i = 0; i < RIVALS; i++) {
            char outcome = 0;
            assert_int_equal(read(reports[0], &outcome, 1), 1);
            winners += outcome;
        }
        const int ends[] = {go[0], done[0], done[1], reports[0], reports[1]};
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            close(ends[i]);
        while (wait(NULL) > 0)
            continue;
        assert_int_equal(winners, 1);
    }
}

TEST(a_port_in_use_is_refused) {
    static struct endpoints set;
    char text[32];
    snprintf(text, sizeof text, "tcp:127.0.0.1:%d", free_port());
    assert_true(open_at(&set, text));
    assert_false(open_at(&set, text));
    endpoints_close(&set);
}

TEST(without_a_token_only_loopback_is_served) {
    static struct endpoints set = {.loopback_only = true};
    const char *open_to_all[] = {"tcp:0.0.0.0:7470", "tcp:[::]:7470"};
    for (size_t i = 0; i < COUNT_OF(open_to_all); i++) {
        assert_false(open_at(&set, open_to_all[i]));
        assert_contains(error.message, "--token-file");
    }
}

static char folder[] = "/tmp/tensord-test-XXXXXX";

static int enter_folder(void **state __attribute__((unused))) {
    return chdir(mkdtemp(folder));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int remove_folder(void **state __attribute__((unused))) {
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_take_sizes_and_fractions),
        cmocka_unit_test(a_wrong_command_line_is_told_from_other_failures),
        cmocka_unit_test(the_tightest_cgroup_limit_holds_in_either_version),
        cmocka_unit_test(only_a_dead_socket_is_replaced_and_only_its_own_is_removed),
        cmocka_unit_test(of_daemons_that_start_together_one_gets_the_socket),
        cmocka_unit_test(a_port_in_use_is_refused),
        cmocka_unit_test(without_a_token_only_loopback_is_served),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
