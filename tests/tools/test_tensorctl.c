/* tensorctl against a real daemon. */
#include "tests/tools/shell.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static td_tensor x = {TD_FLOAT32, 2, {2, 2}, (float[]){1, -2, 3, -4}};

static int set_up(void **state) {
    int status = enter_scratch_with_daemon(state);
    write_npy("x.npy", &x);
    return status;
}

static void assert_gives(const char *call, td_tensor wanted) {
    shell(0, "tensorctl %s -o y.npy", call);
    assert_file_holds("y.npy", &wanted);
}

#define FLOATS(rows, columns, ...) \
    ((td_tensor){TD_FLOAT32, 2, {rows, columns}, (float[]){__VA_ARGS__}})

TEST(every_type_of_argument_arrives) {
    assert_gives("pad x=x.npy pads=0,-1,1,0 value=-0.5", FLOATS(1, 3, -0.5F, 1, -2));
    assert_gives("pad x=x.npy 'pads=[-1, 0, 0, 1]' mode=replicate", FLOATS(1, 3, 3, -4, -4));
    assert_gives("max_pool x=x.npy kernel=1,3 ceil_mode=True stride=1,2", FLOATS(2, 1, 1, 3));
    assert_gives("slice x=x.npy axis=-1 start=1 stop=2", FLOATS(2, 1, -2, -4));
    assert_gives("cast x=x.npy dtype=uint8", (td_tensor){TD_UINT8, 2, {2, 2}, "\1\0\3"});
    assert_gives("reshape x=x.npy 'shape=(4,)'", (td_tensor){TD_FLOAT32, 1, {4}, x.data});
    assert_gives("init_uniform shape= stdv=0", (td_tensor){TD_FLOAT32, 0, {0}, &(float){0}});
    assert_gives("relu x=0x3", (td_tensor){TD_FLOAT32, 2, {0, 3}, ""});
}

TEST(then_feeds_the_first_tensor_that_is_not_given) {
    assert_gives("relu x=x.npy then add b=x.npy scale=10", FLOATS(2, 2, 11, -20, 33, -40));
    assert_gives("relu x=x.npy then add a=x.npy scale=10", FLOATS(2, 2, 11, -2, 33, -4));
    assert_gives("relu x=x.npy as=r then mul b=@r then add b=@r", FLOATS(2, 2, 2, 0, 12, 0));
    assert_gives("relu x=x.npy as=r then mul a=@r b=@r", FLOATS(2, 2, 1, 0, 9, 0));
}

TEST(tensors_are_stored_listed_fetched_and_dropped) {
    assert_string_equal(shell(0, "tensorctl put name=public/x tensor=x.npy")->out,
                        "float32 [2, 2]\n");
    assert_string_equal(shell(0, "tensorctl list")->out, "public/x  float32 [2, 2]\n");
    assert_gives("get name=public/x", x);
    shell(0, "tensorctl relu x=@public/x store=public/r then add b=@public/x store=public/x");
    assert_gives("get name=public/r", FLOATS(2, 2, 1, 0, 3, 0));
    assert_gives("get name=public/x", FLOATS(2, 2, 2, -2, 6, -4));
    assert_string_equal(shell(0, "tensorctl drop name=public/x; tensorctl drop name=public/r")->out,
                        "");
    assert_contains(shell(1, "tensorctl get name=public/x")->err, "not_found");
    assert_contains(shell(0, "tensorctl put name=w tensor=x.npy")->err, "public/w would stay");
}

TEST(the_daemon_describes_itself) {
    assert_contains(shell(0, "tensorctl ops")->out, "\nupsample_nearest_backward ");
    const char *help = shell(0, "tensorctl relu x=x.npy then pad --help")->out;
    assert_contains(help, "Usage: tensorctl pad x=... pads=... [mode=...]");
    assert_contains(help, "reflect, circular]; default constant");
    assert_contains(shell(0, "tensorctl max_pool -h")->out, "default false");
    assert_contains(shell(0, "tensorctl put --help")->out, "public/");
    assert_contains(shell(0, "tensorctl info")->out, "limits:\n  max_");
    assert_contains(shell(0, "tensorctl stats")->out, "in_flight: ");
    assert_string_equal(shell(0, "tensorctl ping")->out, "pong\n");
    assert_string_equal(shell(0, "tensorctl --version")->out, "tensorctl " TENSORD_VERSION "\n");
    assert_contains(shell(0, "tensorctl --help")->out, "-o, --output FILE");
}

