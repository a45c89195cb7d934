/* tensord-bench against a real daemon. */
#include "tests/tools/shell.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* The number after the first such key in JSON or in tensorctl's output. */
static double number_at(const char *text, const char *key) {
    const char *found = strstr(text, key);
    if (!found)
        fail_msg("no %s in: %s", key, text);
    return found ? strtod(found + strlen(key) + strspn(found + strlen(key), "\": "), NULL) : 0;
}

static int64_t count_at(const char *text, const char *key) {
    return (int64_t)number_at(text, key);
}

static int64_t daemon_figure(const char *name) {
    return count_at(shell(0, "tensorctl stats | grep ^%s:", name)->out, name);
}

TEST(it_counts_what_the_daemon_counts_on_every_transport) {
    static const char *const transports[] = {"inline", "stream", "shared"};
    for (size_t i = 0; i < COUNT_OF(transports); i++) {
        int64_t before = daemon_figure("requests");
        const char *json = shell(0,
                                 "tensord-bench --connections 3 --depth 4 --requests 500 --json"
                                 " --transport %s pad x=8x8 pads=1 then max_pool kernel=2",
                                 transports[i])
                               ->out;
        assert_int_equal(count_at(json, "requests"), 500);
        assert_int_equal(count_at(json, "errors"), 0);
        double seconds = number_at(json, "seconds");
        assert_int_equal(lround(number_at(json, "throughput") * seconds), 500);
        assert_int_equal(lround(number_at(json, "gb_per_second") * seconds * 1e9 / 500),
                         4 * (64 + 25));
        assert_true(0 < number_at(json, "p50") &&
                    number_at(json, "p50") <= number_at(json, "p99") &&
                    number_at(json, "p99") <= number_at(json, "\"max"));
        assert_in_range(daemon_figure("requests") - before, 500, 500 + 50 + 40);
    }
}

TEST(in_shared_memory_no_result_crosses_the_socket) {
    write_text("mix", "1 relu x=2001\n1 relu x=1000:float64\n1 cast x=9001 dtype=uint8\n");
    int64_t before = daemon_figure("sent_bytes");
    shell(0, "tensord-bench --transport shared --depth 100 --requests 1000 --mix mix");
    assert_in_range(daemon_figure("sent_bytes") - before, 1000, 1000 * 200);
}

TEST(a_result_that_changes_is_an_error) {
    static const char counting[] = "add a=@public/n b=4 store=public/n then relu";
    shell(0, "tensorctl put name=public/n tensor=4");
    const printed *shown = shell(1, "tensord-bench --requests 20 --json %s", counting);
    assert_int_equal(count_at(shown->out, "errors"), 20);
    assert_contains(shown->err, "failed with wrong_result");
    const char *json =
        shell(1, "tensord-bench --requests 20 --warmup 0 --check-every 5 --json %s", counting)->out;
    assert_int_equal(count_at(json, "errors"), 4);
    shell(0, "tensord-bench --requests 20 --check-every 0 %s", counting);
}

TEST(a_call_that_the_daemon_refuses_ends_the_run_at_once) {
    const printed *shown = shell(1, "tensord-bench --duration 999 --json pad x=4x4 pads=1 mode=a");
    assert_contains(shown->err, "mode");
    assert_int_equal(count_at(shown->out, "errors"), 1);
    assert_contains(shown->out, "\\\"a\\\"");
    assert_contains(shell(1, "tensord-bench relu x=missing.npy")->err, "missing.npy");
}

TEST(a_sweep_that_is_refused_keeps_its_json_and_writes_no_plot) {
    write_text("odd\t\xff", "1 pad x=4x4 pads=1 mode=a");
    const char *json =
        shell(1, "tensord-bench --depth 1,2 --json --plot none.svg --mix 'odd\t\xff'")->out;
    assert_contains(json, "{\"runs\": [{");
    assert_contains(json, "\"message\": \"odd\\\\x09\\\\xff:1: ");
    shell(1, "test -e none.svg");
}

TEST(a_mix_is_sent_by_weight) {
    write_text("mix", "3 relu x=4\n0 relu x=5\n1 ping\n");
    const char *json = shell(0, "tensord-bench --mix mix --requests 4000 --depth 32 --json")->out;
    assert_in_range(count_at(strstr(json, "relu x=4"), "requests"), 2850, 3150);
    assert_int_equal(count_at(strstr(json, "relu x=5"), "requests"), 0);
    assert_in_range(count_at(strstr(json, "ping"), "requests"), 850, 1150);
    assert_contains(shell(0, "tensord-bench --mix mix --requests 9 --transport shared")->out,
                    "call 3, weight 1: ping");
    write_text("mix", "3 relu x=4\n1 relu y=4\n");
    assert_contains(shell(1, "tensord-bench --mix mix")->err, "mix:2: relu: no argument");
}

