#include "tests/kernels/reference_conv.h"
#include "tests/kernels/runner.h"

#include <math.h>

static call forward(const layer_case *given, layer_tensors in) {
    return with_layer(CALL("conv", tensor_arg("x", in.x), tensor_arg("weight", in.weight)), given);
}

static call input_gradient(const layer_case *given, layer_tensors in) {
    return with_layer(CALL("conv_backward_input", tensor_arg("grad", in.y),
                           tensor_arg("weight", in.weight), pair_arg("size", given->size)),
                      given);
}

static call weight_gradient(const layer_case *given, layer_tensors in) {
    return with_layer(CALL("conv_backward_weight", tensor_arg("x", in.x), tensor_arg("grad", in.y),
                           pair_arg("kernel", given->window.kernel)),
                      given);
}

static void expect_layer(layer_case given, td_dtype dtype) {
    layer_tensors in = make_tensors(&given, dtype, random_tensor), wanted = naive_layer(&given, in);
    call made = forward(&given, in);
    if (random_chance(0.5)) {
        td_tensor bias = random_tensor(dtype, SHAPE(in.y.shape[1]));
        made = with_arg(made, tensor_arg("bias", bias));
        int64_t plane = td_axes_count(&in.y, 2, 4);
        for (int64_t i = 0, count = td_tensor_count(&in.y); i < count; i++)
            set_element(wanted.y, i,
                        get_element(wanted.y, i) + get_element(bias, i / plane % in.y.shape[1]));
    }
    expect_result(made, wanted.y, LOOSE / 2);
    expect_result(input_gradient(&given, in), wanted.x, LOOSE / 2);
    expect_result(weight_gradient(&given, in), wanted.weight, LOOSE / 2);
    free_tensors();
}

TEST(matches_the_reference_on_any_window) {
    for (int round = 0; round < 250; round++) {
        layer_case given = {random_between(round % 10 != 0, 3), random_between(1, 3),
                            random_between(round % 11 != 0, 5),
                            random_between(round % 13 != 0, 19)};
        expect_layer(with_random_window(given), random_dtype(false));
    }
}

TEST(matches_the_reference_on_depthwise_layers) {
    for (int round = 0; round < 200; round++) {
        layer_case given = {random_between(1, 3), random_between(1, 5), 1, 1 + (round % 4 == 0)};
        expect_layer(with_random_window(given), random_dtype(false));
    }
    expect_layer(square(1, 2, 1, 1, 300, 3, 1, 1), TD_FLOAT32);
    expect_layer(square(2, 1, 1, 1, 301, 5, 2, 2), TD_FLOAT64);
    expect_layer(square(2, 300, 1, 1, 7, 7, 1, 3), TD_FLOAT32);
    expect_layer(square(1, 2, 1, 2, 20, 33, 1, 16), TD_FLOAT32);
    expect_layer((layer_case){1, 2, 1, 1, {2, 700}, {{1, 600}, {1, 1}, {1, 1}}}, TD_FLOAT32);
}

TEST(matches_the_reference_on_depthwise_layers_of_many_small_planes) {
    for (int round = 0; round < 60; round++) {
        layer_case given = square(random_between(1, 2), random_between(16, 50), 1, 1,
                                  random_between(7, round % 2 ? 14 : 30), 3 + round % 3 * 2,
                                  1 + round / 3 % 2, round % 5);
        expect_layer(round % 4 ? given : with_random_window(given), TD_FLOAT32);
    }
}

static layer_case dilated(layer_case given, pair dilation) {
    given.window.dilation = dilation;
    return given;
}

TEST(matches_the_reference_on_dilated_layers_for_winograd) {
    for (int round = 0; round < 24; round++) {
        pair dilation = {1 + round % 8, random_between(1, 9)};
        layer_case given = square(random_between(1, 2), 1, random_between(24, 35),
                                  random_between(24, 35), 0, round % 3 ? 3 : 5, 1, 0);
        given.size = (pair){4 * dilation.height + random_between(3, 12),
                            4 * dilation.width + random_between(3, 30)};
        given.window.pads = random_pads(round % 9);
        expect_layer(dilated(given, dilation), TD_FLOAT32);
    }
}

