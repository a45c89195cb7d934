/* linear and conv_nhwc with weights and arithmetic of fewer bits. */
#include "tests/kernels/reference_conv.h"
#include "tests/kernels/runner.h"

#include <math.h>
#include <string.h>

/* A product: x is [M, K] and b is [K, N]. `scales` and `quantization` may be absent. */
typedef struct {
    const char *operands;
    td_tensor x, b, scales, quantization;
    int64_t group;
} product;

static call with_packing(call made, const product *given) {
    made = with_arg(made, text_arg("operands", given->operands));
    return given->group ? with_arg(made, integer_arg("group", given->group)) : made;
}

static call with_tensor(call made, const char *name, td_tensor tensor) {
    return tensor.dtype ? with_arg(made, tensor_arg(name, tensor)) : made;
}

static td_tensor compute_on(isa set, call made) {
    td_tensor result;
    td_error error;
    if (!run_calls(&made, 1, set, RUN_SCATTERED, &result, &error))
        fail_msg("%s: %s", describe_call(&made), error.message);
    return result;
}

/* The call of `multiply` with what `pack` makes. */
static call with_weights(isa set, const product *given, call pack, call multiply) {
    td_tensor packed =
        compute_on(set, with_tensor(with_packing(pack, given), "scales", given->scales));
    multiply = with_tensor(with_packing(multiply, given), "quantization", given->quantization);
    return with_arg(multiply, tensor_arg("weight", packed));
}

static call linear_on(isa set, const product *given) {
    return with_weights(
        set, given, CALL("pack_matrix", tensor_arg("b", given->b)),
        CALL("linear", tensor_arg("x", given->x), integer_arg("columns", given->b.shape[1])));
}

/* Runs the statement that follows on each instruction `set`: without its dot products, with them,
 * and with spare adders too. */
#define FOR_EACH_KERNEL()                                                           \
    for (int kind = 0, set = ISA_BASELINE; set < ISA_COUNT; kind++, set = kind / 3) \
        if (isa_pretend(kind % 3 == 0, kind % 3 == 2), isa_available((isa)set))

static td_tensor quantized(td_tensor x, td_tensor quantization) {
    td_tensor result = zeros(TD_FLOAT32, shape_of(x));
    for (int64_t i = 0; i < td_tensor_count(&x); i++) {
        float value = (float)get_element(x, i);
        if (quantization.dtype) {
            float scale = (float)get_element(quantization, 0),
                  zero = (float)get_element(quantization, 1);
            value = (fminf(fmaxf(nearbyintf(value / scale) + zero, 0), 255) - zero) * scale;
        }
        set_element(result, i, value);
    }
    return result;
}

static td_tensor naive_product(const product *given) {
    int64_t k = given->b.shape[0], n = given->b.shape[1];
    td_tensor x = quantized(given->x, given->quantization);
    td_tensor result = zeros(TD_FLOAT32, SHAPE(x.shape[0], n));
    const float *xs = x.data, *bs = given->b.data, *scales = given->scales.data;
    for (int64_t i = 0; i < td_tensor_count(&result); i++) {
        double sum = 0;
        for (int64_t step = 0; step < k; step++) {
            int64_t group = given->scales.rank == 2 ? step / given->group : 0;
            sum += (double)xs[i / n * k + step] * bs[step * n + i % n] *
                   (scales ? scales[group * n + i % n] : 1);
        }
        set_element(result, i, sum);
    }
    return result;
}

static void expect_product(product given, double tolerance) {
    td_tensor wanted = naive_product(&given);
    FOR_EACH_KERNEL ()
        expect_result_on((isa)set, linear_on((isa)set, &given), wanted, tolerance);
    free_tensors();
}

static product random_product(const char *operands, int round) {
    int64_t k = round % 5 ? random_between(1, 140) : random_between(500, 1200);
    int64_t m = round == 1 ? 430 : random_between(2, 20), n = random_between(2, 90);
    return (product){operands, random_tensor(TD_FLOAT32, SHAPE(m, k)),
                     random_tensor(TD_FLOAT32, SHAPE(k, n))};
}

/* Makes each column integers from 0 to `most`, less a zero point. */
static void make_integers(td_tensor b, int64_t most, bool has_zero_points) {
    for (int64_t column = 0; column < b.shape[1]; column++) {
        int64_t zero = has_zero_points ? random_between(0, most) : (most + 1) / 2;
        for (int64_t i = column; i < td_tensor_count(&b); i += b.shape[1])
            set_element(b, i, (double)(random_between(0, most) - zero));
    }
}