TEST(without_a_file_it_shows_a_preview) {
    const printed *shown = shell(0, "tensorctl --time -- relu x=x.npy");
    assert_string_equal(shown->out,
                        "float32 [2, 2]\n           1           0\n           3           0\n");
    assert_contains(shown->err, "float32 [2, 2] in ");
    assert_string_equal(shell(0, "tensorctl --dry-run pad x=x.npy pads=99999")->out,
                        "float32 [200000, 200000]\n");
}

TEST(pictures_and_pipes_go_in_and_out) {
    shell(0, "tensorctl max_pool x=" SAMPLES "phone.jpg kernel=8 -o - |"
             " tensorctl max_pool x=/dev/stdin kernel=1,3 -o Y.PNG");
    assert_file_holds("Y.PNG", &(td_tensor){TD_UINT8, 3, {1, 2, 1}, (uint8_t[]){100, 250}});
    assert_contains(shell(0, "tensorctl max_pool x=" SAMPLES "grey_16.png -o y.jpg")->err,
                    "16 bits");
}

TEST(a_dash_is_standard_input_and_a_prefix_names_the_format) {
    assert_gives("add a=- b=- < x.npy", FLOATS(2, 2, 2, -4, 6, -8));
    td_tensor bytes = {TD_UINT8, 3, {1, 2, 2}, "\1\0\3"};
    shell(0, "tensorctl cast x=x.npy dtype=uint8 -o png:- > y");
    assert_file_holds("y", &bytes);
    shell(0, " tensorctl pad x=y pads=0 -o npz:- | cat > z");
    assert_file_holds("z:arr_0", &bytes);
    assert_contains(shell(1, "tensorctl relu x=- < /dev/null")->err, "empty");
}