/* All are due at once and one slot serves them, so the median has waited for half of the run. */
TEST(an_open_loop_counts_the_wait_for_a_place) {
    const char *json =
        shell(0, "tensord-bench --rate 1e9 --depth 1 --requests 200 --json relu x=4")->out;
    assert_true(number_at(json, "mean") * 200 > 2 * number_at(json, "seconds") * 1e6);
    assert_contains(shell(0, "tensord-bench --rate 1e9 --duration 0.05 relu x=4")->err,
                    "never sent");
}

TEST(an_open_loop_does_not_run_ahead_of_its_rate) {
    const char *json =
        shell(0, "tensord-bench --rate 2000 --connections 3 --requests 200 --json relu x=4")->out;
    assert_int_equal(count_at(json, "requests"), 200);
    assert_true(number_at(json, "throughput") < 2600);
}

TEST(a_sweep_runs_every_combination_and_is_plotted) {
    write_npy("<b>&.npy", &(td_tensor){TD_FLOAT32, 0, {0}, &(float){1}});
    const char *json = shell(0, "tensord-bench --connections 1,2 --depth 1,3 --rate 1e5,1e6"
                                " --requests 10 --json --plot plot.svg relu 'x=<b>&.npy'")
                           ->out;
    assert_contains(json, "\"connections\": 2, \"depth\": 1, \"rate\": 1000000");
    assert_contains(json, "], \"requests\": 80, \"errors\": 0");
    /* Three panels of eight runs, and four series in the legend. */
    assert_string_equal(shell(0, "grep -c marker plot.svg")->out, "28\n");
    assert_string_equal(shell(0, "grep -o '<polyline.*points' plot.svg | sort -u | wc -l")->out,
                        "4\n");
    const char *svg = shell(0, "cat plot.svg")->out;
    assert_contains(svg, ">relu x=&#60;b&#62;&#38;.npy<");
    assert_contains(svg, ">rate<");
    assert_contains(svg, ">connections 2, depth 3<");
    assert_null(strstr(svg, "nan"));
}

TEST(a_plot_marks_a_rate_that_was_not_kept_up) {
    shell(0, "tensord-bench --rate 20,100000000 --duration 0.3 --plot plot.svg ping");
    assert_in_range(count_at(shell(0, "echo n $(grep -c \"'overloaded'\" plot.svg)")->out, "n"), 3,
                    6);
    assert_contains(shell(0, "cat plot.svg")->out, "not kept up");
    shell(0, "tensord-bench --connections 1,2 --requests 10 --plot plot.svg ping");
    assert_null(strstr(shell(0, "cat plot.svg")->out, "overloaded"));
}

TEST(a_plot_runs_left_to_right_whatever_the_order_of_the_sweep) {
    shell(0, "tensord-bench --connections 4,1,2 --requests 10 --plot plot.svg ping");
    assert_string_equal(shell(0, "grep -m1 -o 'points=.*' plot.svg | sed 's/,[0-9.]*//g'")->out,
                        "points='100.0 425.0 750.0 '/>\n");
    assert_contains(shell(0, "cat plot.svg")->out, ">connections<");
    assert_null(strstr(shell(0, "tensord-bench --requests 1 --plot svg:- ping")->out, "nan"));
}

TEST(progress_shows_on_a_terminal) {
    const printed *shown = shell_on_terminal(0, "tensord-bench --duration 0.4 --rate 500 ping");
    assert_contains(shown->err, " requests/s, p99 ");
    assert_contains(shown->out, "p99.9");
}

/* Starts an endless run, and goes on once that has sent requests. */
#define WHILE_LOADED(flags, command)                                                             \
    "export TENSORD_ADDRESS=%s; tensord-bench --json --warmup 0 " flags " relu x=4 &"            \
    " until tensorctl stats | grep -q '^requests: ....'; do kill -0 $! && sleep 0.01 || break; " \
    "done; " command "; wait $!"

TEST(a_signal_ends_a_run_with_its_report) {
    test_daemon own = daemon_start(NULL);
    const printed *shown = shell(1, WHILE_LOADED("--duration 200", "kill $!"), own.address);
    assert_contains(shown->err, "interrupted");
    assert_true(count_at(shown->out, "requests") > 0);
    assert_int_equal(count_at(shown->out, "errors"), 0);
    daemon_stop(&own);
}

