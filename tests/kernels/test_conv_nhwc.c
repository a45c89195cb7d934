#include "tests/kernels/reference_conv.h"
#include "tests/kernels/runner.h"

#include <math.h>

static call pack(const layer_case *given, td_tensor weight) {
    return CALL("pack_filters", tensor_arg("weight", weight), integer_arg("groups", given->groups));
}

static call convolve(const layer_case *given, td_tensor x, argument packed) {
    return with_layer(CALL("conv_nhwc", tensor_arg("x", x), packed,
                           integer_arg("filters", given->groups * given->outputs),
                           pair_arg("kernel", given->window.kernel)),
                      given);
}

/* Gives the call a random epilogue, and applies that to `y`. */
static call with_random_epilogue(call made, td_tensor y) {
    td_tensor bias = random_tensor(TD_FLOAT32, SHAPE(y.shape[1]));
    td_tensor residual = random_tensor(TD_FLOAT32, shape_of(y));
    bool has_bias = random_chance(0.7), has_residual = random_chance(0.4);
    bool is_last = has_residual && random_chance(0.5);
    int64_t activation = random_between(0, 2), plane = td_axes_count(&y, 2, 4);
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++) {
        double addend = has_residual ? get_element(residual, i) : 0;
        double sum = get_element(y, i) +
                     (has_bias ? get_element(bias, i / plane % y.shape[1]) : 0) +
                     (is_last ? 0 : addend);
        double results[] = {sum, fmax(sum, 0), sum / (1 + exp(-sum))};
        set_element(y, i, results[activation] + (is_last ? addend : 0));
    }
    if (has_bias)
        made = with_arg(made, tensor_arg("bias", bias));
    if (has_residual)
        made = with_arg(with_arg(made, tensor_arg("residual", residual)),
                        bool_arg("residual_last", is_last));
    return with_arg(made,
                    text_arg("activation", (const char *[]){"none", "relu", "silu"}[activation]));
}

/* Outside a model, the harness requires the same bits of any strides. In one, it has the result
 * written into a concat. */
static void expect_layer(layer_case given) {
    layer_tensors in = make_tensors(&given, TD_FLOAT32, random_tensor);
    td_tensor wanted = naive_layer(&given, in).y;
    call packing = pack(&given, in.weight);
    call made =
        with_random_epilogue(convolve(&given, in.x, tensor_arg("weight", in.weight)), wanted);
    made.in_model = random_chance(0.5);
    for (isa set = ISA_BASELINE; set < ISA_COUNT; set++) {
        if (!isa_available(set))
            continue;
        td_tensor packed;
        td_error error;
        assert_true(run_calls(&packing, 1, set, RUN_SCATTERED, &packed, &error));
        expect_result_on(set, with_arg(made, tensor_arg("weight", packed)), wanted, CLOSE);
    }
    free_tensors();
}

static void expect_layers(const layer_case *cases, size_t count) {
    for (size_t i = 0; i < count; i++)
        expect_layer(cases[i]);
}

TEST(matches_the_reference_on_any_window) {
    for (int round = 0; round < 120; round++)
        expect_layer(with_random_window((layer_case){random_between(round % 10 != 0, 2),
                                                     random_between(1, 3), random_between(1, 7),
                                                     random_between(1, 20)}));
    const layer_case cases[] = {square(1, 1, 600, 70, 4, 2, 1, 1), square(1, 1, 5, 9, 12, 11, 1, 2),
                                square(2, 2, 60, 81, 4, 3, 3, 1), square(1, 1, 5, 3, 70, 2, 1, 0)};
    expect_layers(cases, COUNT_OF(cases));
}

TEST(matches_the_reference_on_pointwise_layers) {
    const layer_case cases[] = {
        square(2, 1, 16, 96, 9, 1, 1, 0),   square(1, 1, 1100, 24, 5, 1, 1, 0),
        square(3, 1, 100, 130, 7, 1, 1, 0), square(2, 1, 96, 97, 7, 1, 2, 1),
        square(1, 1, 800, 100, 1, 1, 1, 0), square(5, 1, 24, 1, 1, 1, 1, 0),
        square(2, 3, 20, 40, 6, 1, 2, 0),   square(1, 1, 80, 600, 3, 1, 1, 0),
    };
    expect_layers(cases, COUNT_OF(cases));
}

