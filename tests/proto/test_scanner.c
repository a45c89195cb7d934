#include "proto/scanner.h"
#include "tests/testing.h"

#include <string.h>

#define BYTES(literal) ((td_text){literal, sizeof(literal) - 1})

/* One value of every format. */
static const char everything[] =
    "\xdc\0\x25\x05\xff\xc0\xc2\xc3\x80\x90\xa2hi\xc4\1x\xc5\0\1x\xc6\0\0\0\1x"
    "\xc7\1tx\xc8\0\1tx\xc9\0\0\0\1tx\xca....\xcb........\xcc.\xcd..\xce....\xcf........"
    "\xd0.\xd1..\xd2....\xd3........\xd4t.\xd5t..\xd6t....\xd7t........\xd8t................"
    "\xd9\1x\xda\0\0\xdb\0\0\0\2xy\xdc\0\1\1\xdd\0\0\0\0\xde\0\1\1\2\xdf\0\0\0\1\1\x91\x90"
    "\x81\1\2";
enum { LENGTH = sizeof everything - 1, VALUES = 1 + 37 + 1 + 2 + 3 + 2 };

TEST(a_message_may_be_split_anywhere) {
    char stream[2 * LENGTH];
    memcpy(mempcpy(stream, everything, LENGTH), everything, LENGTH);
    td_scanner scanner;
    td_scanner_init(&scanner, LENGTH, VALUES);
    td_error error;
    for (size_t split = 1, used; split < LENGTH; split++) {
        assert_int_equal(td_scan(&scanner, stream, split, &used, &error), TD_SCAN_MORE);
        assert_int_equal(used, split);
        assert_in_range(td_scanner_needs(&scanner), 1, LENGTH - split);
        assert_int_equal(td_scan(&scanner, stream + split, LENGTH, &used, &error), TD_SCAN_DONE);
        assert_int_equal(split + used, LENGTH);
        assert_int_equal(scanner.bytes, LENGTH);
        assert_int_equal(scanner.values, VALUES);
    }
}

/* Feeds it one byte at a time; the last must decide. */
static td_code verdict(td_text bytes, uint64_t max_bytes) {
    td_scanner scanner;
    td_scanner_init(&scanner, max_bytes, TD_MAX_VALUES);
    td_error error = {TD_OK};
    size_t used, last = bytes.length - 1;
    for (size_t i = 0; i < last; i++)
        assert_int_equal(td_scan(&scanner, bytes.bytes + i, 1, &used, &error), TD_SCAN_MORE);
    td_scan(&scanner, bytes.bytes + last, 1, &used, &error);
    return error.code;
}

TEST(a_limit_is_enforced_as_soon_as_a_length_says_so) {
    assert_int_equal(verdict(BYTES(everything), LENGTH), TD_OK);
    assert_int_equal(verdict(BYTES("\x91\xc4\x61"), 100), TD_OK);
    assert_int_equal(verdict(BYTES("\x91\xc4\x62"), 100), TD_TOO_LARGE);
    assert_int_equal(verdict(BYTES("\x91\xc6\xff\xff\xff\xff"), 1 << 30), TD_TOO_LARGE);
    assert_int_equal(verdict(BYTES("\xdd\0\3\xff\xff"), 1 << 30), TD_OK);
    assert_int_equal(verdict(BYTES("\xdd\0\4\0\0"), 1 << 30), TD_TOO_LARGE);
    assert_int_equal(verdict(BYTES("\x91\xdf\x80\0\0\0"), UINT64_MAX), TD_TOO_LARGE);
    char nested[TD_MAX_NESTING + 1];
    memset(nested, 0x91, sizeof nested);
    assert_int_equal(verdict((td_text){nested, TD_MAX_NESTING}, 100), TD_OK);
    assert_int_equal(verdict((td_text){nested, TD_MAX_NESTING + 1}, 100), TD_TOO_LARGE);
}

TEST(what_is_no_message_fails_at_its_first_byte) {
    assert_int_equal(verdict(BYTES("G"), 100), TD_PROTOCOL);
    assert_int_equal(verdict(BYTES("\xc6"), 100), TD_PROTOCOL);
    assert_int_equal(verdict(BYTES("\x91\xc1"), 100), TD_PROTOCOL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_may_be_split_anywhere),
        cmocka_unit_test(a_limit_is_enforced_as_soon_as_a_length_says_so),
        cmocka_unit_test(what_is_no_message_fails_at_its_first_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
