#include "tests/kernels/harness.h"

#include <math.h>
#include <string.h>

enum { RNN = 1, GRU = 3, LSTM = 4, MOST_HIDDEN = 400 };

struct layer {
    int64_t gates, steps, batch, features, hidden, directions;
    bool reverse, reset_before;
    td_tensor x, weight_ih, weight_hh, bias, lengths, h0, c0;
};

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double or_zero(td_tensor optional, int64_t index) {
    return optional.dtype ? get_element(optional, index) : 0;
}

static double input_term(const struct layer *l, int64_t direction, int64_t row, int64_t input) {
    const int64_t rows = l->gates * l->hidden;
    double sum = or_zero(l->bias, direction * 2 * rows + row);
    for (int64_t k = 0; k < l->features; k++)
        sum += get_element(l->weight_ih, (direction * rows + row) * l->features + k) *
               get_element(l->x, input * l->features + k);
    return sum;
}

static double state_term(const struct layer *l, int64_t direction, int64_t row, const double *h) {
    const int64_t rows = l->gates * l->hidden;
    double sum = or_zero(l->bias, (direction * 2 + 1) * rows + row);
    for (int64_t k = 0; k < l->hidden; k++)
        sum += get_element(l->weight_hh, (direction * rows + row) * l->hidden + k) * h[k];
    return sum;
}

static void take_step(const struct layer *l, int64_t direction, int64_t input, double *h,
                      double *c) {
    const int64_t n = l->hidden;
    double sums[LSTM * MOST_HIDDEN] = {0}, old[MOST_HIDDEN] = {0}, reset[MOST_HIDDEN] = {0};
    for (int64_t row = 0; row < l->gates * n; row++)
        sums[row] = input_term(l, direction, row, input) + state_term(l, direction, row, h);
    for (int64_t i = 0; i < n; i++) {
        old[i] = h[i];
        reset[i] = sigmoid(sums[i]) * h[i];
    }
    for (int64_t i = 0; i < n; i++) {
        if (l->gates == LSTM) {
            c[i] = sigmoid(sums[n + i]) * c[i] + sigmoid(sums[i]) * tanh(sums[2 * n + i]);
            h[i] = sigmoid(sums[3 * n + i]) * tanh(c[i]);
        } else if (l->gates == GRU) {
            double state = l->reset_before
                               ? state_term(l, direction, 2 * n + i, reset)
                               : sigmoid(sums[i]) * state_term(l, direction, 2 * n + i, old);
            double update = sigmoid(sums[n + i]);
            h[i] = update * old[i] +
                   (1 - update) * tanh(input_term(l, direction, 2 * n + i, input) + state);
        } else {
            h[i] = tanh(sums[i]);
        }
    }
}

static void run_sequence(const struct layer *l, int64_t row, const td_tensor results[3]) {
    const int64_t direction = row / l->batch, sample = row % l->batch, n = l->hidden;
    int64_t length = l->lengths.dtype ? (int64_t)get_element(l->lengths, sample) : l->steps;
    double h[MOST_HIDDEN] = {0}, c[MOST_HIDDEN] = {0};
    for (int64_t i = 0; i < n && (length > 0 || !l->lengths.dtype); i++) {
        h[i] = or_zero(l->h0, row * n + i);
        c[i] = or_zero(l->c0, row * n + i);
    }
    for (int64_t step = 0; step < length; step++) {
        int64_t input = (l->reverse || direction ? length - 1 - step : step) * l->batch + sample;
        take_step(l, direction, input, h, c);
        for (int64_t i = 0; i < n; i++)
            set_element(results[0], (input * l->directions + direction) * n + i, h[i]);
    }
    for (int64_t i = 0; i < n; i++) {
        set_element(results[1], row * n + i, h[i]);
        set_element(results[2], row * n + i, c[i]);
    }
}

/* They are small enough for rounding errors to fade from step to step. */
static td_tensor random_weights(td_dtype dtype, int64_t directions, int64_t rows, int64_t columns) {
    td_tensor weights = random_tensor(dtype, SHAPE(directions, rows, columns));
    for (int64_t i = 0; i < td_tensor_count(&weights); i++)
        set_element(weights, i, get_element(weights, i) / (2 * sqrt((double)columns)));
    return weights;
}

static call with_sometimes(call made, const char *name, td_tensor *field, td_tensor tensor) {
    return random_chance(0.6) ? with_arg(made, tensor_arg(name, *field = tensor)) : made;
}