TEST(matches_the_reference_on_first_layers) {
    for (int round = 0; round < 40; round++) {
        int64_t kernel = random_between(1, 8);
        layer_case given = square(random_between(1, 2), 1, random_between(1, 4),
                                  random_between(1, 20), 8, kernel, random_between(1, kernel), 0);
        given.size.width = random_between(8, 50);
        given.window.pads = random_pads(round % 8 ? 3 : 20);
        expect_layer(given);
    }
    expect_layer((layer_case){1, 1, 1, 70, {1, 9000}, {{1, 10}, {1, 5}, {1, 1}}});
    expect_layer(square(1, 1, 3, 65, 32, 16, 16, 0));
    expect_layer((layer_case){23, 1, 1, 258, {1, 768}, {{1, 256}, {1, 128}, {1, 1}, {0, 0, 3, 0}}});
}

TEST(matches_the_reference_on_depthwise_layers) {
    for (int round = 0; round < 60; round++) {
        int64_t kernel = 3 + 2 * (round % 3);
        layer_case given = square(1 + (round % 4 == 0), random_between(14, 50), 1, 1, 7, kernel,
                                  1 + round % 2, kernel / 2);
        given.size.width = random_between(7, 32);
        if (round % 5 == 0)
            given.window.pads = random_pads(kernel);
        expect_layer(round % 7 ? given : with_random_window(given));
    }
    const layer_case cases[] = {square(1, 500, 1, 1, 7, 5, 1, 2), square(1, 17, 1, 1, 64, 3, 1, 1),
                                square(1, 16, 1, 1, 10, 33, 1, 16)};
    expect_layers(cases, COUNT_OF(cases));
}

TEST(matches_the_reference_on_narrow_groups) {
    const int64_t widths[][2] = {{1, 2}, {1, 3}, {1, 15}, {2, 2}, {3, 4}, {4, 4}, {5, 8}, {8, 8}};
    for (size_t i = 0; i < 4 * COUNT_OF(widths); i++)
        expect_layer(with_random_window(
            (layer_case){1, random_between(2, 11), widths[i / 4][0], widths[i / 4][1]}));
    for (int64_t width = 2; width <= 8; width *= 2) {
        expect_layer(square(1, 9, width, width, 16, 3, 1, 1));
        expect_layer(square(1, 11, width, width, 15, 3, 2, 1));
    }
}

TEST(matches_the_reference_on_layers_for_winograd) {
    for (int round = 0; round < 24; round++) {
        layer_case given =
            square(1 + (round % 4 == 0), 1 + (round % 5 == 0), random_between(16, 35),
                   random_between(16, 35), 0, round % 3 ? 3 : 5, round % 3 == 1 ? 2 : 1, 0);
        given.size = (pair){random_between(7, 16), random_between(12, 24)};
        given.window.pads = random_pads(round % 7);
        expect_layer(given);
    }
    const layer_case cases[] = {square(1, 1, 16, 16, 38, 3, 1, 1), square(1, 1, 70, 70, 7, 3, 1, 1),
                                square(1, 1, 17, 260, 11, 3, 1, 1),
                                square(1, 1, 48, 65, 31, 3, 2, 1)};
    expect_layers(cases, COUNT_OF(cases));
}

static layer_case one_row(int64_t inputs, int64_t outputs, int64_t length, int64_t kernel,
                          int64_t dilation) {
    return (layer_case){
        1,
        1,
        inputs,
        outputs,
        {1, length},
        {{1, kernel}, {1, 1}, {1, dilation}, {0, 0, kernel / 2 * dilation, kernel / 2}}};
}

TEST(matches_the_reference_on_windows_of_one_row) {
    for (int round = 0; round < 24; round++) {
        layer_case given = one_row(random_between(16, 40), random_between(17, 80),
                                   random_between(100, 150), 2 + round % 12, random_between(1, 7));
        given.images = random_between(1, 2);
        given.size.height = 1 + (round % 5 == 0);
        expect_layer(given);
    }
    const layer_case cases[] = {one_row(300, 70, 90, 4, 2), one_row(20, 300, 210, 3, 1)};
    expect_layers(cases, COUNT_OF(cases));
}