TEST(floats_keep_the_digits_of_their_operands) {
    for (int round = 0; round < 15; round++) {
        expect_product(random_product("int16", round), 6e-4);
        expect_product(random_product("int8", round), 3e-2);
        product halves = random_product("float16", round);
        halves.b = compute(CALL("cast", tensor_arg("x", halves.b), text_arg("dtype", "float16")));
        halves.b = compute(CALL("cast", tensor_arg("x", halves.b), text_arg("dtype", "float32")));
        expect_product(halves, CLOSE);
    }
}

TEST(blocks_are_widened_with_their_scales) {
    const char *const kinds[] = {"blocks4", "blocks8", "blocks4_int16", "blocks8_int16"};
    for (int round = 0; round < 44; round++) {
        product given = random_product(kinds[round % 4], round);
        given.group = 16 << random_between(0, 5);
        make_integers(given.b, round % 2 ? 255 : 15, true);
        int64_t groups = divide_up(given.b.shape[0], given.group), n = given.b.shape[1];
        given.scales = random_tensor(TD_FLOAT32, round % 3 ? SHAPE(groups, n) : SHAPE(n));
        expect_product(given, round % 4 < 2 ? CLOSE : 6e-4);
    }
}

/* A scale of 41 has no exact reciprocal, and half of the inputs are ties. */
TEST(given_integers_have_exact_sums) {
    for (int round = 0; round < 30; round++) {
        product given = random_product(round % 2 ? "uint8" : "int8", round % 4 + 1);
        make_integers(given.b, 255, round % 2);
        for (int64_t i = 0; i < td_tensor_count(&given.x); i++)
            set_element(given.x, i, (double)random_between(-600, 600) * 20.5);
        given.scales = filled(TD_FLOAT32, SHAPE(given.b.shape[1]), 0.25);
        given.quantization =
            tensor_of(TD_FLOAT32, SHAPE(2), VALUES(41, (double)random_between(0, 255)));
        expect_product(given, EXACT);
    }
}

TEST(nothing_saturates_at_the_ends_of_the_ranges) {
    const double ends[][2] = {{255, 127}, {255, -128}, {255, 255}, {-255, -255}, {-255, 255}};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        expect_product(
            (product){"uint8", filled(TD_FLOAT32, SHAPE(7, 512), ends[i][0]),
                      filled(TD_FLOAT32, SHAPE(512, 20), ends[i][1]),
                      filled(TD_FLOAT32, SHAPE(20), 1),
                      tensor_of(TD_FLOAT32, SHAPE(2), VALUES(1, ends[i][0] < 0 ? 255 : 0))},
            EXACT);
    for (int64_t k = 1; k <= 1024; k *= 2)
        expect_product((product){"int16", filled(TD_FLOAT32, SHAPE(7, k), -3),
                                 filled(TD_FLOAT32, SHAPE(k, 20), 5)},
                       1e-3);
}

/* Half of the rows and columns have one large element, which comes nearest to overflowing. */
TEST(all_kernels_of_16_bits_give_the_same_sums) {
    for (int round = 0; round < 40; round++) {
        int64_t k = random_between(1, round % 5 ? 140 : 1200), n = random_between(60, 200);
        product given = {"int16", random_tensor(TD_FLOAT32, SHAPE(random_between(20, 90), k)),
                         random_tensor(TD_FLOAT32, SHAPE(k, n))};
        for (int64_t row = 0; row < given.x.shape[0]; row += 2)
            set_element(given.x, row * k, -1e3);
        for (int64_t column = 0; column < n; column += 2)
            set_element(given.b, smaller(1, k - 1) * n + column, -1e3);
        td_tensor first = {0};
        FOR_EACH_KERNEL () {
            td_tensor result = compute_on((isa)set, linear_on((isa)set, &given));
            first = kind % 3 == 0 ? result : first;
            assert_memory_equal(result.data, first.data, td_tensor_bytes(&result));
        }
        free_tensors();
    }
}

static void expect_rows(td_tensor got, td_tensor wanted, double tolerance) {
    int64_t n = got.shape[1];
    for (int64_t first = 0; first < td_tensor_count(&got); first += n) {
        double size = 0;
        for (int64_t i = first; i < first + n; i++)
            size = fmax(size, fabs(get_element(wanted, i)));
        for (int64_t i = first; i < first + n; i++) {
            double is = get_element(got, i), should = get_element(wanted, i);
            if (isfinite(should) ? !(fabs(is - should) <= tolerance * size)
                                 : is != should && !(isnan(is) && isnan(should)))
                fail_msg("row %ld has %g for %g", (long)(i / n), is, should);
        }
    }
}

