#include "client/tools/bench/histogram.h"
#include "tests/testing.h"

#include <math.h>
#include <stdlib.h>

static int ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

TEST(a_quantile_is_never_low_and_at_most_a_step_high) {
    enum { COUNT = 4096 };
    static struct histogram counted;
    static int64_t samples[COUNT];
    for (int i = 0; i < COUNT; i++) {
        samples[i] = (int64_t)exp2(random_fraction() * 50) - 1;
        histogram_add(&counted, samples[i]);
    }
    qsort(samples, COUNT, sizeof *samples, ascending);
    for (int i = 0; i < COUNT; i++)
        assert_in_range(histogram_quantile(&counted, (i + 1.0) / COUNT), samples[i],
                        samples[i] + samples[i] / 128);
    assert_int_equal(histogram_quantile(&counted, 1), samples[COUNT - 1]);
}

TEST(the_ends_of_the_range_fit) {
    static struct histogram counted;
    assert_int_equal(histogram_quantile(&counted, 0.5), 0);
    histogram_add(&counted, 0);
    histogram_add(&counted, INT64_MAX);
    assert_int_equal(histogram_quantile(&counted, 0.5), 0);
    assert_int_equal(histogram_quantile(&counted, 0.51), INT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quantile_is_never_low_and_at_most_a_step_high),
        cmocka_unit_test(the_ends_of_the_range_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