TEST(a_wrong_command_line_exits_with_2) {
    static const char *const cases[][2] = {
        {"", "expected an operator"},
        {"--nonsense", "unknown flag \"--nonsense\""},
        {"ping -z", "unknown flag \"-z\""},
        {"ping -o", "\"-o\" needs a value"},
        {"ping --timeout 1s", "--timeout: expected seconds"},
        {"ping --retries -1", "--retries: expected a whole number"},
        {"ping --connect /path", "unix:"},
        {"ping -o y.npy", "nothing to write"},
        {"ping --dry-run", "no --dry-run"},
        {"relu x=x.npy store=public/y -o y.npy", "store="},
        {"relu x=x.npy -o y.csv", "ends in .npy"},
        {"relu x=x.npy -o gif:-", "ends in .npy"},
        {"relu x=x.npy --trace t.svg", "only .json"},
        {"ping --profile", "no computation"},
        {"blur", "no operator is named \"blur\""},
        {"blur --help", "no operator is named"},
        {"relu", "relu: x= is missing"},
        {"relu x.npy", "expected KEY=VALUE"},
        {"relu x=@", "x: expected a file"},
        {"relu x=x.npy x=x.npy", "x is given twice"},
        {"relu x=x.npy as=a as=b", "given twice"},
        {"pad x=x.npy pad=1", "it takes x, pads, mode, value"},
        {"pad x=x.npy pads=1,,2", "pads: expected"},
        {"pad x=x.npy pads=1.5", "got \"1.5\""},
        {"pad x=x.npy pads=[1", "pads: expected"},
        {"pad x=x.npy pads=1 value=0,5", "value: expected a number"},
        {"pad x=x.npy pads=1 value=1e999", "value: expected a number"},
        {"reshape x=x.npy shape=1,1,1,1,1,1,1,1,4", "up to 8"},
        {"softmax x=x.npy axis=18446744073709551615", "64-bit"},
        {"max_pool x=x.npy ceil_mode=maybe", "true or false"},
        {"relu x=x.npy then", "after `then`"},
        {"relu x=x.npy then relu x=x.npy", "no tensor argument is left"},
        {"relu x=x.npy then put name=a", "store=NAME"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(shell(2, "tensorctl %s", cases[i][0])->err, cases[i][1]);
}

TEST(a_failure_exits_with_1_and_leaves_the_output_alone) {
    static const char *const cases[][2] = {
        {"relu x=missing.npy", "missing.npy"},
        {"relu x=\"$(printf 'a\\033[2J')\"", "a\\x1b[2J"},
        {"max_pool x=x.npy kernel=9", "kernel"},
        {"relu x=x.npy then max_pool kernel=9", "step 1"},
        {"relu x=x.npy", "kept/y.png: a picture is uint8"},
        {"relu x=0x3", "a picture is uint8"},
        {"ping --connect unix:nobody x=1", "nobody"},
    };
    shell(0, "mkdir kept; printf old > kept/y.png");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(shell(1, "tensorctl %s -o kept/y.png", cases[i][0])->err, cases[i][1]);
    assert_string_equal(shell(0, "ls -A kept; cat kept/y.png")->out, "y.png\nold");
    assert_contains(shell(1, "tensorctl pad x=x.npy pads=999 -o /dev/full")->err, "No space");
    assert_contains(shell(1, "tensorctl ping > /dev/full")->err, "standard output");
}

TEST(tensors_may_be_larger_than_a_message) {
    test_daemon strict = daemon_start(DAEMON_FLAGS("--max-message", "64K"));
    shell(0, "tensorctl init_uniform shape=1500,1500 -o big.npy --connect %s", strict.address);
    shell(0, "tensorctl pad x=big.npy pads=0 -o - --connect %s | cmp - big.npy", strict.address);
    daemon_stop(&strict);
}

TEST(a_slow_result_shows_progress_on_a_terminal_only) {
    static const char slow[] =
        "tensorctl pad x=x.npy pads=999 -o - | (head -c 1; sleep 0.15; wc -c)";
    assert_contains(shell_on_terminal(0, slow)->err, " MiB, ");
    assert_string_equal(shell(0, slow)->err, "");
}

TEST(the_token_comes_from_a_file_or_the_environment) {
    write_text("windows", "open sesame\r\n");
    test_daemon guarded = daemon_start_with_token("open sesame\n", NULL);
    const char *address = guarded.tcp_address;
    shell(0, "tensorctl --connect %s --token-file windows relu x=600x600", address);
    shell(0, "TENSORD_TOKEN='open sesame' tensorctl --connect %s ping", address);
    shell(0, "TENSORD_TOKEN_FILE=windows tensord-bench --connect %s --requests 9 ping", address);
    assert_contains(shell(1, "tensorctl --connect %s ping", address)->err, "unauthenticated");
    daemon_stop(&guarded);
}

TEST(a_timeout_ends_a_long_request_and_a_wait_for_a_hung_daemon) {
    assert_contains(shell(1, "tensorctl --timeout 0.05 pad x=x.npy pads=500000")->err,
                    "deadline_exceeded");
    test_daemon hung = daemon_start(NULL);
    kill(hung.pid, SIGSTOP);
    assert_contains(shell(1, "tensorctl --connect %s --timeout 0.01 ping", hung.address)->err,
                    "timed_out");
    kill(hung.pid, SIGCONT);
    daemon_stop(&hung);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_of_argument_arrives),
        cmocka_unit_test(then_feeds_the_first_tensor_that_is_not_given),
        cmocka_unit_test(tensors_are_stored_listed_fetched_and_dropped),
        cmocka_unit_test(the_daemon_describes_itself),
        cmocka_unit_test(without_a_file_it_shows_a_preview),
        cmocka_unit_test(pictures_and_pipes_go_in_and_out),
        cmocka_unit_test(a_dash_is_standard_input_and_a_prefix_names_the_format),
        cmocka_unit_test(a_wrong_command_line_exits_with_2),
        cmocka_unit_test(a_failure_exits_with_1_and_leaves_the_output_alone),
        cmocka_unit_test(tensors_may_be_larger_than_a_message),
        cmocka_unit_test(a_slow_result_shows_progress_on_a_terminal_only),
        cmocka_unit_test(the_token_comes_from_a_file_or_the_environment),
        cmocka_unit_test(a_timeout_ends_a_long_request_and_a_wait_for_a_hung_daemon),
    };
    return cmocka_run_group_tests(tests, set_up, leave_scratch_with_daemon);
}