TEST(matches_the_reference_on_a_few_filters) {
    for (int round = 0; round < 12; round++) {
        int64_t inputs = random_between(16, 40), filters = round % 2 ? 1 : random_between(2, 4);
        expect_layer(round % 3 ? one_row(inputs, filters, random_between(270, 600), 7, 2)
                               : square(2, 1, inputs, filters, 35, 3, random_between(1, 2), 1));
    }
}

enum { WINOGRAD_LAYERS = 7 };

static layer_case winograd_layer(int round) {
    const layer_case cases[WINOGRAD_LAYERS] = {
        square(2, 1, 16, 20, 18, 3, 1, 1), square(1, 2, 40, 70, 33, 3, 1, 0),
        square(1, 1, 70, 260, 7, 3, 1, 1), square(1, 1, 16, 16, 13, 5, 1, 2),
        square(1, 1, 48, 65, 31, 3, 2, 1), one_row(32, 70, 401, 7, 5),
        one_row(40, 64, 299, 5, 1)};
    return cases[(size_t)round % COUNT_OF(cases)];
}

/* The result, once it is seen to have the same bits however the work is cut. */
static td_tensor compute_layer(const layer_case *given, layer_tensors in) {
    call made = convolve(given, in.x, tensor_arg("weight", compute(pack(given, in.weight))));
    td_tensor result = compute(made);
    expect_result_on(isa_best(), made, result, EXACT);
    return result;
}

/* Every 64th filter is untrained, and the others look trained. */
TEST(takes_no_error_from_other_windows_unless_the_filter_looks_trained) {
    for (int round = 0; round < WINOGRAD_LAYERS * UNTRAINED_KINDS; round++) {
        layer_case given = winograd_layer(round);
        layer_tensors in = make_tensors(&given, TD_FLOAT32, random_tensor);
        in.x = spotted(TD_FLOAT32, shape_of(in.x));
        int64_t size = td_axes_count(&in.weight, 1, 4);
        for (int64_t first = 0; first < td_tensor_count(&in.weight); first += 64 * size)
            make_untrained(in.weight, (range){first, first + size},
                           (untrained_kind)(round / WINOGRAD_LAYERS));
        td_tensor got = compute_layer(&given, in), wanted = naive_layer(&given, in).y;
        expect_own_terms(got, wanted, naive_layer(&given, absolute(in)).y, 64);
        free_tensors();
    }
}

TEST(keeps_a_pixel_without_data_to_the_windows_that_hold_it) {
    for (int round = 0; round < 2 * WINOGRAD_LAYERS; round++) {
        layer_case given = winograd_layer(round);
        layer_tensors in = make_tensors(&given, TD_FLOAT32, random_tensor);
        spoil_pixels(in.x);
        expect_unspoilt(compute_layer(&given, in), naive_layer(&given, in).y);
        free_tensors();
    }
}

TEST(takes_windows_far_larger_than_the_image) {
    const int64_t far = INT64_C(1) << 39;
    const layer_case cases[] = {square(2, 20, 1, 1, 9, 3, 1, far), square(2, 1, 3, 5, 9, 3, 1, far),
                                square(2, 1, 20, 20, 9, 3, 1, far)};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        layer_case dilated = cases[i], strided = cases[i];
        dilated.window.dilation = strided.window.stride = (pair){far, far};
        expect_layer(dilated);
        expect_layer(strided);
    }
}

