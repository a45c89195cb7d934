/* layer_norm, rms_norm and group_norm. */
#include "tests/kernels/harness.h"
#include "tests/kernels/reference_broadcast.h"

#include <math.h>

static const double EPS = 0.01;

/* Each `length` consecutive elements are normalised together, and each `repeats` share a weight. */
typedef struct {
    int64_t length, repeats;
    bool centres;
    integers weight_shape;
} norm_shape;

static td_tensor naive_norm(td_tensor x, norm_shape shape, td_tensor weight, td_tensor bias) {
    td_tensor y = zeros(x.dtype, shape_of(x));
    for (int64_t first = 0; first < td_tensor_count(&x); first += shape.length) {
        int64_t end = first + shape.length, weights = td_tensor_count(&weight);
        double sum = 0, squares = 0;
        for (int64_t i = first; i < end && shape.centres; i++)
            sum += get_element(x, i);
        double mean = sum / (double)shape.length;
        for (int64_t i = first; i < end; i++)
            squares += (get_element(x, i) - mean) * (get_element(x, i) - mean);
        double deviation = sqrt(squares / (double)shape.length + EPS);
        for (int64_t i = first; i < end; i++) {
            int64_t at = i / shape.repeats % weights;
            set_element(y, i,
                        (get_element(x, i) - mean) / deviation * get_element(weight, at) +
                            get_element(bias, at));
        }
    }
    return y;
}

static void expect_norm(call made, td_tensor x, norm_shape shape) {
    td_tensor weight = filled(x.dtype, shape.weight_shape, 1);
    td_tensor bias = zeros(x.dtype, shape.weight_shape);
    if (random_chance(0.7)) {
        weight = random_tensor(x.dtype, shape.weight_shape);
        made = with_arg(made, tensor_arg("weight", weight));
    }
    if (shape.centres && random_chance(0.7)) {
        bias = random_tensor(x.dtype, shape.weight_shape);
        made = with_arg(made, tensor_arg("bias", bias));
    }
    made = with_arg(made, number_arg("eps", EPS));
    expect_result(random_chance(0.7) ? in_model(made) : made, naive_norm(x, shape, weight, bias),
                  CLOSE);
    free_tensors();
}

static call layer_norm(td_tensor x, int64_t axis) {
    return CALL("layer_norm", tensor_arg("x", x), integer_arg("axis", axis));
}

static call group_norm(td_tensor x, int64_t groups) {
    return CALL("group_norm", tensor_arg("x", x), integer_arg("groups", groups));
}

static void expect_layer_norm(td_tensor x, int axis, bool centres) {
    norm_shape shape = {td_axes_count(&x, axis, x.rank), 1, centres};
    for (int i = axis; i < x.rank; i++)
        shape.weight_shape.items[shape.weight_shape.count++] = x.shape[i];
    call made = layer_norm(x, random_chance(0.5) ? axis : axis - x.rank);
    made.op = centres ? "layer_norm" : "rms_norm";
    expect_norm(made, x, shape);
}

static void expect_group_norm(td_tensor x, int64_t groups) {
    int64_t pixels = td_axes_count(&x, 2, x.rank);
    expect_norm(group_norm(x, groups), x,
                (norm_shape){x.shape[1] / groups * pixels, pixels, true, SHAPE(x.shape[1])});
}

TEST(layer_norm_matches_the_reference) {
    for (int round = 0; round < 300; round++) {
        td_tensor x = random_tensor(random_dtype(false), random_shape());
        if (x.rank > 0)
            expect_layer_norm(x, (int)random_between(0, x.rank - 1), round % 3 > 0);
    }
}

TEST(group_norm_matches_the_reference) {
    for (int round = 0; round < 150; round++) {
        int64_t groups = random_between(1, round % 10 ? 6 : 150);
        integers shape = SHAPE(random_between(0, 3), groups * random_between(1, 4),
                               random_between(1, 9), random_between(1, 12));
        shape.count = round % 4 ? 4 : (int)random_between(2, 3);
        expect_group_norm(random_tensor(random_dtype(false), shape), groups);
    }
}

