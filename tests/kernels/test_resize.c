#include "tests/kernels/harness.h"

#include "kernels/op_plan.h"

#include <math.h>
#include <string.h>

typedef struct {
    const char *mode;
    bool align_corners, antialias;
} method;

static const method methods[] = {
    {"nearest"},        {"nearest_exact"},         {"bilinear"},
    {"bilinear", true}, {"bilinear", false, true}, {"bicubic"},
    {"bicubic", true},  {"bicubic", false, true},
};

static call with_method(call base, method how) {
    base = with_arg(base, text_arg("mode", how.mode));
    base = with_arg(base, bool_arg("align_corners", how.align_corners));
    return with_arg(base, bool_arg("antialias", how.antialias));
}

static call resize(td_tensor x, pair size, method how) {
    return with_method(CALL("resize", tensor_arg("x", x), pair_arg("size", size)), how);
}

static call resize_backward(td_tensor grad, pair size, method how) {
    return with_method(CALL("resize_backward", tensor_arg("grad", grad), pair_arg("size", size)),
                       how);
}

static bool picks(method how) {
    return how.mode[0] == 'n';
}

static double keys_cubic(double a, double t) {
    if (t < 1)
        return ((a + 2) * t - (a + 3)) * t * t + 1;
    return t < 2 ? a * (((t - 5) * t + 8) * t - 4) : 0;
}

static double naive_filter(method how, double t) {
    return strcmp(how.mode, "bilinear") == 0 ? fmax(1 - t, 0)
                                             : keys_cubic(how.antialias ? -0.5 : -0.75, t);
}

/* Writes the weights of the input elements that it returns, in one output element. */
static range naive_weights(method how, int64_t inputs, int64_t outputs, int64_t output,
                           double *weights) {
    if (picks(how)) {
        int64_t picked = (2 * output + (strcmp(how.mode, "nearest") != 0)) * inputs / (2 * outputs);
        weights[picked] = 1;
        return (range){picked, picked + 1};
    }
    double centre = how.align_corners
                        ? (double)(output * (inputs - 1)) / (double)larger(outputs - 1, 1)
                        : ((double)output + 0.5) * (double)inputs / (double)outputs - 0.5;
    double stretch = how.antialias ? fmax((double)inputs / (double)outputs, 1) : 1, total = 0;
    range reach = {(int64_t)(centre - 2 * stretch) - 1, (int64_t)(centre + 2 * stretch) + 2};
    range inside = {larger(reach.first, 0), smaller(reach.last, inputs)};
    if (how.antialias)
        reach = inside;
    for (int64_t i = inside.first; i < inside.last; i++)
        weights[i] = 0;
    for (int64_t i = reach.first; i < reach.last; i++) {
        double weight = naive_filter(how, fabs((double)i - centre) / stretch);
        weights[clamp(i, 0, inputs - 1)] += weight;
        total += weight;
    }
    for (int64_t i = inside.first; i < inside.last; i++)
        weights[i] /= total;
    return inside;
}

/* Gives the last axis another length, and swaps it with the one before. */
static td_tensor naive_pass(td_tensor from, int64_t length, method how, bool backward) {
    pair size = plane_size(&from);
    td_tensor to = zeros(TD_FLOAT64, shape_with_planes(from, (pair){length, size.height}));
    int64_t inputs = backward ? length : size.width, outputs = backward ? size.width : length;
    int64_t rows = td_tensor_count(&from) / size.width;
    double *weights = zeros(TD_FLOAT64, SHAPE(inputs)).data, *sums = to.data;
    for (int64_t output = 0; output < outputs; output++) {
        range inside = naive_weights(how, inputs, outputs, output, weights);
        for (int64_t row = 0; row < rows; row++) {
            double *column = sums + row / size.height * length * size.height + row % size.height;
            for (int64_t input = inside.first; input < inside.last; input++)
                column[(backward ? input : output) * size.height] +=
                    weights[input] *
                    get_element(from, row * size.width + (backward ? output : input));
        }
    }
    return to;
}

