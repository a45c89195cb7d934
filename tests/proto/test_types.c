#include "proto/tensor.h"
#include "tests/testing.h"

#include <stdio.h>
#include <string.h>

TEST(text_is_compared_by_length_too) {
    assert_true(td_text_is((td_text){"padding", 3}, "pad"));
    assert_false(td_text_is((td_text){"pad\0", 4}, "pad"));
    assert_false(td_text_is((td_text){"pa", 2}, "pad"));
    assert_true(td_text_compare(td_text_of("pad"), td_text_of("pads")) < 0);
    assert_true(td_text_compare(td_text_of("b"), td_text_of("ab")) > 0);
    assert_int_equal(td_text_compare((td_text){0}, td_text_of("")), 0);
}

TEST(a_public_name_has_the_whole_prefix) {
    assert_true(td_name_is_public(td_text_of("public/w")));
    assert_false(td_name_is_public((td_text){"public/w", 6}));
    assert_false(td_name_is_public(td_text_of("my/public/w")));
}

TEST(only_strict_utf8_passes) {
    assert_true(td_text_is_utf8(td_text_of("größe €\xf0\x9f\x99\x82")));
    const char *wrong[] = {"\x80", "\xc3", "\xc3(", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80",
                           "\xff"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_false(td_text_is_utf8(td_text_of(wrong[i])));
}

TEST(quoted_text_is_one_short_line) {
    assert_string_equal(td_quote(td_text_of("ö\n\x1b\xff")).string, "\"ö\\x0a\\x1b\\xff\"");
    /* A right-to-left override, an isolate, a zero-width space and a tag; but Hebrew stays. */
    const char hidden[] = {'\xe2', '\x80', '\xae', '\xe2', '\x81', '\xa6', '\xe2',
                           '\x80', '\x8b', '\xf3', '\xa0', '\x81', '\x81'};
    assert_string_equal(td_quote((td_text){hidden, sizeof hidden}).string,
                        "\"\\xe2\\x80\\xae\\xe2\\x81\\xa6\\xe2\\x80\\x8b\\xf3\\xa0\\x81\\x81\"");
    assert_string_equal(td_quote(td_text_of("\u05d0")).string, "\"\u05d0\"");
    char endless[1000] = {0};
    assert_contains(td_quote((td_text){endless, sizeof endless}).string, "\\x00...\"");
}

TEST(a_long_path_keeps_its_end) {
    char path[512];
    assert_string_equal(td_path_phrase("a/b\n.onnx").string, "a/b\\x0a.onnx");
    snprintf(path, sizeof path, "%0400d/model.onnx", 0);
    assert_contains(td_path_phrase(path).string, "...000");
    assert_contains(td_path_phrase(path).string, "0/model.onnx");
}

TEST(a_message_that_is_cut_stays_utf8) {
    td_error error;
    td_error_set(&error, TD_NOT_FOUND, "€");
    for (int i = 0; i < 300; i++) {
        td_error_prefix(&error, "%s", "ö");
        assert_true(td_text_is_utf8(td_text_of(error.message)));
    }
    assert_int_equal(error.code, TD_NOT_FOUND);
}

TEST(a_list_that_is_cut_has_whole_names_and_says_so) {
    td_phrase list = {""};
    for (int i = 0; i < 100; i++)
        td_list_append(&list, i < 99 ? "€€€" : "x");
    assert_true(td_text_is_utf8(td_text_of(list.string)));
    assert_string_equal(strrchr(list.string, ',') - strlen(" €€€"), " €€€, ...");
}

TEST(codes_go_by_name) {
    td_code code;
    assert_true(td_code_parse(td_text_of(td_code_name(TD_OVERLOADED)), &code));
    assert_int_equal(code, TD_OVERLOADED);
    assert_false(td_code_parse(td_text_of("tired"), &code));
}

TEST(tensors_are_checked_and_measured) {
    td_error error;
    td_tensor tensor = {TD_INT64, 2, {1 << 20, 1 << 20}, NULL};
    assert_true(td_tensor_check(&tensor, &error));
    assert_int_equal(td_tensor_bytes(&tensor), (size_t)8 << 40);
    assert_true(td_same_shape(&tensor, &tensor));
    assert_false(td_same_shape(&tensor, &(td_tensor){TD_INT64, 1, {1 << 20}, NULL}));
    assert_false(td_tensor_check(&(td_tensor){0}, &error));
    assert_false(td_tensor_check(&(td_tensor){.dtype = TD_UINT8, .rank = 9}, &error));
    assert_false(td_tensor_check(&(td_tensor){TD_UINT8, 2, {2, -3}, NULL}, &error));
    assert_contains(error.message, "[2, -3]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_compared_by_length_too),
        cmocka_unit_test(a_public_name_has_the_whole_prefix),
        cmocka_unit_test(only_strict_utf8_passes),
        cmocka_unit_test(quoted_text_is_one_short_line),
        cmocka_unit_test(a_long_path_keeps_its_end),
        cmocka_unit_test(a_message_that_is_cut_stays_utf8),
        cmocka_unit_test(a_list_that_is_cut_has_whole_names_and_says_so),
        cmocka_unit_test(codes_go_by_name),
        cmocka_unit_test(tensors_are_checked_and_measured),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