TEST(matches_the_reference_on_layers_for_winograd) {
    for (int round = 0; round < 50; round++) {
        layer_case given = square(random_between(1, 3), 1 + (round % 5 == 0), random_between(7, 35),
                                  random_between(7, 35), 0, round % 3 ? 3 : 5, 1, 0);
        given.size = (pair){random_between(5, 18), random_between(5, 27)};
        given.window.pads = random_pads(round % 7);
        expect_layer(given, TD_FLOAT32);
    }
    expect_layer(square(2, 1, 150, 140, 9, 3, 1, 1), TD_FLOAT32);
    /* Small tiles serve one image from 6x6 to 8x8, and any number of 2x2. */
    for (int64_t size = 4; size <= 9; size++)
        expect_layer(square(1, 2, 9, 17, size, 3, 1, 1), TD_FLOAT32);
    expect_layer(square(50, 1, 8, 9, 2, 3, 1, 1), TD_FLOAT32);
    expect_layer(square(1, 1, 130, 20, 7, 3, 1, 1), TD_FLOAT32);
    expect_layer(square(1, 1, 16, 16, 70, 3, 1, 1), TD_FLOAT32);
    layer_case wide = square(1, 1, 16, 17, 4, 3, 1, 1);
    wide.size.width = 530;
    expect_layer(wide, TD_FLOAT32);
}

TEST(matches_the_reference_across_blocks) {
    const layer_case cases[] = {
        square(2, 1, 257, 20, 17, 1, 1, 0), square(1, 1, 5, 390, 6, 1, 1, 0),
        square(70, 1, 30, 9, 2, 3, 1, 1),   square(3, 2, 33, 40, 14, 3, 2, 1),
        square(1, 1, 3, 16, 60, 7, 2, 3),   square(2, 1, 20, 24, 15, 1, 2, 0),
        square(1, 1, 3, 8, 64, 16, 16, 0),  square(1, 1, 2, 2, 280, 2, 1, 0),
        square(1, 1, 4000, 2, 5, 5, 1, 0),  square(1, 1, 2, 3000, 6, 4, 2, 0),
        square(1, 1, 1, 1, 40, 39, 1, 0),   square(300, 1, 9, 10, 1, 1, 1, 0),
        square(1, 2, 2, 2, 20, 17, 1, 8),   square(1, 1, 2, 1, 45, 35, 2, 0),
        square(1, 1, 2, 13, 270, 3, 2, 1),
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect_layer(cases[i], TD_FLOAT32);
        expect_layer(cases[i], TD_FLOAT64);
    }
}

TEST(takes_windows_far_larger_than_the_image) {
    const int64_t far = INT64_C(1) << 39;
    for (int64_t inputs = 1; inputs <= 2; inputs++) {
        layer_case given = square(2, 2, inputs, inputs, 9, 3, 1, far);
        given.window.dilation = (pair){far, far};
        expect_layer(given, TD_FLOAT32);
        expect_layer(square(2, 2, inputs, inputs, 9, 3, far, far), TD_FLOAT32);
    }
}

static void expect_same_bits(td_tensor got, td_tensor wanted) {
    assert_memory_equal(got.data, wanted.data, td_tensor_bytes(&wanted));
}

TEST(applies_its_epilogue_with_the_bits_of_separate_operators) {
    const layer_case cases[] = {
        square(2, 1, 40, 7, 9, 3, 2, 1),  square(2, 1, 20, 20, 13, 3, 1, 1),
        square(2, 5, 1, 1, 11, 3, 2, 1),  square(1, 1, 4000, 2, 5, 5, 1, 0),
        square(40, 2, 2, 3, 30, 2, 1, 0), square(1, 1, 2, 9, 300, 1, 1, 1),
        square(2, 21, 1, 1, 9, 3, 1, 1),
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        layer_tensors in = make_tensors(&cases[i / 2], TD_FLOAT32, random_tensor);
        set_element(in.x, 3, NAN);
        td_tensor scale = random_tensor(TD_FLOAT32, SHAPE(in.y.shape[1], 1, 1));
        td_tensor bias = random_tensor(TD_FLOAT32, shape_of(scale));
        call fused = forward(&cases[i / 2], in);
        td_tensor y = compute(fused);
        if (i % 2) {
            y = compute(CALL("mul", tensor_arg("a", y), tensor_arg("b", scale)));
            fused = with_arg(fused, tensor_arg("scale", scale));
        }
        y = compute(CALL("add", tensor_arg("a", y), tensor_arg("b", bias)));
        y = compute(CALL("add", tensor_arg("a", y), tensor_arg("b", in.y)));
        y = compute(CALL(i % 2 ? "silu" : "relu", tensor_arg("x", y)));
        bias.rank = 1;
        fused = with_arg(with_arg(fused, tensor_arg("bias", bias)), tensor_arg("residual", in.y));
        fused = with_arg(fused, text_arg("activation", i % 2 ? "silu" : "relu"));
        expect_same_bits(compute(fused), y);
        expect_result(fused, y, LOOSE);
        free_tensors();
    }
}