static td_tensor naive_resize(td_tensor from, pair size, method how, bool backward) {
    td_tensor sums =
        naive_pass(naive_pass(from, size.width, how, backward), size.height, how, backward);
    for (int64_t i = 0; from.dtype == TD_UINT8 && i < td_tensor_count(&sums); i++)
        set_element(sums, i, fmin(fmax(nearbyint(get_element(sums, i)), 0), 255));
    return tensor_of(from.dtype, shape_of(sums), sums.data);
}

static void check_resize(td_tensor x, pair size, method how) {
    call forward = resize(x, size, how);
    expect_result(forward, naive_resize(x, size, how, false), picks(how) ? EXACT : CLOSE);
    if (x.dtype == TD_UINT8)
        return;
    td_tensor grad = random_tensor(x.dtype, shape_with_planes(x, size));
    call backward = resize_backward(grad, plane_size(&x), how);
    /* The terms of a long sum may nearly cancel, so docs/operators.md allows it more. */
    bool is_long = td_tensor_count(&grad) > 1000 * td_tensor_count(&x);
    expect_result(backward, naive_resize(grad, plane_size(&x), how, true), is_long ? LOOSE : CLOSE);
    expect_adjoint(forward, x, backward, grad);
}

static method random_method(void) {
    return methods[random_between(0, COUNT_OF(methods) - 1)];
}

TEST(matches_the_reference) {
    for (int round = 0; round < 600; round++) {
        int64_t most = random_chance(0.05) ? 150 : random_chance(0.3) ? 6 : 40;
        pair size = {random_between(1, most), random_between(1, most)};
        check_resize(random_planes(random_dtype(true)), size, random_method());
        free_tensors();
    }
}

TEST(large_and_odd_factors) {
    static const pair sizes[][2] = {
        {{3, 4500}, {9, 2300}}, {{9, 4500}, {3, 31}},  {{1300, 5}, {1100, 9}}, {{2, 9000}, {2, 3}},
        {{3000, 3}, {2, 2}},    {{60, 300}, {700, 7}}, {{1, 1}, {90, 110}},    {{500, 400}, {1, 2}},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (size_t j = 0; j < COUNT_OF(methods); j++) {
            bool swapped = random_chance(0.4);
            pair from = sizes[i][swapped];
            integers shape = SHAPE(random_between(1, 2), from.height, from.width);
            check_resize(random_tensor(random_dtype(true), shape), sizes[i][!swapped], methods[j]);
            free_tensors();
        }
    }
}

/* Items are then boxes, of several planes or of some rows of one. */
TEST(many_long_rows) {
    check_resize(random_tensor(TD_FLOAT32, SHAPE(5, 1, 60001)), (pair){1, 70003}, methods[2]);
    check_resize(random_tensor(TD_UINT8, SHAPE(7, 2, 9000)), (pair){5, 8003}, methods[5]);
    check_resize(random_tensor(TD_FLOAT64, SHAPE(1, 40, 3000)), (pair){67, 8001}, methods[1]);
    free_tensors();
}

TEST(many_small_planes) {
    for (size_t i = 0; i < 4 * COUNT_OF(methods); i++) {
        td_tensor x =
            random_tensor(TD_FLOAT32, SHAPE(83, random_between(1, 9), random_between(1, 16)));
        check_resize(x, (pair){random_between(1, 16), random_between(1, 16)}, methods[i / 4]);
        free_tensors();
    }
}

TEST(a_single_row_has_the_bits_that_it_has_in_a_batch) {
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        td_tensor rows = random_tensor(random_dtype(true), SHAPE(20, 1, 3000)), row = rows;
        pair size = {1, random_between(2000, 7000)};
        td_tensor first = compute(resize(rows, size, methods[i]));
        row.shape[0] = first.shape[0] = 1;
        expect_result_on(isa_best(), resize(row, size, methods[i]), first, EXACT);
        free_tensors();
    }
}

TEST(single_columns) {
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        td_tensor x = random_tensor(random_dtype(true), SHAPE(3, random_between(1, 3000), 1));
        check_resize(x, (pair){random_between(1, 3000), 1}, methods[i]);
        free_tensors();
    }
}

