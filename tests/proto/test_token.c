#include "proto/token.h"
#include "tests/testing.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define BYTES(literal) ((td_text){literal, sizeof(literal) - 1})

/* The token, or the message. */
static const char *token_in(td_text content) {
    static char token[TD_MAX_TOKEN_BYTES + 1];
    static td_error error;
    int ends[2];
    char path[32];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], content.bytes, content.length), content.length);
    close(ends[1]);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    bool found = td_token_read(path, token, &error);
    close(ends[0]);
    assert_true(found || error.code == TD_INVALID_ARGUMENT);
    return found ? token : error.message;
}

TEST(every_editor_saves_the_same_token) {
    const char *files[] = {"open sesame", "open sesame\n", "open sesame\r\nmore\r\n",
                           "open sesame\rmore\r", "\xef\xbb\xbfopen sesame\r\n"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_string_equal(token_in(td_text_of(files[i])), "open sesame");
}

TEST(blanks_count_only_inside_a_token) {
    assert_string_equal(token_in(BYTES(" open sesame\t \r\n")), "open sesame");
    assert_string_equal(token_in(BYTES("\xef\xbb\xbf\topen  sesame ")), "open  sesame");
    assert_contains(token_in(BYTES(" \t\nlate\n")), "holds no token");
}

TEST(a_file_without_a_token_says_why) {
    assert_contains(token_in(BYTES("")), "holds no token");
    assert_contains(token_in(BYTES("\xef\xbb\xbf\nlate\n")), "holds no token");
    assert_contains(token_in(BYTES("\xff\xfeo\0k\0\n\0")), "UTF-16");
    assert_contains(token_in(BYTES("\0o\0k\0\n")), "UTF-16");
}

TEST(a_long_token_is_refused_rather_than_cut) {
    static char file[2 * TD_MAX_TOKEN_BYTES] = "\xef\xbb\xbf";
    memset(file + 3, 'x', sizeof file - 3);
    assert_int_equal(strlen(token_in((td_text){file, 3 + TD_MAX_TOKEN_BYTES})), TD_MAX_TOKEN_BYTES);
    assert_contains(token_in((td_text){file, 4 + TD_MAX_TOKEN_BYTES}), "1 to 4000");
    assert_contains(token_in((td_text){file, sizeof file}), "1 to 4000");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_editor_saves_the_same_token),
        cmocka_unit_test(blanks_count_only_inside_a_token),
        cmocka_unit_test(a_file_without_a_token_says_why),
        cmocka_unit_test(a_long_token_is_refused_rather_than_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
