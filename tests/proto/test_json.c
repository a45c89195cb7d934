#include "proto/json.h"
#include "tests/testing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *text_of(td_dtype dtype, const void *element) {
    static char text[64];
    char *end = td_write_element(text, dtype, element);
    assert_in_range(end - text, 1, td_element_text_bytes(dtype));
    *end = '\0';
    return text;
}

static void assert_reads_back(td_dtype dtype, const void *element) {
    uint64_t back;
    assert_true(td_read_element(td_text_of(text_of(dtype, element)), dtype, &back));
    assert_memory_equal(&back, element, td_dtype_size(dtype));
}

TEST(every_float16_and_short_integer_reads_back) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        if (!isnan(td_float16_value((uint16_t)bits)))
            assert_reads_back(TD_FLOAT16, &bits);
        assert_reads_back(TD_INT16, &bits);
        assert_reads_back(TD_UINT16, &bits);
        assert_reads_back(TD_INT8, &bits);
    }
}

/* Most clients read a double, and then round it. */
static void assert_float32_reads_back(uint32_t bits) {
    float value, back;
    memcpy(&value, &bits, sizeof value);
    if (isnan(value))
        return;
    assert_reads_back(TD_FLOAT32, &value);
    back = (float)strtod(text_of(TD_FLOAT32, &value), NULL);
    assert_memory_equal(&back, &bits, sizeof bits);
}

TEST(wide_numbers_read_back_to_the_same_bits) {
    for (uint32_t exponent = 0; exponent < 512; exponent++) {
        for (uint32_t step = 0; step < 5; step++)
            assert_float32_reads_back((exponent << 23) + step - 2);
    }
    for (int i = 0; i < 100000; i++) {
        uint64_t bits = random_bits();
        double real;
        memcpy(&real, &bits, sizeof real);
        assert_float32_reads_back((uint32_t)bits);
        assert_reads_back(TD_INT64, &bits);
        assert_reads_back(TD_INT32, &bits);
        if (isfinite(real))
            assert_reads_back(TD_FLOAT64, &real);
    }
}

TEST(a_float_is_short_and_always_looks_like_one) {
    static const struct {
        float value;
        const char *text;
    } cases[] = {{0.1F, "0.1"},        {-0.0F, "-0.0"},         {100, "100.0"},
                 {1e-4F, "0.0001"},    {1.5e-7F, "1.5e-7"},     {1e10F, "1e10"},
                 {-12.25F, "-12.25"},  {NAN, "null"},           {INFINITY, "1e39"},
                 {-INFINITY, "-1e39"}, {16777216, "16777216.0"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(text_of(TD_FLOAT32, &cases[i].value), cases[i].text);
    assert_string_equal(text_of(TD_FLOAT64, &(double){-0.0}), "-0.0");
    assert_string_equal(text_of(TD_FLOAT64, &(double){INFINITY}), "1.7976931348623157e+308");
    assert_string_equal(text_of(TD_BOOL8, &(uint8_t){7}), "true");
}

TEST(a_number_must_fit_its_datatype) {
    static const struct {
        const char *text;
        td_dtype dtype;
        const char *read; /* NULL if it is refused */
    } cases[] = {
        {"256", TD_UINT8},
        {"-1", TD_UINT16},
        {"-129", TD_INT8},
        {"2", TD_BOOL8},
        {"1.5", TD_INT32},
        {"9223372036854775808", TD_INT64},
        {"1e39", TD_INT64},
        {"1e-9999", TD_INT64},
        {"4e38", TD_FLOAT32},
        {"65520", TD_FLOAT16},
        {"1e309", TD_FLOAT64},
        {"-9223372036854775808", TD_INT64, "-9223372036854775808"},
        {"9007199254740993.0", TD_INT64, "9007199254740993"},
        {"1e2", TD_INT8, "100"},
        {"65519", TD_FLOAT16, "65504.0"},
        {"-1E+39", TD_FLOAT16, "-1e39"},
        {"1e-60", TD_FLOAT32, "0.0"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t element;
        bool fits = td_read_element(td_text_of(cases[i].text), cases[i].dtype, &element);
        assert_string_equal(fits ? text_of(cases[i].dtype, &element) : "", cases[i].read ?: "");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_float16_and_short_integer_reads_back),
        cmocka_unit_test(wide_numbers_read_back_to_the_same_bits),
        cmocka_unit_test(a_float_is_short_and_always_looks_like_one),
        cmocka_unit_test(a_number_must_fit_its_datatype),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
