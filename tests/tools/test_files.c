/* Inputs by their kind, and output files that appear whole or not at all. */
#include "client/tools/input.h"
#include "client/tools/output.h"
#include "tests/tools/shell.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void assert_refused(const char *source, const char *cause) {
    td_tensor tensor;
    td_error error;
    assert_false(input_load(source, 0, &tensor, &error));
    assert_contains(error.message, source);
    assert_contains(error.message, cause);
}

TEST(another_format_is_named) {
    static const char *const cases[][2] = {
        {"PK\3\4....", ".npz"},
        {"....ftypheic", "HEIC"},
        {"RIFF....WEBP", "WebP"},
        {"1,2\n3,4\n", "not a .npy, PNG or JPEG"},
        {"", "empty"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_text("x.png", cases[i][0]);
        assert_refused("x.png", cases[i][1]);
    }
    assert_refused("missing.npy", "No such file");
    assert_refused("/tmp", "directory");
}

static double element(const td_tensor *tensor, int64_t i) {
    return tensor->dtype == TD_FLOAT32   ? ((float *)tensor->data)[i]
           : tensor->dtype == TD_FLOAT64 ? ((double *)tensor->data)[i]
           : tensor->dtype == TD_UINT8   ? ((uint8_t *)tensor->data)[i]
                                         : (double)((int64_t *)tensor->data)[i];
}

TEST(a_shape_makes_a_random_tensor) {
    static const struct {
        const char *source;
        td_dtype dtype;
        double least, most;
    } cases[] = {{"50x2x100", TD_FLOAT32, -1, 1},
                 {"50x2x100:float64", TD_FLOAT64, -1, 1},
                 {"50x2x100:uint8", TD_UINT8, 0, 255},
                 {"50x2x100:int64", TD_INT64, 0, 1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        td_tensor made;
        td_error error;
        assert_true(input_load(cases[i].source, 1, &made, &error));
        assert_int_equal(made.dtype, cases[i].dtype);
        assert_string_equal(td_shape_phrase(&made).string, "[50, 2, 100]");
        double least = INFINITY, most = -INFINITY;
        for (int64_t at = 0; at < td_tensor_count(&made); at++) {
            least = fmin(least, element(&made, at));
            most = fmax(most, element(&made, at));
        }
        assert_true(least >= cases[i].least && least < cases[i].least + 0.01);
        assert_true(most <= cases[i].most && most > cases[i].most - 0.01);
        free(made.data);
    }
    assert_refused("8x", "an x between");
    assert_refused("1x1x1x1x1x1x1x1x1", "1 to 8");
    assert_refused("8:half", "float64");
    assert_refused("99999999999999999999x2", "over the limit");
}

TEST(a_file_wins_over_a_shape) {
    td_tensor stored = {TD_UINT8, 1, {1}, "a"};
    write_npy("2x2", &stored);
    assert_file_holds("2x2", &stored);
}

static struct output open_with_text(const char *path) {
    struct output output;
    td_error error;
    assert_true(output_open(&output, path, &error) && output_write(&output, "new", 3, &error));
    return output;
}

static void assert_untouched(void) {
    assert_string_equal(shell(0, "ls -A; cat y")->out, "y\nold");
}

TEST(a_file_changes_only_on_commit) {
    td_error error;
    write_text("y", "old");
    struct output output = open_with_text("y");
    output_discard(&output);
    assert_untouched();

    output = open_with_text("y");
    assert_true(output_commit(&output, &error));
    assert_string_equal(shell(0, "ls -A; cat y")->out, "y\nnew");
}

TEST(links_and_modes_are_kept) {
    td_error error;
    shell(0, "mkdir far; echo old > far/y; chmod 640 far/y; ln -s far/y link; touch usual");
    struct output output = open_with_text("link");
    assert_true(output_commit(&output, &error));
    output = open_with_text("fresh");
    assert_true(output_commit(&output, &error));
    assert_string_equal(shell(0, "test -L link && stat -c %%a far/y && cat far/y")->out,
                        "640\nnew");
    shell(0, "test $(stat -c %%a fresh) = $(stat -c %%a usual)");
}

TEST(a_failed_write_is_reported_and_spoils_nothing) {
    td_error error;
    struct output output;
    assert_false(output_open(&output, "nowhere/y", &error));
    assert_contains(error.message, "nowhere/y: No such file");
    assert_false(output_open(&output, ".", &error));
    assert_contains(error.message, "directory");

    write_text("y", "old");
    output = open_with_text("y");
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1, before.rlim_max});
    bool committed = output_commit(&output, &error);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_false(committed);
    assert_contains(error.message, "too large");
    assert_untouched();
}

TEST(a_signal_removes_the_unfinished_file) {
    write_text("y", "old");
    pid_t child = fork();
    if (child == 0) {
        open_with_text("y");
        raise(SIGTERM);
        _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    assert_int_equal(WTERMSIG(status), SIGTERM);
    assert_untouched();
}

#define in_scratch(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void) {
    const struct CMUnitTest tests[] = {
        in_scratch(another_format_is_named),
        in_scratch(a_shape_makes_a_random_tensor),
        in_scratch(a_file_wins_over_a_shape),
        in_scratch(a_file_changes_only_on_commit),
        in_scratch(links_and_modes_are_kept),
        in_scratch(a_failed_write_is_reported_and_spoils_nothing),
        in_scratch(a_signal_removes_the_unfinished_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
