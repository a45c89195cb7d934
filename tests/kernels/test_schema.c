#include "tests/kernels/harness.h"

#include <math.h>
#include <string.h>

static const char *const colours[] = {"red", "green", NULL};

static void expect_unreadable(arg_spec spec, argument arg, td_code code, const char *part) {
    td_tensor field;
    td_error error;
    spec.name = "it";
    assert_false(arg_read(&spec, &arg.value, &field, &error));
    assert_int_equal(error.code, code);
    assert_contains(error.message, "it: ");
    assert_contains(error.message, part);
}

static void read_or_fail(arg_spec spec, argument arg, void *field) {
    td_error error;
    assert_true(arg_read(&spec, &arg.value, field, &error));
}

TEST(pads_come_in_three_lengths) {
    const argument forms[] = {number_arg("", 1), list_arg("", SHAPE(1, 2)),
                              list_arg("", SHAPE(1, 2, 3, 4))};
    const sides wanted[] = {{1, 1, 1, 1}, {1, 1, 2, 2}, {1, 2, 3, 4}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        sides pads;
        read_or_fail((arg_spec){.type = ARG_PADS}, forms[i], &pads);
        assert_memory_equal(&pads, &wanted[i], sizeof pads);
    }
    expect_unreadable((arg_spec){.type = ARG_PADS}, list_arg("", SHAPE(1, 2, 3)),
                      TD_INVALID_ARGUMENT, "a list of 3");
}

TEST(a_pair_is_height_then_width) {
    pair size;
    read_or_fail((arg_spec){.type = ARG_PAIR}, list_arg("", SHAPE(3, 5)), &size);
    assert_true(size.height == 3 && size.width == 5);
    expect_unreadable((arg_spec){.type = ARG_PAIR, .least = 1}, list_arg("", SHAPE(3, 0)),
                      TD_INVALID_ARGUMENT, "at least 1, got 0");
    expect_unreadable((arg_spec){.type = ARG_PAIR}, bool_arg("", true), TD_INVALID_ARGUMENT,
                      "true");
}

TEST(integers_are_whole_and_within_the_limit) {
    const arg_spec any = {.type = ARG_INTEGER, .least = ANY_INTEGER};
    int64_t integer;
    read_or_fail(any, number_arg("", -0x1p40), &integer);
    assert_true(integer == -TD_MAX_COUNT);
    expect_unreadable(any, integer_arg("", TD_MAX_COUNT + 1), TD_TOO_LARGE, "2^40");
    expect_unreadable(any, integer_arg("", INT64_MIN), TD_TOO_LARGE, "2^40");
    expect_unreadable(any, number_arg("", 1.5), TD_INVALID_ARGUMENT, "1.5");
    expect_unreadable(any, number_arg("", NAN), TD_INVALID_ARGUMENT, "nan");
    expect_unreadable(any, number_arg("", INFINITY), TD_INVALID_ARGUMENT, "inf");
}

TEST(a_seed_keeps_all_its_bits) {
    const arg_spec spec = {.type = ARG_SEED};
    uint64_t seed;
    read_or_fail(spec, (argument){.value = attribute_of_unsigned(UINT64_MAX - 1)}, &seed);
    assert_true(seed == UINT64_MAX - 1);
    read_or_fail(spec, number_arg("", -2), &seed);
    assert_true(seed == UINT64_MAX - 1);
    expect_unreadable(spec, number_arg("", 1e30), TD_INVALID_ARGUMENT, "64 bits");
}

TEST(each_type_says_what_it_expected) {
    const struct {
        arg_spec spec;
        argument arg;
        const char *part;
    } cases[] = {
        {{.type = ARG_TENSOR}, list_arg("", SHAPE(1)), "a tensor"},
        {{.type = ARG_FLOAT}, text_arg("", "1\n"), "\"1\\x0a\""},
        {{.type = ARG_FLOAT, .finite = true}, number_arg("", INFINITY), "finite"},
        {{.type = ARG_BOOL}, number_arg("", 1), "true or false"},
        {{.type = ARG_LIST}, {.value = {ATTRIBUTE_LIST, .list = {9}}}, "a list of 9"},
        {{.type = ARG_CHOICE, .choices = colours}, text_arg("", "blue"), "red, green"},
        {{.type = ARG_DTYPE}, text_arg("", "complex64"), "complex64"},
        {{.type = ARG_DTYPE}, {.value = {ATTRIBUTE_OTHER, .description = "a map"}}, "a map"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_unreadable(cases[i].spec, cases[i].arg, TD_INVALID_ARGUMENT, cases[i].part);
}

TEST(arguments_are_known_present_and_given_once) {
    argument x = tensor_arg("x", zeros(TD_FLOAT32, SHAPE(2)));
    expect_refusal(CALL("relu", x, number_arg("slope", 1)), TD_INVALID_ARGUMENT, "\"slope\"");
    expect_refusal(CALL("relu", x, x), TD_INVALID_ARGUMENT, "x is given twice");
    expect_refusal((call){"relu"}, TD_INVALID_ARGUMENT, "x is missing");
    expect_refusal(CALL("max_pool", x), TD_INVALID_ARGUMENT,
                   "x: expected 2 axes or more, got the shape [2]");
}

static void expect_sound_argument(const arg_spec *spec) {
    td_tensor field;
    td_error error;
    assert_true(strlen(spec->summary) > 0 && arg_type_name(spec->type));
    assert_int_equal(arg_read(spec, NULL, &field, &error), spec->presence != ARG_REQUIRED);
}

TEST(every_operator_has_a_sound_schema) {
    for (size_t i = 0; i < OPERATOR_COUNT; i++) {
        const schema *known = operator_schema(&operator_table[i]);
        assert_ptr_equal(operator_find(td_text_of(operator_table[i].name)), &operator_table[i]);
        int tensors = 0, dtypes = 0;
        for (size_t j = 0; j < known->count; j++) {
            expect_sound_argument(&known->args[j]);
            tensors += known->args[j].type == ARG_TENSOR || known->args[j].type == ARG_TENSORS;
            dtypes += known->args[j].type == ARG_DTYPE;
        }
        assert_true(tensors + dtypes > 0);
    }
}

TEST(instruction_sets_go_by_name) {
    isa set;
    td_error error;
    assert_true(isa_parse(isa_name(isa_best()), &set, &error) && set == isa_best());
    assert_false(isa_parse("sse9", &set, &error));
    assert_contains(error.message, "avx2");
    assert_int_equal(isa_parse("avx512", &set, &error), isa_available(ISA_AVX512));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pads_come_in_three_lengths),
        cmocka_unit_test(a_pair_is_height_then_width),
        cmocka_unit_test(integers_are_whole_and_within_the_limit),
        cmocka_unit_test(a_seed_keeps_all_its_bits),
        cmocka_unit_test(each_type_says_what_it_expected),
        cmocka_unit_test(arguments_are_known_present_and_given_once),
        cmocka_unit_test(every_operator_has_a_sound_schema),
        cmocka_unit_test(instruction_sets_go_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
