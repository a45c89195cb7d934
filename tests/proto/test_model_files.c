#include "proto/model_files.h"
#include "tests/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char scratch[] = "/tmp/tensord-test-XXXXXX";
static const char *const files_made[] = {"1/m.onnx", "1/w", "10/m.onnx", "10/w"};
static const char *const links_made[][2] = {{"1", "current"},
                                            {"w", "1/inside"},
                                            {"../10/w", "1/outside"},
                                            {"../10/m.onnx", "1/link"},
                                            {"../10", "1/folder"}};

static void append(const char *path) {
    FILE *file = fopen(path, "a");
    assert_non_null(file);
    fputs("data", file);
    fclose(file);
}

static int set_up(void **state) {
    (void)state;
    assert_true(mkdtemp(scratch) && chdir(scratch) == 0);
    assert_true(mkdir("1", 0700) == 0 && mkdir("10", 0700) == 0);
    for (size_t i = 0; i < COUNT_OF(files_made); i++)
        append(files_made[i]);
    for (size_t i = 0; i < COUNT_OF(links_made); i++)
        assert_int_equal(symlink(links_made[i][0], links_made[i][1]), 0);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(files_made); i++)
        unlink(files_made[i]);
    for (size_t i = 0; i < COUNT_OF(links_made); i++)
        unlink(links_made[i][1]);
    return rmdir("1") | rmdir("10") | rmdir(scratch);
}

static td_code open_both(td_model_files *files, const char *model, td_text location) {
    td_error error;
    size_t bytes = 0;
    assert_int_equal(close(td_model_files_open(files, model, &bytes, &error)), 0);
    int data = td_model_files_open_data(files, location, &bytes, &error);
    if (data < 0)
        return error.code;
    close(data);
    return TD_OK;
}

TEST(data_lies_under_the_models_folder_or_that_of_the_resolved_model) {
    static const struct {
        const char *model, *location;
        td_code code;
    } cases[] = {
        {"1/m.onnx", "w", TD_OK},
        {"current/m.onnx", "inside", TD_OK},
        {"1/link", "w", TD_OK},
        {"1/link", "outside", TD_OK},
        {"1/m.onnx", "outside", TD_INVALID_ARGUMENT},
        {"1/m.onnx", "folder/w", TD_INVALID_ARGUMENT},
        {"1/m.onnx", "../1/w", TD_INVALID_ARGUMENT},
        {"1/m.onnx", "/w", TD_INVALID_ARGUMENT},
        {"1/m.onnx", "absent", TD_SYSTEM},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        td_model_files files = {0};
        assert_int_equal(open_both(&files, cases[i].model, td_text_of(cases[i].location)),
                         cases[i].code);
        td_model_files_free(&files);
    }
    td_model_files files = {0};
    assert_int_equal(open_both(&files, "1/m.onnx", (td_text){"w\0x", 3}), TD_INVALID_ARGUMENT);
    td_model_files_free(&files);
}

TEST(a_rewritten_file_or_a_switched_link_is_a_change) {
    for (int switches = 0; switches < 2; switches++) {
        td_model_files files = {0};
        assert_int_equal(open_both(&files, "current/m.onnx", td_text_of("w")), TD_OK);
        assert_false(td_model_files_changed(&files));
        if (switches)
            assert_true(symlink("10", "next") == 0 && rename("next", "current") == 0);
        else
            append("1/w");
        assert_true(td_model_files_changed(&files));
        td_model_files_free(&files);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(data_lies_under_the_models_folder_or_that_of_the_resolved_model),
        cmocka_unit_test(a_rewritten_file_or_a_switched_link_is_a_change),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
