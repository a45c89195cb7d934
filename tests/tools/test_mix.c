#include "client/tools/bench/mix.h"
#include "tests/tools/shell.h"

TEST(a_mix_reads_the_same_however_it_was_saved) {
    static const char *const texts[] = {
        "# two calls\n2.5 pad x=8x8\n1 relu \"x=it's #1.npy\"\n",
        "\xef\xbb\xbf# Windows\r\n2.5 pad x=8x8\r\n1 relu x=\"it's #1.npy\"\r\n\r\n",
        "\r  2.5\tpad   x=8x8 # often\r1e0 relu x=it\"'\"'s #1.npy'  ",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct mix mix;
        td_error error;
        write_text("mix", texts[i]);
        assert_true(mix_read(&mix, "mix", &error));
        assert_int_equal(mix.count, 2);
        assert_float_equal(mix.entries[0].weight, 2.5, 0);
        assert_string_equal(mix.entries[0].label, "pad x=8x8");
        assert_float_equal(mix.entries[1].weight, 1, 0);
        assert_int_equal(mix.entries[1].line, 3);
        assert_int_equal(mix.entries[1].word_count, 2);
        assert_string_equal(mix.entries[1].words[1], "x=it's #1.npy");
    }
}

static void assert_refused(const char *path, const char *cause) {
    struct mix mix;
    td_error error;
    assert_false(mix_read(&mix, path, &error));
    assert_contains(error.message, cause);
}

TEST(a_fault_is_named_with_its_line) {
    static const char *const cases[][2] = {
        {"1 ping\npad x=8x8", "mix:2: a line starts with its weight"},
        {"0,5 ping", "got \"0,5\""},
        {"-1 ping", "got \"-1\""},
        {"nan ping", "got \"nan\""},
        {"\n\n3 # ping", "mix:3: expected a call"},
        {"1 relu 'x=a", "mix:1: a ' is not closed"},
        {"\"1 relu", "mix:1: a \" is not closed"},
        {"0 ping", "no call has a weight"},
        {"", "no call has a weight"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_text("mix", cases[i][0]);
        assert_refused("mix", cases[i][1]);
    }
    write_file("mix", u"\ufeff1 ping", 14);
    assert_refused("mix", "UTF-16");
    assert_refused("missing", "missing: No such file");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mix_reads_the_same_however_it_was_saved),
        cmocka_unit_test(a_fault_is_named_with_its_line),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