static void expect_layer(td_dtype dtype, struct layer l) {
    const int64_t rows = l.gates * l.hidden;
    const integers state = SHAPE(l.directions, l.batch, l.hidden);
    l.x = random_tensor(dtype, SHAPE(l.steps, l.batch, l.features));
    l.weight_ih = random_weights(dtype, l.directions, rows, l.features);
    l.weight_hh = random_weights(dtype, l.directions, rows, l.hidden);
    l.reverse = l.directions == 1 && random_chance(0.5);
    call made = CALL(l.gates == LSTM  ? "lstm"
                     : l.gates == GRU ? "gru"
                                      : "rnn",
                     tensor_arg("x", l.x), tensor_arg("weight_ih", l.weight_ih),
                     tensor_arg("weight_hh", l.weight_hh), bool_arg("reverse", l.reverse));
    td_tensor lengths = zeros(random_chance(0.5) ? TD_INT32 : TD_INT64, SHAPE(l.batch));
    for (int64_t i = 0; i < l.batch; i++)
        set_element(lengths, i, (double)random_between(0, l.steps));
    made = with_sometimes(made, "lengths", &l.lengths, lengths);
    made =
        with_sometimes(made, "bias", &l.bias, random_tensor(dtype, SHAPE(l.directions, 2 * rows)));
    made = with_sometimes(made, "h0", &l.h0, random_tensor(dtype, state));
    if (l.gates == LSTM)
        made = with_sometimes(made, "c0", &l.c0, random_tensor(dtype, state));
    if (l.gates == GRU)
        made = with_arg(made, bool_arg("reset_before", l.reset_before));
    td_tensor wanted[] = {zeros(dtype, SHAPE(l.steps, l.batch, l.directions * l.hidden)),
                          zeros(dtype, state), zeros(dtype, state)};
    for (int64_t row = 0; row < l.directions * l.batch; row++)
        run_sequence(&l, row, wanted);
    expect_all_results(made, wanted, l.gates == LSTM ? 3 : 2, CLOSE);
    free_tensors();
}

static const int64_t kinds[] = {RNN, GRU, LSTM, GRU};

TEST(matches_the_reference) {
    for (int round = 0; round < 80; round++)
        expect_layer(random_dtype(false),
                     (struct layer){kinds[round % 4], random_between(0, 6), random_between(0, 9),
                                    random_between(0, 20), random_between(1, 40),
                                    random_between(1, 2), .reset_before = round % 4 == 3});
}

TEST(weights_that_are_cut_into_blocks) {
    for (int kind = 0; kind < 4; kind++)
        expect_layer(TD_FLOAT32, (struct layer){kinds[kind], 3, 2, 270, kind ? 230 : 390,
                                                1 + kind % 2, .reset_before = kind == 3});
}

TEST(sequences_of_several_rounds) {
    for (int kind = 0; kind < 4; kind++)
        expect_layer(TD_FLOAT32,
                     (struct layer){kinds[kind], 6001, 1, 1, 5, 2, .reset_before = kind == 3});
}

static call lstm(integers x, int64_t hidden) {
    return CALL("lstm", tensor_arg("x", shape_only(TD_FLOAT32, x)),
                tensor_arg("weight_hh", shape_only(TD_FLOAT32, SHAPE(4 * hidden, hidden))));
}

TEST(refusals) {
    expect_refusal(lstm(SHAPE(2, 8), 2), TD_INVALID_ARGUMENT, "[steps, batch, features]");
    expect_refusal(lstm(SHAPE(2, 1, 7), 2), TD_INVALID_ARGUMENT, "x: expected the shape [2, 1, 8]");
    expect_refusal(
        with_arg(lstm(SHAPE(2, 1, 8), 2), tensor_arg("h0", zeros(TD_FLOAT32, SHAPE(2, 2)))),
        TD_INVALID_ARGUMENT, "h0: expected the shape [1, 2]");
    expect_refusal(lstm(SHAPE(1 << 24, 1, 4096), 1024), TD_TOO_LARGE, "2^20 rounds");
    expect_refusal(CALL("rnn", tensor_arg("x", zeros(TD_FLOAT32, SHAPE(2, 1, 1))),
                        tensor_arg("weight_hh", zeros(TD_FLOAT32, SHAPE(1, 1))),
                        tensor_arg("lengths", filled(TD_INT32, SHAPE(1), 3))),
                   TD_INVALID_ARGUMENT, "lengths: expected 0 to 2, got 3");
}

TEST(work_is_bounded) {
    expect_bounded_work(lstm(SHAPE(200000, 1, 64), 16), 16 << 20);
    expect_bounded_work(lstm(SHAPE(2, 1000, 16384), 4096), 128 << 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_reference),
        cmocka_unit_test(weights_that_are_cut_into_blocks),
        cmocka_unit_test(sequences_of_several_rounds),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