TEST(lines_longer_than_the_cache) {
    expect_layer_norm(random_tensor(TD_FLOAT64, SHAPE(2, 65537)), 1, true);
    expect_layer_norm(random_tensor(TD_FLOAT32, SHAPE(131073)), 0, false);
    expect_layer_norm(random_tensor(TD_FLOAT32, SHAPE(1, 3, 50, 50)), 2, true);
    expect_group_norm(random_tensor(TD_FLOAT64, SHAPE(1, 6, 150, 151)), 2);
}

static td_tensor far_from_zero(integers shape) {
    td_tensor x = random_tensor(TD_FLOAT32, shape);
    for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++)
        set_element(x, i, get_element(x, i) + 100000);
    return x;
}

TEST(a_large_mean_costs_no_digits) {
    expect_layer_norm(far_from_zero(SHAPE(5, 768)), 1, true);
    expect_layer_norm(far_from_zero(SHAPE(140000)), 0, true);
    for (int round = 0; round < 3; round++)
        expect_group_norm(far_from_zero(SHAPE(2, 8, 30, 30)), 2);
}

TEST(a_nan_spoils_only_its_line) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(20, 21));
    set_element(x, 30, NAN);
    set_element(x, 63, INFINITY);
    expect_layer_norm(x, 1, true);
}

TEST(a_sample_does_not_depend_on_its_batch) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(3, 24, 80, 80));
    expect_batch_invariant(layer_norm(x, 1));
    expect_batch_invariant(layer_norm(x, 3));
    expect_batch_invariant(group_norm(x, 4));
    free_tensors();
}

/* Only a model can have the normalised axis outermost in memory. */
TEST(across_the_channels_of_nchw) {
    for (int64_t pixels = 2; pixels < 400; pixels = 2 * pixels + 1) {
        int64_t channels = random_between(2, 50), strides[] = {channels * pixels, 1, pixels};
        td_tensor stored = random_tensor(TD_FLOAT32, SHAPE(3, pixels, channels));
        td_tensor x = zeros(TD_FLOAT32, shape_of(stored));
        for (int64_t i = 0, size = pixels * channels; i < 3 * size; i++)
            set_element(
                x, i,
                get_element(stored, i / size * size + i % channels * pixels + i % size / channels));
        expect_norm(in_model(CALL("layer_norm", view_arg("x", stored, strides))), x,
                    (norm_shape){channels, 1, true, SHAPE(channels)});
    }
}

TEST(refusals) {
    td_tensor x = zeros(TD_FLOAT32, SHAPE(2, 6, 4)), four = zeros(TD_FLOAT32, SHAPE(4));
    expect_refusal(layer_norm(x, 3), TD_INVALID_ARGUMENT, "no axis 3");
    expect_refusal(with_arg(layer_norm(x, 1), tensor_arg("weight", four)), TD_INVALID_ARGUMENT,
                   "weight: expected the shape");
    expect_refusal(with_arg(layer_norm(x, 1), number_arg("eps", -1)), TD_INVALID_ARGUMENT, "eps");
    expect_refusal(with_arg(layer_norm(x, 1), number_arg("eps", 1e39)), TD_INVALID_ARGUMENT, "eps");
    expect_refusal(group_norm(x, 4), TD_INVALID_ARGUMENT, "does not divide");
    expect_refusal(with_arg(group_norm(x, 2), tensor_arg("bias", four)), TD_INVALID_ARGUMENT,
                   "bias: expected the shape");
}

TEST(work_is_bounded) {
    const int64_t huge = INT64_C(1) << 36;
    td_tensor wide = shape_only(TD_FLOAT32, SHAPE(2, huge));
    expect_bounded_work(layer_norm(wide, 1), 64 << 20);
    expect_bounded_work(layer_norm(shape_only(TD_FLOAT32, SHAPE(huge, 2)), 1), 0);
    expect_bounded_work(group_norm(wide, 2), 64 << 20);
    expect_bounded_work(group_norm(wide, huge), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layer_norm_matches_the_reference),
        cmocka_unit_test(group_norm_matches_the_reference),
        cmocka_unit_test(lines_longer_than_the_cache),
        cmocka_unit_test(a_large_mean_costs_no_digits),
        cmocka_unit_test(a_nan_spoils_only_its_line),
        cmocka_unit_test(a_sample_does_not_depend_on_its_batch),
        cmocka_unit_test(across_the_channels_of_nchw),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