TEST(a_row_of_any_size_spoils_no_other) {
    enum { M = 61, K = 600 };
    for (int bits = 8; bits <= 16; bits += 8) {
        product given = {bits == 8 ? "int8" : "int16", random_tensor(TD_FLOAT32, SHAPE(M, K)),
                         random_tensor(TD_FLOAT32, SHAPE(K, 40))};
        for (int64_t i = 0; i < td_tensor_count(&given.x); i++) {
            int64_t row = i / K;
            set_element(given.x, i,
                        row == 9 ? 0 : get_element(given.x, i) * pow(10, (double)row - 30));
        }
        for (int64_t i = 0; i < 2 * given.b.shape[1]; i++)
            set_element(given.b, i, i % 3 ? 1 : -1);
        set_element(given.x, 0, INFINITY);
        set_element(given.x, (int64_t)20 * K, INFINITY);
        set_element(given.x, 20 * K + 1, -INFINITY);
        set_element(given.x, 22 * K - 1, NAN);
        td_tensor wanted = naive_product(&given);
        FOR_EACH_KERNEL ()
            expect_rows(compute_on((isa)set, linear_on((isa)set, &given)), wanted,
                        bits == 8 ? 3e-2 : 1e-3);
        expect_batch_invariant(linear_on(isa_best(), &given));
        free_tensors();
    }
}

static void expect_layer(layer_case layer, product given, double tolerance) {
    layer_tensors in = make_tensors(&layer, TD_FLOAT32, random_tensor);
    td_tensor x = in.x;
    if (strcmp(given.operands, "uint8") == 0) {
        given.scales = filled(TD_FLOAT32, SHAPE(in.weight.shape[0]), 1);
        given.quantization = tensor_of(TD_FLOAT32, SHAPE(2), VALUES(1.0 / 64, 101));
        for (int64_t i = 0; i < td_tensor_count(&in.weight); i++)
            set_element(in.weight, i, (double)random_between(-60, 195));
    }
    in.x = quantized(x, given.quantization);
    td_tensor wanted = naive_layer(&layer, in).y;
    call pack =
        CALL("pack_filters", tensor_arg("weight", in.weight), integer_arg("groups", layer.groups));
    call convolve =
        with_layer(CALL("conv_nhwc", tensor_arg("x", x), integer_arg("filters", in.weight.shape[0]),
                        pair_arg("kernel", layer.window.kernel)),
                   &layer);
    FOR_EACH_KERNEL ()
        expect_result_on((isa)set, with_weights((isa)set, &given, pack, convolve), wanted,
                         tolerance);
    free_tensors();
}

TEST(convolutions_take_every_kind) {
    const layer_case layers[] = {
        square(2, 1, 3, 20, 9, 3, 2, 1),    square(1, 2, 21, 17, 8, 2, 1, 1),
        square(1, 1, 600, 9, 4, 2, 1, 1),   square(2, 1, 50, 70, 21, 1, 1, 0),
        square(1, 1, 70, 16, 20, 3, 1, 1),  square(1, 1, 144, 40, 22, 3, 1, 1),
        square(1, 1, 64, 260, 15, 3, 1, 1), square(1, 1, 64, 32, 14, 5, 1, 2)};
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        expect_layer(layers[i], (product){"float16"}, 1e-3);
        expect_layer(layers[i], (product){"int16"}, 2e-3);
        expect_layer(layers[i], (product){"int8"}, 3e-2);
        expect_layer(layers[i], (product){"uint8"}, 1e-6);
    }
}

