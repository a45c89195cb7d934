#include "tests/kernels/harness.h"

#include <complex.h>
#include <math.h>

/* `count` numbers of x from number `first` on, each with `parts` parts, times the window if any. */
typedef struct {
    td_tensor x, window;
    int64_t first, count, parts;
} frame;

static double complex naive_bin(frame from, int64_t n, int64_t bin, double sign) {
    double complex sum = 0;
    for (int64_t i = 0; i < smaller(from.count, n); i++) {
        int64_t at = (from.first + i) * from.parts;
        double complex x =
            get_element(from.x, at) + (from.parts == 2 ? I * get_element(from.x, at + 1) : 0);
        x *= from.window.dtype ? get_element(from.window, i) : 1;
        sum += x * cexp(sign * 2 * M_PI * I * (double)(i * bin % n) / (double)n);
    }
    return sum;
}

static void set_complex(td_tensor y, int64_t index, double complex number) {
    set_element(y, 2 * index, creal(number));
    set_element(y, 2 * index + 1, cimag(number));
}

TEST(transforms_match_the_reference) {
    static const char *const names[] = {"fft", "ifft", "rfft"};
    for (int round = 0; round < 90; round++) {
        bool is_inverse = round % 3 == 1, is_real = round % 3 == 2;
        int64_t count = random_between(0, 19), length = random_between(1, 70);
        int64_t n = random_chance(0.5) ? length : random_between(1, 70),
                bins = is_real ? n / 2 + 1 : n;
        int64_t parts = is_real ? 1 : random_between(1, 2);
        td_tensor x = random_tensor(random_dtype(false),
                                    is_real ? SHAPE(count, length) : SHAPE(count, length, parts));
        td_tensor y = zeros(x.dtype, SHAPE(count, bins, 2));
        for (int64_t i = 0; i < count * bins; i++) {
            frame from = {x, {0}, i / bins * length, length, parts};
            set_complex(y, i,
                        naive_bin(from, n, i % bins, is_inverse ? 1 : -1) /
                            (double)(is_inverse ? n : 1));
        }
        call made = CALL(names[round % 3], tensor_arg("x", x));
        expect_result(n == length ? made : with_arg(made, integer_arg("n", n)), y, CLOSE);
        free_tensors();
    }
}

/* The last three lengths take rounds, for their size or for a large prime. */
TEST(irfft_undoes_rfft) {
    static const int64_t lengths[] = {1, 2, 7, 30, 400, 1031, 1 << 16, 44100};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        int64_t n = lengths[i];
        td_tensor x = random_tensor(i % 2 ? TD_FLOAT32 : TD_FLOAT64, SHAPE(n == 1031 ? 9 : 1, n));
        td_tensor spectrum = compute(CALL("rfft", tensor_arg("x", x)));
        double complex bin = naive_bin((frame){x, {0}, 0, n, 1}, n, n / 3, -1);
        assert_true(fabs(get_element(spectrum, n / 3 * 2 + 1) - cimag(bin)) <
                    1e-5 * sqrt((double)n));
        assert_true(get_element(spectrum, 1) == 0 && (n % 2 || get_element(spectrum, n + 1) == 0));
        set_element(spectrum, 1, 1e9); /* which no real signal has, so it is ignored */
        expect_result(CALL("irfft", tensor_arg("x", spectrum), integer_arg("n", n)), x, CLOSE);
        free_tensors();
    }
}

TEST(stft_matches_the_reference) {
    for (int round = 0; round < 30; round++) {
        int64_t n = random_between(1, 40), hop = random_between(1, 50),
                length = n + random_between(0, 99);
        int64_t frames = (length - n) / hop + 1, bins = round % 2 ? n / 2 + 1 : n;
        td_tensor x = random_tensor(random_dtype(false), SHAPE(2, length));
        td_tensor window = round % 3 ? random_tensor(x.dtype, SHAPE(n)) : (td_tensor){0};
        td_tensor y = zeros(x.dtype, SHAPE(2, frames, bins, 2));
        for (int64_t i = 0; i < 2 * frames * bins; i++) {
            int64_t first = i / bins / frames * length + i / bins % frames * hop;
            set_complex(y, i, naive_bin((frame){x, window, first, n, 1}, n, i % bins, -1));
        }
        call made = CALL("stft", tensor_arg("x", x), integer_arg("n_fft", n),
                         integer_arg("hop_length", hop), bool_arg("onesided", round % 2));
        expect_result(window.dtype ? with_arg(made, tensor_arg("window", window)) : made, y, CLOSE);
        free_tensors();
    }
}

/* Kokoro divides the parts of such bins by each other, wherever its voice is silent. */
TEST(tiny_bins_of_a_constant_signal_keep_their_digits) {
    static const int64_t lengths[] = {16, 20, 400};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const int64_t n = lengths[i], bins = n / 2 + 1, count = 50;
        td_tensor levels = random_tensor(TD_FLOAT32, SHAPE(count));
        td_tensor x = zeros(TD_FLOAT32, SHAPE(count, n)), hann = zeros(TD_FLOAT32, SHAPE(n));
        for (int64_t j = 0; j < count * n; j++)
            set_element(x, j, get_element(levels, j / n));
        for (int64_t j = 0; j < n; j++)
            set_element(hann, j, 0.5 - 0.5 * cos(2 * M_PI * (double)j / (double)n));
        td_tensor y = compute(
            CALL("stft", tensor_arg("x", x), integer_arg("n_fft", n), tensor_arg("window", hann)));
        for (int64_t j = 0; j < count * bins; j++) {
            double complex right = naive_bin((frame){x, hann, j / bins * n, n, 1}, n, j % bins, -1);
            double complex got = get_element(y, 2 * j) + I * get_element(y, 2 * j + 1);
            assert_true(cabs(got - right) <= 1e-3 * cabs(right));
        }
        free_tensors();
    }
}

static call on_shape(const char *op, integers shape) {
    return CALL(op, tensor_arg("x", shape_only(TD_FLOAT32, shape)));
}

TEST(refusals) {
    expect_refusal(on_shape("fft", SHAPE(4, 3)), TD_INVALID_ARGUMENT, "a last axis of 2");
    expect_refusal(on_shape("irfft", SHAPE(1, 2)), TD_INVALID_ARGUMENT, "too few points");
    expect_refusal(on_shape("rfft", SHAPE(1000003)), TD_UNSUPPORTED, "prime factor");
    expect_refusal(with_arg(on_shape("stft", SHAPE(3)), integer_arg("n_fft", 4)),
                   TD_INVALID_ARGUMENT, "the 4 samples of a frame");
}

TEST(work_is_bounded) {
    expect_bounded_work(on_shape("rfft", SHAPE(1 << 26, 512)), 1 << 20);
    expect_bounded_work(on_shape("rfft", SHAPE(1 << 24)), (size_t)5 << 30);
    expect_bounded_work(on_shape("rfft", SHAPE(262139)), 80 << 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(transforms_match_the_reference),
        cmocka_unit_test(irfft_undoes_rfft),
        cmocka_unit_test(stft_matches_the_reference),
        cmocka_unit_test(tiny_bins_of_a_constant_signal_keep_their_digits),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
