/* Inputs by their kind, and output files that appear whole or not at all. */
#include "client/tools/elements.h"
#include "client/tools/npz.h"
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
    assert_false(load_tensor(source, &tensor, &error));
    assert_contains(error.message, source);
    assert_contains(error.message, cause);
}

TEST(another_format_is_named) {
    static const char *const cases[][2] = {
        {"PK\3\4....", ".npz"},
        {"....ftypheic", "HEIC"},
        {"RIFF....WEBP", "WebP"},
        {"1,2\n3,4\n", "not a .npy, .npz, PNG or JPEG"},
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
    char text[32] = "";
    FILE *stream = fmemopen(text, sizeof text, "w");
    element_print(tensor->dtype, (char *)tensor->data + (size_t)i * td_dtype_size(tensor->dtype),
                  stream);
    fclose(stream);
    return strtod(text, NULL);
}

TEST(a_shape_makes_a_random_tensor) {
    static const struct {
        const char *source;
        td_dtype dtype;
        double least, most;
    } cases[] = {{"50x2x100", TD_FLOAT32, -1, 1},       {"50x2x100:float64", TD_FLOAT64, -1, 1},
                 {"50x2x100:uint8", TD_UINT8, 0, 255},  {"50x2x100:float16", TD_FLOAT16, -1, 1},
                 {"50x2x100:int8", TD_INT8, -128, 127}, {"50x2x100:int32", TD_INT32, 0, 1},
                 {"50x2x100:int64", TD_INT64, 0, 1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        td_tensor made;
        td_error error;
        assert_true(load_tensor(cases[i].source, &made, &error));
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
    assert_refused("8:strides=1", "SHAPE:DTYPE");
    assert_refused("99999999999999999999x2", "over the limit");
}

TEST(a_file_wins_over_a_shape) {
    td_tensor stored = {TD_UINT8, 1, {1}, "a"};
    write_npy("2x2", &stored);
    assert_file_holds("2x2", &stored);
}

TEST(a_shape_after_a_file_is_a_view_of_it) {
    write_text("12:30.raw", "bgrBGR..123456..");
    assert_file_holds("12:30.raw:3x2x2:strides=-1,8,3:offset=2",
                      &(td_tensor){TD_UINT8, 3, {3, 2, 2}, "rR36gG25bB14"});
    assert_file_holds("12:30.raw:2:uint16:offset=8:strides=2",
                      &(td_tensor){TD_UINT16, 1, {2}, "1256"});
    assert_file_holds("12:30.raw:1x3:offset=13", &(td_tensor){TD_UINT8, 2, {1, 3}, "6.."});
    write_npy("x.npy", &(td_tensor){TD_INT16, 1, {3}, (int16_t[]){1, 2, 3}});
    assert_file_holds("x.npy:2x2:strides=0,-2:offset=4",
                      &(td_tensor){TD_INT16, 2, {2, 2}, (int16_t[]){3, 1, 3, 1}});

    assert_refused("12:30.raw", "FILE:SHAPE");
    assert_refused("12:30.raw:17", "there are 16 in all");
    assert_refused("12:30.raw:1x3:offset=14", "there are 16 in all");
    assert_refused("12:30.raw:2:strides=-1", "from -1");
    assert_refused("12:30.raw:2:offset=-1", "there are 16 in all");
    assert_refused("12:30.raw:3:strides=9223372036854775807", "reaches past");
    assert_refused("12:30.raw:2x2:strides=1", "2 integers");
    assert_refused("12:30.raw:2:strides=1,1", "1 integers");
    assert_refused("x.npy:float32", "expected a shape");
    assert_refused("missing:2", "No such file");
}

TEST(numpy_archives_give_the_array_that_is_named) {
    assert_file_holds(SAMPLES "arrays.npz", &(td_tensor){TD_FLOAT16, 1, {2}, "\0\x3c\0\xc0"});
    assert_file_holds(SAMPLES "arrays.npz:größe:0", &(td_tensor){TD_BOOL8, 2, {2, 2}, "\1\1\0\1"});
    assert_refused(SAMPLES "arrays.npz:y", "one of \"x\", \"größe:0\"");
    shell(0, "head -c -9 " SAMPLES "arrays.npz > cut.npz");
    assert_refused("cut.npz", "cut off");
}

static void write_npz(const td_result *arrays, size_t count) {
    struct output output;
    td_error error;
    assert_true(output_open(&output, "y.npz", &error) &&
                npz_write(&output, arrays, count, &error) && output_commit(&output, &error));
}

TEST(an_archive_of_every_dtype_reads_back) {
    td_result arrays[TD_DTYPE_END] = {{"empty", {TD_FLOAT32, 2, {0, 3}, ""}}};
    for (td_dtype dtype = TD_FLOAT32; (int)dtype < TD_DTYPE_END; dtype++)
        arrays[dtype] = (td_result){td_dtype_name(dtype), {dtype, 1, {2}, "0123456789abcdef"}};
    write_npz(arrays, COUNT_OF(arrays));
    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        char source[32];
        snprintf(source, sizeof source, "y.npz:%s", arrays[i].name);
        assert_file_holds(source, &arrays[i].tensor);
    }
    assert_refused("y.npz", "FILE:NAME");

    write_npz(&(td_result){"", arrays[TD_INT64].tensor}, 1);
    assert_file_holds("y.npz", &arrays[TD_INT64].tensor);
    assert_file_holds("y.npz:arr_0", &arrays[TD_INT64].tensor);
    shell(0, "LC_ALL=C sed -i s/abcdef/ABCDEF/ y.npz");
    assert_refused("y.npz", "CRC");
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
        in_scratch(a_shape_after_a_file_is_a_view_of_it),
        in_scratch(numpy_archives_give_the_array_that_is_named),
        in_scratch(an_archive_of_every_dtype_reads_back),
        in_scratch(a_file_changes_only_on_commit),
        in_scratch(links_and_modes_are_kept),
        in_scratch(a_failed_write_is_reported_and_spoils_nothing),
        in_scratch(a_signal_removes_the_unfinished_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