/* Small whole numbers have exact sums, which Winograd's transforms would round. */
TEST(is_exact_with_the_direct_algorithm) {
    layer_case given = square(2, 1, 16, 16, 16, 3, 1, 1);
    layer_tensors in = make_tensors(&given, TD_FLOAT32, random_tensor);
    const td_tensor tensors[] = {in.x, in.weight, in.y};
    for (size_t t = 0; t < COUNT_OF(tensors); t++) {
        for (int64_t i = 0; i < td_tensor_count(&tensors[t]); i++)
            set_element(tensors[t], i, (double)random_between(-50, 50));
    }
    layer_tensors wanted = naive_layer(&given, in);
    argument direct = text_arg("algorithm", "direct");
    expect_result(with_arg(forward(&given, in), direct), wanted.y, EXACT);
    expect_result(with_arg(input_gradient(&given, in), direct), wanted.x, EXACT);
    expect_result(with_arg(weight_gradient(&given, in), direct), wanted.weight, EXACT);
    expect_refusal(with_arg(forward(&given, in), text_arg("algorithm", "fft")), TD_INVALID_ARGUMENT,
                   "direct");
    free_tensors();
}

enum { WINOGRAD_LAYERS = 6 };

static layer_case winograd_layer(int round) {
    const layer_case cases[WINOGRAD_LAYERS] = {
        square(2, 1, 16, 20, 18, 3, 1, 1),
        square(1, 2, 9, 70, 33, 3, 1, 0),
        square(3, 1, 140, 17, 7, 3, 1, 1),
        square(1, 1, 16, 16, 13, 5, 1, 2),
        square(1, 1, 70, 140, 12, 3, 1, 1),
        dilated(square(2, 1, 32, 40, 23, 3, 1, 3), (pair){3, 2})};
    return cases[round % WINOGRAD_LAYERS];
}

/* The result, once it is seen to have the same bits however the work is cut. */
static td_tensor compute_in_every_manner(call made) {
    td_tensor result = compute(made);
    expect_result_on(isa_best(), made, result, EXACT);
    return result;
}

TEST(takes_no_error_from_other_windows_unless_the_weights_look_trained) {
    for (int round = 0; round < WINOGRAD_LAYERS * UNTRAINED_KINDS; round++) {
        layer_case given = winograd_layer(round);
        layer_tensors in = make_tensors(&given, TD_FLOAT32, spotted);
        in.weight = random_tensor(TD_FLOAT32, shape_of(in.weight));
        make_untrained(in.weight, (range){0, td_tensor_count(&in.weight)},
                       (untrained_kind)(round / WINOGRAD_LAYERS));
        layer_tensors wanted = naive_layer(&given, in), sizes = naive_layer(&given, absolute(in));
        expect_own_terms(compute_in_every_manner(forward(&given, in)), wanted.y, sizes.y, 1);
        expect_own_terms(compute_in_every_manner(input_gradient(&given, in)), wanted.x, sizes.x, 1);
        expect_own_terms(compute_in_every_manner(weight_gradient(&given, in)), wanted.weight,
                         sizes.weight, 1);
        free_tensors();
    }
}

TEST(keeps_a_pixel_without_data_to_the_windows_that_hold_it) {
    for (int round = 0; round < 2 * WINOGRAD_LAYERS; round++) {
        layer_case given = winograd_layer(round);
        layer_tensors in = make_tensors(&given, TD_FLOAT32, random_tensor);
        spoil_pixels(round < WINOGRAD_LAYERS ? in.x : in.y);
        layer_tensors wanted = naive_layer(&given, in);
        expect_unspoilt(compute_in_every_manner(forward(&given, in)), wanted.y);
        expect_unspoilt(compute_in_every_manner(input_gradient(&given, in)), wanted.x);
        /* A spoilt gradient times the padding is NaN, which the reference skips. */
        if (round < WINOGRAD_LAYERS)
            expect_unspoilt(compute_in_every_manner(weight_gradient(&given, in)), wanted.weight);
        free_tensors();
    }
}

/* Too large for the reference, so the forward pass and each gradient check one another. */
TEST(streams_results_that_are_larger_than_a_span) {
    const layer_case cases[] = {square(1, 1, 16, 17, 260, 3, 1, 1),
                                square(1, 1, 2, 2, 730, 2, 1, 1), square(1, 1, 1, 1, 1030, 3, 1, 1),
                                square(1, 1, 8, 8, 370, 5, 1, 2)};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        layer_tensors in = make_tensors(&cases[i], TD_FLOAT32, random_tensor);
        call made = forward(&cases[i], in);
        expect_result(made, compute(made), LOOSE);
        call backward = input_gradient(&cases[i], in);
        expect_result(backward, compute(backward), LOOSE);
        expect_adjoint(made, in.x, backward, in.y);
        expect_adjoint(made, in.weight, weight_gradient(&cases[i], in), in.y);
        free_tensors();
    }
}