TEST(nearest_copies_any_value) {
    for (int round = 0; round < 40; round++) {
        td_tensor x = sometimes_awkward(random_planes(random_dtype(false)));
        pair size = {random_between(1, 30), random_between(1, 30)};
        method how = methods[round % 2];
        expect_result(resize(x, size, how), naive_resize(x, size, how, false), EXACT);
        free_tensors();
    }
}

TEST(nearest_takes_every_dtype) {
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT16; dtype++) {
        td_tensor x = random_tensor(dtype, SHAPE(3, 4, 150));
        for (int64_t width = 5; width < 3000; width = width * 5 / 2) {
            pair size = {random_between(1, 7), width};
            expect_result(resize(x, size, methods[width % 2]),
                          naive_resize(x, size, methods[width % 2], false), EXACT);
        }
        free_tensors();
    }
    expect_refusal(resize(zeros(TD_INT32, SHAPE(1, 1)), (pair){2, 2}, methods[2]),
                   TD_INVALID_ARGUMENT, "not int32");
}

TEST(the_same_size_changes_nothing) {
    td_tensor x = random_tensor(TD_FLOAT64, SHAPE(5, 5));
    set_element(x, 12, INFINITY);
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        expect_result(resize(x, (pair){5, 5}, methods[i]), x, EXACT);
        expect_result(resize_backward(x, (pair){5, 5}, methods[i]), x, EXACT);
    }
}

TEST(an_output_on_an_input_ignores_its_neighbours) {
    td_tensor x = tensor_of(TD_FLOAT32, SHAPE(1, 6), VALUES(INFINITY, 1, NAN, 0, INFINITY, 0));
    expect_result(resize(x, (pair){1, 2}, (method){"bicubic"}),
                  tensor_of(TD_FLOAT32, SHAPE(1, 2), VALUES(1, INFINITY)), EXACT);
}

/* ONNX's Resize along a row. */
typedef struct {
    const char *coordinates;
    bool cubic, antialias, exclude_outside;
    double a, scale;
} onnx_method;

static double onnx_centre(onnx_method how, double inputs, double outputs, double i) {
    double half_pixel = (i + 0.5) / how.scale - 0.5;
    if (strcmp(how.coordinates, "align_corners") == 0)
        return outputs > 1 ? i * (inputs - 1) / (outputs - 1) : 0;
    if (strcmp(how.coordinates, "asymmetric") == 0)
        return i / how.scale;
    if (strcmp(how.coordinates, "half_pixel_symmetric") == 0)
        return half_pixel + inputs / 2 * (1 - outputs / (inputs * how.scale));
    return outputs == 1 && strcmp(how.coordinates, "pytorch_half_pixel") == 0 ? 0 : half_pixel;
}

static td_tensor naive_onnx(td_tensor x, int64_t outputs, onnx_method how) {
    int64_t inputs = x.shape[1];
    double narrowing = how.antialias ? fmin(how.scale, 1) : 1;
    td_tensor y = zeros(x.dtype, SHAPE(1, outputs));
    for (int64_t i = 0; i < outputs; i++) {
        double centre = onnx_centre(how, (double)inputs, (double)outputs, (double)i), sum = 0,
               total = 0;
        int64_t beyond = how.exclude_outside ? 0 : 3 * inputs + 3;
        for (int64_t j = -beyond; j < inputs + beyond; j++) {
            double t = fabs((double)j - centre) * narrowing;
            double weight = how.cubic ? keys_cubic(how.a, t) : fmax(1 - t, 0);
            sum += weight * get_element(x, clamp(j, 0, inputs - 1));
            total += weight;
        }
        set_element(y, i, sum / total);
    }
    return y;
}

