/* softmax, log_softmax, cross_entropy and its gradient. */
#include "tests/kernels/harness.h"
#include "tests/kernels/reference_broadcast.h"

#include <math.h>

static call softmax(td_tensor x, int64_t axis) {
    return CALL("softmax", tensor_arg("x", x), integer_arg("axis", axis));
}

static call labelled(const char *op, td_tensor x, td_tensor labels) {
    return CALL(op, tensor_arg("x", x), tensor_arg("labels", labels));
}

static td_tensor naive_log_softmax(td_tensor x, int axis) {
    td_tensor y = zeros(TD_FLOAT64, shape_of(x));
    int64_t length = x.shape[axis], inner = td_axes_count(&x, axis + 1, x.rank);
    for (int64_t line = 0, lines = td_axes_count(&x, 0, axis) * inner; line < lines; line++) {
        int64_t first = line / inner * length * inner + line % inner, end = first + length * inner;
        double maximum = -INFINITY, sum = 0;
        for (int64_t i = first; i < end; i += inner)
            maximum = fmax(maximum, get_element(x, i));
        for (int64_t i = first; i < end; i += inner)
            sum += exp(get_element(x, i) - maximum);
        double log_sum = log(sum);
        for (int64_t i = first; i < end; i += inner)
            set_element(y, i, get_element(x, i) - maximum - log_sum);
    }
    return y;
}

static void expect_softmax(td_tensor x, int axis) {
    td_tensor logs = naive_log_softmax(x, axis), y = zeros(x.dtype, shape_of(x));
    bool takes_log = random_chance(0.3);
    for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++)
        set_element(y, i, takes_log ? get_element(logs, i) : exp(get_element(logs, i)));
    call made = softmax(x, random_chance(0.5) ? axis : axis - x.rank);
    made.op = takes_log ? "log_softmax" : "softmax";
    expect_result(random_chance(0.5) ? in_model(made) : made, y, CLOSE);
    free_tensors();
}

static td_tensor random_logits(td_dtype dtype, integers shape, double scale) {
    td_tensor x = random_tensor(dtype, shape);
    for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++)
        set_element(x, i, get_element(x, i) * scale);
    return x;
}

static td_tensor random_labels(int64_t rows, int64_t classes) {
    td_tensor labels = zeros(TD_INT64, SHAPE(rows));
    for (int64_t i = 0; i < rows; i++)
        set_element(labels, i, (double)random_between(0, classes - 1));
    return labels;
}

static void expect_loss_and_gradient(td_tensor x) {
    int64_t rows = x.shape[0], classes = x.shape[1];
    td_tensor labels = random_labels(rows, classes), logs = naive_log_softmax(x, 1);
    td_tensor gradient = zeros(x.dtype, shape_of(x));
    double total = 0;
    for (int64_t i = 0; i < rows * classes; i++) {
        bool chosen = i % classes == (int64_t)get_element(labels, i / classes);
        total -= chosen ? get_element(logs, i) : 0;
        set_element(gradient, i, (exp(get_element(logs, i)) - chosen) / (double)rows);
    }
    expect_result(labelled("cross_entropy", x, labels),
                  filled(x.dtype, (integers){0}, total / (double)rows), CLOSE);
    expect_result(labelled("cross_entropy_backward", x, labels), gradient, CLOSE);
    free_tensors();
}

TEST(softmax_matches_the_reference) {
    for (int round = 0; round < 400; round++) {
        td_tensor x = random_logits(random_dtype(false), random_shape(), round % 2 ? 3 : 1000);
        if (x.rank > 0)
            expect_softmax(round % 3 ? x : sometimes_awkward(x),
                           (int)random_between(0, x.rank - 1));
    }
}

/* Such lines are summarised first. A wide spread keeps the results well above the tolerance. */
TEST(lines_longer_than_a_block) {
    for (int64_t extra = 0; extra <= 1; extra++) {
        expect_softmax(random_logits(TD_FLOAT32, SHAPE(2, 131072 + extra), 5000), 1);
        expect_softmax(random_logits(TD_FLOAT64, SHAPE(2048 + extra, 33), 3), 0);
    }
    expect_softmax(random_logits(TD_FLOAT64, SHAPE(2, 30000, 3), 3), 1);
    expect_softmax(random_logits(TD_FLOAT32, SHAPE(2, 5000, 3), 3), 1);
    td_tensor masked = filled(TD_FLOAT64, SHAPE(140000), -INFINITY);
    set_element(masked, 70000, -5000);
    expect_softmax(masked, 0);
}

/* A streamed result then cannot be written a slab at a time. */
TEST(slabs_larger_than_a_group) {
    expect_softmax(random_logits(TD_FLOAT64, SHAPE(8, 65537), 3), 0);
    expect_softmax(sometimes_awkward(random_logits(TD_FLOAT64, SHAPE(9, 58273), 3)), 0);
}

TEST(small_probabilities_keep_their_digits) {
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT64; dtype++) {
        td_tensor x = zeros(dtype, SHAPE(5000, 2));
        for (int64_t row = 0; row < 5000; row++)
            set_element(x, 2 * row, random_fraction() * (dtype == TD_FLOAT32 ? -86 : -700));
        td_tensor y = compute(softmax(x, 1));
        for (int64_t i = 0; i < 10000; i += 2)
            assert_true(fabs(get_element(y, i) * (1 + exp(-get_element(x, i))) - 1) <
                        (dtype == TD_FLOAT32 ? 6e-7 : 2e-15));
    }
}