/* With scales that are powers of two, every sum is exact, and so is each tie. */
static void expect_layer_on_bytes(layer_case layer, const char *operands, int round) {
    enum { X_ZERO = 101, Y_ZERO = 77, Y_SCALE = 16 };
    bool takes_bytes = round % 4 != 3, gives_bytes = round % 4 != 2, has_relu = round % 4 == 1;
    layer_tensors in = make_tensors(&layer, TD_FLOAT32, random_tensor);
    td_tensor bytes = random_tensor(TD_UINT8, shape_of(in.x));
    for (int64_t i = 0; i < td_tensor_count(&bytes); i++)
        set_element(in.x, i, (get_element(bytes, i) - X_ZERO) / 4);
    for (int64_t i = 0; i < td_tensor_count(&in.weight); i++)
        set_element(in.weight, i,
                    (double)random_between(-3, 3) + (*operands == 'u' && i == 5) * 200);
    int64_t filters = in.weight.shape[0];
    td_tensor sums = naive_layer(&layer, in).y, bias = zeros(TD_FLOAT32, SHAPE(filters));
    td_tensor wanted = zeros(gives_bytes ? TD_UINT8 : TD_FLOAT32, shape_of(sums));
    for (int64_t i = 0; i < filters; i++)
        set_element(bias, i, (double)random_between(-99, 99));
    for (int64_t i = 0; i < td_tensor_count(&sums); i++) {
        double y =
            get_element(sums, i) + get_element(bias, i / td_axes_count(&sums, 2, 4) % filters);
        y = fmin(fmax(rint((has_relu ? fmax(y, 0) : y) / Y_SCALE), -Y_ZERO), 255 - Y_ZERO) + 0.0;
        set_element(wanted, i, gives_bytes ? y + Y_ZERO : y * Y_SCALE);
    }
    product given = {operands, .scales = filled(TD_FLOAT32, SHAPE(filters), 1),
                     tensor_of(TD_FLOAT32, SHAPE(2), VALUES(0.25, X_ZERO))};
    call pack =
        CALL("pack_filters", tensor_arg("weight", in.weight), integer_arg("groups", layer.groups));
    call convolve = CALL("conv_nhwc", tensor_arg("x", takes_bytes ? bytes : in.x),
                         integer_arg("filters", filters), pair_arg("kernel", layer.window.kernel),
                         tensor_arg("bias", bias),
                         text_arg("activation", !gives_bytes ? "fake_quantize"
                                                : has_relu   ? "relu"
                                                             : "none"),
                         number_arg(gives_bytes ? "output_scale" : "alpha", Y_SCALE),
                         number_arg(gives_bytes ? "output_zero_point" : "beta", Y_ZERO));
    FOR_EACH_KERNEL ()
        expect_result_on((isa)set,
                         with_weights((isa)set, &given, pack, with_layer(convolve, &layer)), wanted,
                         EXACT);
    free_tensors();
}

TEST(convolutions_read_and_write_bytes) {
    const layer_case layers[] = {square(2, 1, 3, 20, 31, 3, 2, 1), square(1, 2, 21, 17, 8, 2, 1, 1),
                                 square(1, 1, 600, 9, 4, 2, 1, 1), square(2, 1, 48, 70, 9, 1, 1, 0),
                                 square(1, 1, 64, 270, 15, 3, 1, 1)};
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        for (int round = 0; round < 6; round++)
            expect_layer_on_bytes(layers[i], round < 4 ? "int8" : "uint8", round);
    }
}

TEST(refuses_arguments_that_do_not_suit_the_operands) {
    product given = random_product("float32", 1);
    call pack = CALL("pack_matrix", tensor_arg("b", given.b));
    td_tensor scales = zeros(TD_FLOAT32, SHAPE(given.b.shape[1]));
    expect_refusal(with_tensor(pack, "scales", scales), TD_INVALID_ARGUMENT, "scales:");
    pack = with_arg(pack, text_arg("operands", "blocks4"));
    expect_refusal(pack, TD_INVALID_ARGUMENT, "scales:");
    expect_refusal(with_tensor(pack, "scales", zeros(TD_FLOAT32, SHAPE(99, 99))),
                   TD_INVALID_ARGUMENT, "scales:");
    expect_refusal(with_arg(pack, integer_arg("group", 48)), TD_INVALID_ARGUMENT, "group:");
    expect_refusal(
        with_tensor(linear_on(isa_best(), &given), "quantization", zeros(TD_FLOAT32, SHAPE(2))),
        TD_INVALID_ARGUMENT, "quantization:");
    free_tensors();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_keep_the_digits_of_their_operands),
        cmocka_unit_test(blocks_are_widened_with_their_scales),
        cmocka_unit_test(given_integers_have_exact_sums),
        cmocka_unit_test(nothing_saturates_at_the_ends_of_the_ranges),
        cmocka_unit_test(all_kernels_of_16_bits_give_the_same_sums),
        cmocka_unit_test(a_row_of_any_size_spoils_no_other),
        cmocka_unit_test(convolutions_take_every_kind),
        cmocka_unit_test(convolutions_read_and_write_bytes),
        cmocka_unit_test(refuses_arguments_that_do_not_suit_the_operands),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