TEST(onnx_filters_match_the_reference) {
    static const char *const names[] = {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                        "align_corners", "asymmetric"};
    for (int round = 0; round < 400; round++) {
        int64_t inputs = random_between(2, 30), outputs = random_between(1, 40);
        bool has_scales = random_chance(0.5);
        const double scales[] = {1, ((double)outputs + has_scales * random_fraction()) /
                                        (double)inputs};
        onnx_method how = {names[round % 5],   random_chance(0.5),           random_chance(0.4),
                           random_chance(0.4), -0.3 - random_fraction() / 2, scales[1]};
        td_tensor x = random_tensor(random_dtype(false), SHAPE(1, inputs));
        call made =
            resize(x, (pair){1, outputs},
                   (method){how.cubic ? "bicubic" : "bilinear", .antialias = how.antialias});
        made = with_arg(with_arg(made, text_arg("coordinates", how.coordinates)),
                        number_arg("cubic_a", how.a));
        made = with_arg(made, bool_arg("exclude_outside", how.exclude_outside));
        expect_result(has_scales ? with_arg(made, numbers_arg("scales", scales, 2)) : made,
                      naive_onnx(x, outputs, how), CLOSE);
        free_tensors();
    }
}

TEST(onnx_rounds_as_it_is_told) {
    static const struct {
        const char *coordinates, *rounding;
        double picked[6];
    } cases[] = {{"asymmetric", "round_prefer_floor", {0, 0, 1, 1, 2, 2}},
                 {"asymmetric", "round_prefer_ceil", {0, 1, 1, 2, 2, 2}},
                 {"half_pixel", "floor", {0, 0, 0, 1, 1, 2}},
                 {"half_pixel", "ceil", {0, 1, 1, 2, 2, 2}},
                 {"align_corners", "floor", {0, 0, 0, 1, 1, 2}},
                 {"tf_half_pixel_for_nn", "ceil", {1, 1, 2, 2, 2, 2}}};
    call base = resize(tensor_of(TD_INT32, SHAPE(1, 3), VALUES(0, 1, 2)), (pair){1, 6}, methods[0]);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_result(with_arg(with_arg(base, text_arg("coordinates", cases[i].coordinates)),
                               text_arg("rounding", cases[i].rounding)),
                      tensor_of(TD_INT32, SHAPE(1, 6), cases[i].picked), EXACT);
    expect_refusal(with_arg(base, numbers_arg("scales", VALUES(1, 9), 2)), TD_INVALID_ARGUMENT,
                   "scales: ");
}

TEST(a_nan_stays_near_its_element) {
    td_tensor x = tensor_of(TD_FLOAT32, SHAPE(1, 4), VALUES(NAN, 4, 4, 4));
    td_tensor wanted = tensor_of(TD_FLOAT32, SHAPE(1, 8), VALUES(NAN, NAN, NAN, 4, 4, 4, 4, 4));
    expect_result(resize(x, (pair){1, 8}, (method){"bilinear"}), wanted, EXACT);
    expect_result(resize(x, (pair){1, 4}, (method){"bilinear"}), x, EXACT);
}

static void expect_row(td_dtype dtype, integers from, integers to, method how) {
    td_tensor x = zeros(dtype, SHAPE(1, from.count)), wanted = zeros(dtype, SHAPE(1, to.count));
    for (int i = 0; i < from.count; i++)
        set_element(x, i, (double)from.items[i]);
    for (int i = 0; i < to.count; i++)
        set_element(wanted, i, (double)to.items[i]);
    expect_result(resize(x, (pair){1, to.count}, how), wanted, dtype == TD_UINT8 ? EXACT : CLOSE);
}

TEST(known_values) {
    integers ramp = SHAPE(0, 1, 2, 3, 4);
    method aligned = {"bilinear", .align_corners = true};
    expect_row(TD_FLOAT32, ramp, SHAPE(0, 1, 3), (method){"nearest"});
    expect_row(TD_FLOAT32, ramp, SHAPE(0, 2, 4), (method){"nearest_exact"});
    expect_row(TD_FLOAT32, ramp, SHAPE(0, 2, 4), aligned);
    expect_row(TD_FLOAT32, SHAPE(0, 0, 7, 0), SHAPE(1, 3), (method){"bilinear", .antialias = true});
    expect_row(TD_UINT8, SHAPE(1, 2), SHAPE(1, 1, 1, 2, 2, 2), aligned);
    expect_row(TD_UINT8, SHAPE(0, 1, 2), SHAPE(0, 0, 1, 2, 2), aligned);
    expect_row(TD_UINT8, SHAPE(0, 255), SHAPE(0, 58, 197, 255), (method){"bicubic"});
}