TEST(gives_a_sample_the_same_bits_in_any_batch) {
    const layer_case cases[] = {
        square(9, 1, 128, 256, 7, 3, 1, 1),
        square(9, 1, 64, 64, 2, 3, 1, 1),
        square(5, 1, 64, 64, 14, 3, 2, 1),
        square(5, 1, 900, 128, 7, 1, 1, 0),
        square(5, 1, 600, 40, 7, 1, 1, 0),
        square(4, 72, 1, 1, 30, 3, 1, 1),
        square(3, 1, 3, 16, 40, 3, 2, 1),
        (layer_case){9, 1, 64, 64, {1, 9}, {{1, 3}, {1, 1}, {1, 1}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        layer_tensors in = make_tensors(&cases[i], TD_FLOAT32, random_tensor);
        td_tensor packed = compute(pack(&cases[i], in.weight));
        expect_batch_invariant(convolve(&cases[i], in.x, tensor_arg("weight", packed)));
        free_tensors();
    }
}

TEST(refuses_shapes_that_do_not_fit) {
    layer_case given = square(2, 2, 3, 20, 6, 3, 1, 0);
    layer_tensors in = make_tensors(&given, TD_FLOAT32, zeros);
    call made = convolve(&given, in.x, tensor_arg("weight", compute(pack(&given, in.weight))));
    expect_refusal(with_arg(made, integer_arg("kernel", 2)), TD_INVALID_ARGUMENT,
                   "weight: expected the shape");
    expect_refusal(with_arg(made, integer_arg("groups", 4)), TD_INVALID_ARGUMENT, "channels of x");
    expect_refusal(with_arg(made, integer_arg("filters", 41)), TD_INVALID_ARGUMENT,
                   "channels of the result");
    expect_refusal(with_arg(made, tensor_arg("x", zeros(TD_FLOAT32, SHAPE(1, 1, 6, 6, 6)))),
                   TD_INVALID_ARGUMENT, "[N, C, H, W]");
    expect_refusal(pack(&given, zeros(TD_FLOAT32, SHAPE(2, 0, 3, 3))), TD_INVALID_ARGUMENT,
                   "1 to 65536 weights");
    expect_refusal(pack(&given, zeros(TD_FLOAT32, SHAPE(2, 1, 257, 256))), TD_INVALID_ARGUMENT,
                   "1 to 65536 weights");
    free_tensors();
}

TEST(bounds_the_work_of_extreme_shapes) {
    const int64_t million = 1 << 20;
    const layer_case cases[] = {
        square(million << 10, 1, 1, 1, 1, 1, 1, 0), square(1, million, 1, 1, 4, 3, 1, 1),
        square(1, 1, 1, 1, 1, 3, 1, million / 64),  square(1, 1, 16, 16, million / 64, 3, 1, 1),
        square(1, 16, 1, 1, 512, 256, 1, 0),        square(1, 1, 1, 1, 4096, 256, 1, 0),
        square(4, 1, 7000, 16, 16, 3, 1, 1),        square(4, 1, 16, 20000, 16, 3, 1, 1),
        square(1, 1, 65536, 96, 32, 1, 2, 0),       square(1, 4, 8, 8, 512, 90, 1, 0),
        one_row(32, 32, million << 10, 7, 12),      one_row(16, 64, million, 4000, 1),
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        layer_tensors in = make_tensors(&cases[i], TD_FLOAT32, shape_only);

        td_tensor packed = shape_only(
            TD_FLOAT32, shape_of(compute(pack(&cases[i], zeros(TD_FLOAT32, shape_of(in.weight))))));
        expect_bounded_work(pack(&cases[i], in.weight), td_tensor_bytes(&packed) + (1 << 20));
        size_t copies = td_tensor_bytes(&in.x) + td_tensor_bytes(&in.y);
        expect_bounded_work(convolve(&cases[i], in.x, tensor_arg("weight", packed)),
                            copies + (16 << 20));
        free_tensors();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference_on_any_window),
        cmocka_unit_test(matches_the_reference_on_pointwise_layers),
        cmocka_unit_test(matches_the_reference_on_first_layers),
        cmocka_unit_test(matches_the_reference_on_depthwise_layers),
        cmocka_unit_test(matches_the_reference_on_narrow_groups),
        cmocka_unit_test(matches_the_reference_on_layers_for_winograd),
        cmocka_unit_test(matches_the_reference_on_windows_of_one_row),
        cmocka_unit_test(matches_the_reference_on_a_few_filters),
        cmocka_unit_test(takes_no_error_from_other_windows_unless_the_filter_looks_trained),
        cmocka_unit_test(keeps_a_pixel_without_data_to_the_windows_that_hold_it),
        cmocka_unit_test(takes_windows_far_larger_than_the_image),
        cmocka_unit_test(gives_a_sample_the_same_bits_in_any_batch),
        cmocka_unit_test(refuses_shapes_that_do_not_fit),
        cmocka_unit_test(bounds_the_work_of_extreme_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