/* It has so many parts that they are added up in two phases. */
TEST(sums_millions_of_images) {
    layer_case given = square(4300000, 1, 1, 1, 1, 1, 1, 0);
    td_tensor threes = filled(TD_FLOAT32, SHAPE(given.images, 1, 1, 1), 3);
    td_tensor sum = compute(weight_gradient(&given, (layer_tensors){.x = threes, .y = threes}));
    assert_true(fabs(get_element(sum, 0) - 9 * (double)given.images) <= 4);
    free_tensors();
}

TEST(refuses_shapes_that_do_not_fit) {
    layer_case given = square(2, 2, 3, 4, 6, 3, 1, 0);
    layer_tensors in = make_tensors(&given, TD_FLOAT32, zeros);
    td_tensor three = zeros(TD_FLOAT32, SHAPE(3)), one_image = zeros(TD_FLOAT32, SHAPE(8, 4, 4));
    const struct {
        call made;
        argument changed;
        const char *message;
    } cases[] = {
        {forward(&given, in), integer_arg("groups", 3), "does not divide the 8 channels"},
        {forward(&given, in), integer_arg("groups", 1), "the 6 channels of x"},
        {forward(&given, in), integer_arg("groups", 0), "groups"},
        {forward(&given, in), integer_arg("dilation", 3), "does not fit"},
        {forward(&given, in), tensor_arg("bias", three), "bias: expected the shape [8]"},
        {forward(&given, in), tensor_arg("weight", three), "[O, C/groups, KH, KW]"},
        {forward(&given, in), tensor_arg("x", three), "x:"},
        {input_gradient(&given, in), integer_arg("size", 7), "[2, 8, 5, 5]"},
        {weight_gradient(&given, in), tensor_arg("grad", one_image), "[2, 8, 4, 4]"},
        {weight_gradient(&given, in), integer_arg("groups", 4), "channels of x"},
        {weight_gradient(&given, in), integer_arg("groups", 3), "channels of grad"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(with_arg(cases[i].made, cases[i].changed), TD_INVALID_ARGUMENT,
                       cases[i].message);
    expect_refusal(with_arg(forward(&given, in), integer_arg("pads", 1 << 30)), TD_TOO_LARGE,
                   "the result");
    free_tensors();
}

TEST(bounds_the_work_of_extreme_shapes) {
    const int64_t million = 1 << 20;
    const layer_case cases[] = {
        square(million << 18, 1, 1, 1, 1, 1, 1, 0),
        square(1, million << 10, 1, 1, 4, 3, 1, 1),
        square(1, 1, 1, 1, 1, 3, 1, million / 4),
        square(1, 1, 16, 16, million / 8, 3, 1, 1),
        square(1, 1, 1, 1, 4096, 300, 1, 0),
        square(1, 1, 2, 2, 4096, 2048, 2048, 0),
        square(4, 1, million, 16, 16, 3, 1, 1),
        square(4, 1, 16, million, 16, 3, 1, 1),
        square(1, 1, 2, 2, million / 2, 1, 4096, 0),
        square(million, 1, 0, 1, 1024, 1, 1, 0),
        square(2, 2, 1, 8, 4096, 128, 1, 0),
        square(million, 64, 1, 1, 32, 31, 3, 45),
        dilated(square(4, 1, 512, 512, 256, 3, 1, 8), (pair){8, 6}),
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        layer_tensors in = make_tensors(&cases[i], TD_FLOAT32, shape_only);
        size_t x = td_tensor_bytes(&in.x), y = td_tensor_bytes(&in.y);
        size_t allowed = (64 << 20) + 5 * td_tensor_bytes(&in.weight);
        expect_bounded_work(forward(&cases[i], in), allowed);
        expect_bounded_work(input_gradient(&cases[i], in), allowed);
        expect_bounded_work(weight_gradient(&cases[i], in), allowed + (x + y) / 16);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference_on_any_window),
        cmocka_unit_test(matches_the_reference_on_depthwise_layers),
        cmocka_unit_test(matches_the_reference_on_depthwise_layers_of_many_small_planes),
        cmocka_unit_test(matches_the_reference_on_dilated_layers_for_winograd),
        cmocka_unit_test(matches_the_reference_on_layers_for_winograd),
        cmocka_unit_test(matches_the_reference_across_blocks),
        cmocka_unit_test(takes_windows_far_larger_than_the_image),
        cmocka_unit_test(applies_its_epilogue_with_the_bits_of_separate_operators),
        cmocka_unit_test(is_exact_with_the_direct_algorithm),
        cmocka_unit_test(takes_no_error_from_other_windows_unless_the_weights_look_trained),
        cmocka_unit_test(keeps_a_pixel_without_data_to_the_windows_that_hold_it),
        cmocka_unit_test(streams_results_that_are_larger_than_a_span),
        cmocka_unit_test(sums_millions_of_images),
        cmocka_unit_test(refuses_shapes_that_do_not_fit),
        cmocka_unit_test(bounds_the_work_of_extreme_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