TEST(nearest_at_an_exact_boundary) {
    td_tensor ramp = zeros(TD_UINT8, SHAPE(1, 128));
    for (int i = 0; i < 128; i++)
        set_element(ramp, i, i);
    assert_true(
        get_element(compute(resize(ramp, (pair){1, 160}, (method){"nearest_exact"})), 127) == 102);
}

TEST(refusals) {
    td_tensor x = zeros(TD_FLOAT32, SHAPE(2, 2)), empty = zeros(TD_FLOAT32, SHAPE(2, 0));
    pair size = {3, 3};
    method plain = {"bilinear"};
    expect_refusal(resize(x, size, (method){"bicubic", true, true}), TD_INVALID_ARGUMENT,
                   "antialias");
    expect_refusal(resize(x, size, (method){"nearest", true}), TD_INVALID_ARGUMENT,
                   "align_corners");
    expect_refusal(resize(x, size, (method){"area"}), TD_INVALID_ARGUMENT, "nearest_exact");
    expect_refusal(resize(x, (pair){0, 3}, plain), TD_INVALID_ARGUMENT, "size");
    expect_refusal(resize(empty, size, plain), TD_INVALID_ARGUMENT, "x: ");
    expect_refusal(resize_backward(empty, size, plain), TD_INVALID_ARGUMENT, "grad: ");
    expect_refusal(resize(x, (pair){INT64_C(1) << 40, 2}, plain), TD_TOO_LARGE, "result");
}

TEST(work_is_bounded) {
    static const pair sizes[] = {
        {1, 1}, {3, 5}, {1 << 16, 1 << 16}, {1, INT64_C(1) << 34}, {INT64_C(1) << 34, 1}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (size_t j = 0; j < COUNT_OF(methods); j++) {
            td_tensor x = shape_only(TD_FLOAT32, SHAPE(sizes[i].height, sizes[i].width));
            for (size_t k = 0; k < 2; k++) {
                td_tensor small = shape_only(TD_FLOAT32, SHAPE(sizes[k].height, sizes[k].width));
                expect_bounded_work(resize(x, sizes[k], methods[j]), 128 << 20);
                expect_bounded_work(resize_backward(x, sizes[k], methods[j]), 128 << 20);
                expect_bounded_work(resize(small, sizes[i], methods[j]), 0);
                expect_bounded_work(resize_backward(small, sizes[i], methods[j]), 0);
            }
        }
    }
}

TEST(so_is_that_of_many_long_sums) {
    td_tensor grad = shape_only(TD_FLOAT32, SHAPE(100000000, 1));
    expect_bounded_work(
        resize_backward(grad, (pair){1, 5000000}, (method){"bicubic", .antialias = true}),
        SIZE_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference),
        cmocka_unit_test(large_and_odd_factors),
        cmocka_unit_test(many_long_rows),
        cmocka_unit_test(many_small_planes),
        cmocka_unit_test(a_single_row_has_the_bits_that_it_has_in_a_batch),
        cmocka_unit_test(single_columns),
        cmocka_unit_test(nearest_copies_any_value),
        cmocka_unit_test(nearest_takes_every_dtype),
        cmocka_unit_test(the_same_size_changes_nothing),
        cmocka_unit_test(an_output_on_an_input_ignores_its_neighbours),
        cmocka_unit_test(onnx_filters_match_the_reference),
        cmocka_unit_test(onnx_rounds_as_it_is_told),
        cmocka_unit_test(a_nan_stays_near_its_element),
        cmocka_unit_test(known_values),
        cmocka_unit_test(nearest_at_an_exact_boundary),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
        cmocka_unit_test(so_is_that_of_many_long_sums),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