/* It is stopped meanwhile, so that it cannot finish between the two. */
TEST(a_second_signal_ends_the_program_and_leaves_no_file) {
    test_daemon own = daemon_start(NULL);
    shell(0, "mkdir plots");
    shell(128 + SIGTERM,
          WHILE_LOADED("--duration 200 --plot plots/p.svg",
                       "for signal in STOP INT TERM CONT; do kill -$signal $!; done"),
          own.address);
    assert_string_equal(shell(0, "ls -A plots")->out, "");
    daemon_stop(&own);
}

TEST(a_run_holds_only_the_connections_that_were_asked_for) {
    test_daemon own = daemon_start(NULL);
    shell(1, WHILE_LOADED("--duration 200 --connections 3", "tensorctl stats > stats; kill $!"),
          own.address);
    assert_int_equal(count_at(shell(0, "cat stats")->out, "connections"), 3 + 1 /* tensorctl's */);
    daemon_stop(&own);
}

TEST(a_run_ends_when_its_daemon_does) {
    test_daemon own = daemon_start(NULL);
    const printed *shown =
        shell(1, WHILE_LOADED("--duration 200 --connections 2 --retries 1", "kill %d"), own.address,
              own.pid);
    assert_contains(shown->err, "failed with disconnected");
    assert_true(count_at(shown->out, "retries") > 0);
    daemon_wait(&own);
}

TEST(shared_memory_is_refused_on_tcp) {
    test_daemon remote = daemon_start_with_tcp(NULL);
    assert_contains(
        shell(1, "tensord-bench --connect %s --transport shared relu x=4", remote.tcp_address)->err,
        "needs a Unix socket");
    daemon_stop(&remote);
}

TEST(a_wrong_command_line_exits_with_2) {
    static const char *const cases[][2] = {
        {"", "either a call or --mix"},
        {"--mix mix ping", "either a call or --mix"},
        {"--requests 1 --duration 1 ping", "exclude each other"},
        {"--requests 0 ping", "above 0"},
        {"--connections 0 ping", "--connections: expected a whole number"},
        {"--depth 1.5 ping", "--depth"},
        {"--rate 1,050 ping", "got \"1,050\""},
        {"--rate 5k ping", "got \"5k\""},
        {"--transport pigeon ping", "shared or json"},
        {"--plot= ping", "empty"},
        {"blur", "no operator"},
        {"--plot p.png ping", "only .svg"},
        {"--plot png:- ping", "only .svg"},
        {"load name=m model=m.onnx", "tensorctl load"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(shell(2, "tensord-bench %s", cases[i][0])->err, cases[i][1]);
    assert_contains(shell(0, "tensord-bench --help")->out, "--rate PER_SECOND");
    assert_contains(shell(0, "tensord-bench --version")->out, TENSORD_VERSION);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_counts_what_the_daemon_counts_on_every_transport),
        cmocka_unit_test(in_shared_memory_no_result_crosses_the_socket),
        cmocka_unit_test(a_result_that_changes_is_an_error),
        cmocka_unit_test(a_call_that_the_daemon_refuses_ends_the_run_at_once),
        cmocka_unit_test(a_sweep_that_is_refused_keeps_its_json_and_writes_no_plot),
        cmocka_unit_test(a_mix_is_sent_by_weight),
        cmocka_unit_test(an_open_loop_counts_the_wait_for_a_place),
        cmocka_unit_test(an_open_loop_does_not_run_ahead_of_its_rate),
        cmocka_unit_test(a_sweep_runs_every_combination_and_is_plotted),
        cmocka_unit_test(a_plot_marks_a_rate_that_was_not_kept_up),
        cmocka_unit_test(a_plot_runs_left_to_right_whatever_the_order_of_the_sweep),
        cmocka_unit_test(progress_shows_on_a_terminal),
        cmocka_unit_test(a_signal_ends_a_run_with_its_report),
        cmocka_unit_test(a_second_signal_ends_the_program_and_leaves_no_file),
        cmocka_unit_test(a_run_holds_only_the_connections_that_were_asked_for),
        cmocka_unit_test(a_run_ends_when_its_daemon_does),
        cmocka_unit_test(shared_memory_is_refused_on_tcp),
        cmocka_unit_test(a_wrong_command_line_exits_with_2),
    };
    return cmocka_run_group_tests(tests, enter_scratch_with_daemon, leave_scratch_with_daemon);
}