TEST(a_masked_logit_gives_zero) {
    expect_result(CALL("softmax", tensor_arg("x", tensor_of(TD_FLOAT32, SHAPE(3),
                                                            VALUES(-INFINITY, 1000, 1000)))),
                  tensor_of(TD_FLOAT32, SHAPE(3), VALUES(0, 0.5, 0.5)), EXACT);
}

TEST(losses_match_the_reference) {
    for (int round = 0; round < 200; round++) {
        integers shape = SHAPE(random_between(1, round % 20 ? 40 : 2000), random_between(1, 70));
        td_tensor x = random_logits(random_dtype(false), shape, round % 3 ? 3 : 1000);
        expect_loss_and_gradient(round % 7 ? x : sometimes_awkward(x));
    }
    expect_loss_and_gradient(random_logits(TD_FLOAT64, SHAPE(3, 70000), 3));
    expect_loss_and_gradient(random_logits(TD_FLOAT64, SHAPE(300, 700), 3));
}

TEST(a_confident_prediction_keeps_its_digits) {
    for (int margin = 5; margin <= 80; margin += 3) {
        td_tensor x = tensor_of(TD_FLOAT32, SHAPE(1, 3), VALUES(1, 1 + margin, 1));
        td_tensor labels = filled(TD_INT64, SHAPE(1), 1);
        double others = 2 * exp(-margin);
        double loss = get_element(compute(labelled("cross_entropy", x, labels)), 0);
        double slope = get_element(compute(labelled("cross_entropy_backward", x, labels)), 1);
        assert_true(fabs(loss / log1p(others) - 1) < 1e-6);
        assert_true(fabs(slope * (1 + others) / others + 1) < 1e-6);
    }
}

TEST(the_gradient_matches_finite_differences) {
    const double step = 1e-5;
    td_tensor x = random_tensor(TD_FLOAT64, SHAPE(3, 5)), labels = random_labels(3, 5);
    td_tensor gradient = compute(labelled("cross_entropy_backward", x, labels));
    for (int64_t i = 0; i < 15; i++) {
        double middle = get_element(x, i), slope = 0;
        for (int sign = -1; sign <= 1; sign += 2) {
            set_element(x, i, middle + sign * step);
            slope +=
                sign * get_element(compute(labelled("cross_entropy", x, labels)), 0) / (2 * step);
        }
        set_element(x, i, middle);
        assert_true(fabs(slope - get_element(gradient, i)) < 1e-8);
    }
}

TEST(refusals) {
    static const char *const ops[] = {"cross_entropy", "cross_entropy_backward"};
    td_tensor x = zeros(TD_FLOAT32, SHAPE(2, 3)), labels = zeros(TD_INT64, SHAPE(2));
    expect_refusal(softmax(x, 2), TD_INVALID_ARGUMENT, "no axis 2");
    expect_refusal(softmax(x, -3), TD_INVALID_ARGUMENT, "no axis -3");
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        expect_refusal(labelled(ops[i], x, tensor_of(TD_INT64, SHAPE(2), VALUES(0, 3))),
                       TD_INVALID_ARGUMENT, "got 3 at index 1");
        expect_refusal(labelled(ops[i], x, tensor_of(TD_INT64, SHAPE(2), VALUES(-1, 0))),
                       TD_INVALID_ARGUMENT, "got -1 at index 0");
        expect_refusal(labelled(ops[i], x, zeros(TD_INT64, SHAPE(3))), TD_INVALID_ARGUMENT,
                       "labels");
        expect_refusal(labelled(ops[i], x, zeros(TD_FLOAT32, SHAPE(2))), TD_INVALID_ARGUMENT,
                       "int64");
        expect_refusal(labelled(ops[i], zeros(TD_FLOAT32, SHAPE(2)), labels), TD_INVALID_ARGUMENT,
                       "[N, K]");
        expect_refusal(labelled(ops[i], zeros(TD_FLOAT32, SHAPE(0, 3)), zeros(TD_INT64, SHAPE(0))),
                       TD_INVALID_ARGUMENT, "empty");
    }
}

TEST(work_is_bounded) {
    const int64_t huge = INT64_C(1) << 39;
    td_tensor wide = shape_only(TD_FLOAT64, SHAPE(2, huge)),
              tall = shape_only(TD_FLOAT64, SHAPE(huge, 2));
    expect_bounded_work(softmax(wide, 0), 0);
    expect_bounded_work(softmax(tall, 1), 0);
    expect_bounded_work(softmax(wide, 1), 512 << 20);
    expect_bounded_work(softmax(tall, 0), (size_t)1 << 30);
    expect_bounded_work(softmax(shape_only(TD_FLOAT64, SHAPE(huge / 32, 64)), 0), (size_t)16 << 30);
    expect_bounded_work(labelled("cross_entropy", wide, shape_only(TD_INT64, SHAPE(2))), 512 << 20);
    expect_bounded_work(labelled("cross_entropy_backward", tall, shape_only(TD_INT64, SHAPE(huge))),
                        0);
    tall.shape[0] = huge / 4;
    expect_bounded_work(labelled("cross_entropy", tall, shape_only(TD_INT64, SHAPE(huge / 4))),
                        16 << 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(softmax_matches_the_reference),
        cmocka_unit_test(lines_longer_than_a_block),
        cmocka_unit_test(slabs_larger_than_a_group),
        cmocka_unit_test(small_probabilities_keep_their_digits),
        cmocka_unit_test(a_masked_logit_gives_zero),
        cmocka_unit_test(losses_match_the_reference),
        cmocka_unit_test(a_confident_prediction_keeps_its_digits),
        cmocka_unit_test(the_gradient_matches_finite_differences),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
