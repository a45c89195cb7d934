/* The rows of binary.def, bias_add and where, and with them the traversal of strided operands. */
#include "tests/kernels/harness.h"
#include "tests/kernels/reference_broadcast.h"

#include <float.h>
#include <math.h>

typedef double formula(double a, double b);

static double floored_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* The name, the dtypes, whether the result is bool, and the formula. */
#define FUNCTIONS(X)                                      \
    X(add, NUMBERS, false, a + b)                         \
    X(sub, NUMBERS, false, a - b)                         \
    X(mul, NUMBERS, false, (a) * (b))                     \
    X(div, NUMBERS, false, a / b)                         \
    X(pow, FLOATS, false, pow(a, b))                      \
    X(remainder, NUMBERS, false, floored_remainder(a, b)) \
    X(fmod, NUMBERS, false, fmod(a, b))                   \
    X(minimum, NUMBERS, false, isnan(a) || a < b ? a : b) \
    X(maximum, NUMBERS, false, isnan(a) || a > b ? a : b) \
    X(prelu, NUMBERS, false, a < 0 ? a * b : a)           \
    X(equal, NUMBERS, true, a == b)                       \
    X(less, NUMBERS, true, a < b)                         \
    X(less_equal, NUMBERS, true, a <= b)                  \
    X(greater, NUMBERS, true, a > b)                      \
    X(greater_equal, NUMBERS, true, a >= b)               \
    X(logical_and, BOOLS, true, a != 0 && b != 0)         \
    X(logical_or, BOOLS, true, a != 0 || b != 0)          \
    X(logical_xor, BOOLS, true, (a != 0) != (b != 0))

#define DEFINE(name, dtypes, gives_bools, expression)  \
    static double name##_formula(double a, double b) { \
        return expression;                             \
    }
FUNCTIONS(DEFINE)

static const struct function {
    const char *name;
    enum { NUMBERS, FLOATS, BOOLS } dtypes;
    bool gives_bools;
    formula *reference;
} functions[] = {
#define ROW(name, dtypes, gives_bools, expression) {#name, dtypes, gives_bools, name##_formula},
    FUNCTIONS(ROW)};

static double descent_formula(double a, double b) {
    return a + -0.1 * b;
}

static integers common_shape(integers a, integers b) {
    integers shape = a.count > b.count ? a : b, other = a.count > b.count ? b : a;
    for (int i = 0; i < other.count; i++) {
        if (other.items[i] != 1)
            shape.items[shape.count - other.count + i] = other.items[i];
    }
    return shape;
}

static double broadcast_element(td_tensor tensor, td_tensor result, int64_t index) {
    return get_element(tensor, broadcast_index(shape_of(tensor), shape_of(result), index));
}

/* An integer division by 0 gives 0. */
static td_tensor naive_as(td_dtype dtype, td_tensor a, td_tensor b, formula *reference) {
    td_tensor y = zeros(dtype, common_shape(shape_of(a), shape_of(b)));
    for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++) {
        double value = reference(broadcast_element(a, y, i), broadcast_element(b, y, i));
        set_element(y, i,
                    dtype == TD_FLOAT32 || dtype == TD_FLOAT64 || isfinite(value) ? value : 0);
    }
    return y;
}

static td_tensor naive(td_tensor a, td_tensor b, formula *reference) {
    return naive_as(a.dtype, a, b, reference);
}

static call bias_add(td_tensor x, td_tensor bias) {
    return CALL("bias_add", tensor_arg("x", x), tensor_arg("bias", bias));
}

static call binary(const char *op, td_tensor a, td_tensor b) {
    return CALL(op, tensor_arg("a", a), tensor_arg("b", b));
}

/* Integers have either sign, and a true bool is any byte but 0. */
static td_tensor random_operand(td_dtype dtype, integers shape) {
    td_tensor x = random_tensor(dtype, random_chance(0.3) ? shape : random_broadcastable(shape));
    for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++) {
        if (dtype == TD_INT32 || dtype == TD_INT64)
            set_element(x, i, (double)random_between(-20, 20));
        else if (dtype == TD_BOOL8)
            set_element(x, i, get_element(x, i) * (double)random_between(1, 255));
    }
    return sometimes_awkward(x);
}

static call sometimes_in_model(call made) {
    return random_chance(0.5) ? in_model(made) : made;
}

TEST(match_the_reference) {
    static const td_dtype dtypes[] = {TD_FLOAT32, TD_FLOAT64, TD_INT32, TD_INT64};
    for (size_t round = 0; round < 24 * COUNT_OF(functions); round++) {
        const struct function *function = &functions[round / 24];
        td_dtype dtype = function->dtypes == BOOLS    ? TD_BOOL8
                         : function->dtypes == FLOATS ? dtypes[round % 2]
                                                      : dtypes[round % 4];
        integers shape = random_shape();
        td_tensor a = random_operand(dtype, shape), b = random_operand(dtype, shape);
        expect_result(sometimes_in_model(binary(function->name, a, b)),
                      naive_as(function->gives_bools ? TD_BOOL8 : dtype, a, b, function->reference),
                      function->reference == pow_formula ? CLOSE : EXACT);
        free_tensors();
    }
}

TEST(biases_and_scaled_sums_match_the_reference) {
    for (int round = 0; round < 100; round++) {
        integers shape = random_shape();
        td_tensor x = random_tensor(random_dtype(false), shape);
        td_tensor a = random_operand(x.dtype, shape), b = random_operand(x.dtype, shape);
        expect_result(bias_add(x, b), naive(x, b, add_formula), EXACT);
        expect_result(with_arg(binary("add", a, b), number_arg("scale", -0.1)),
                      naive(a, b, descent_formula), EXACT);
        free_tensors();
    }
}

TEST(where_matches_the_reference) {
    for (int round = 0; round < 100; round++) {
        td_dtype dtype = (td_dtype)random_between(TD_FLOAT32, TD_DTYPE_END - 1);
        integers shape = random_shape();
        td_tensor condition = random_operand(TD_BOOL8, shape);
        td_tensor a = random_operand(dtype, shape), b = random_operand(dtype, shape);
        td_tensor y =
            zeros(dtype, common_shape(shape_of(condition), common_shape(shape_of(a), shape_of(b))));
        for (int64_t i = 0, count = td_tensor_count(&y); i < count; i++) {
            double value = broadcast_element(broadcast_element(condition, y, i) != 0 ? a : b, y, i);
            set_element(y, i, dtype == TD_BOOL8 ? value != 0 : value);
        }
        expect_result(
            sometimes_in_model(with_arg(binary("where", a, b), tensor_arg("condition", condition))),
            y, EXACT);
        free_tensors();
    }
}

/* The harness also makes these channels-last, and slices of wider tensors. */
TEST(an_operand_for_each_channel_of_a_model) {
    static const int64_t channels[] = {1, 3, 8, 16, 24, 40, 96, 130};
    for (size_t i = 0; i < COUNT_OF(channels); i++) {
        td_tensor x = random_tensor(TD_FLOAT32, SHAPE(2, channels[i], 9, 11));
        td_tensor scale = random_tensor(x.dtype, SHAPE(i % 2 ? 2 : 1, channels[i], 1, 1));
        expect_result(in_model(binary("mul", scale, x)), naive(scale, x, mul_formula), EXACT);
        expect_result(in_model(binary("sub", x, x)), naive(x, x, sub_formula), EXACT);
        free_tensors();
    }
}

TEST(a_stride_of_zero_is_a_broadcast) {
    td_tensor column = random_tensor(TD_FLOAT32, SHAPE(70, 1)), wide = column;
    wide.shape[1] = 37;
    const int64_t strides[] = {1, 0};
    td_tensor full = naive(column, zeros(TD_FLOAT32, SHAPE(37)), add_formula);
    expect_result(CALL("mul", view_arg("a", wide, strides), view_arg("b", wide, strides)),
                  naive(full, full, mul_formula), EXACT);
    expect_result(CALL("cast", view_arg("x", wide, strides), text_arg("dtype", "float64")),
                  naive_as(TD_FLOAT64, full, column, maximum_formula), EXACT);
}

TEST(integers_wrap_and_never_trap) {
    for (int wide = 0; wide < 2; wide++) {
        td_dtype dtype = wide ? TD_INT64 : TD_INT32;
        double lowest = wide ? -0x1p63 : -0x1p31;
        integers shape = SHAPE(3);
        td_tensor a = tensor_of(dtype, shape, VALUES(lowest, lowest, 7));
        td_tensor b = tensor_of(dtype, shape, VALUES(-1, 0, 0));
        td_tensor lowest_first = tensor_of(dtype, shape, VALUES(lowest, 0, 0));
        expect_result(binary("div", a, b), lowest_first, EXACT);
        expect_result(binary("mul", a, b), lowest_first, EXACT);
        expect_result(binary("fmod", a, b), zeros(dtype, shape), EXACT);
        expect_result(binary("remainder", a, b), zeros(dtype, shape), EXACT);
        expect_result(with_arg(binary("add", a, a), number_arg("scale", 3)),
                      tensor_of(dtype, shape, VALUES(0, 0, 28)), EXACT);
        expect_result(binary("pow", tensor_of(dtype, SHAPE(7), VALUES(3, -2, 0, 2, -1, 1, 2)),
                             tensor_of(dtype, SHAPE(7), VALUES(19, 5, 0, -1, -3, -4, 64))),
                      tensor_of(dtype, SHAPE(7), VALUES(1162261467, -32, 1, 0, -1, 1, 0)), EXACT);
    }
}

TEST(bools_are_equal_if_both_are_true) {
    expect_result(binary("equal", tensor_of(TD_BOOL8, SHAPE(3), VALUES(2, 0, 0)),
                         tensor_of(TD_BOOL8, SHAPE(3), VALUES(1, 0, 9))),
                  tensor_of(TD_BOOL8, SHAPE(3), VALUES(1, 1, 0)), EXACT);
}

/* The bounds of docs/operators.md, for each element on its own. */
static void expect_accurate_powers(td_tensor a, td_tensor b) {
    td_tensor got = compute(binary("pow", a, b)), exact = naive_as(TD_FLOAT64, a, b, pow_formula);
    bool single = a.dtype == TD_FLOAT32;
    for (int64_t i = 0, count = td_tensor_count(&got); i < count; i++) {
        double y = get_element(got, i), wanted = get_element(exact, i);
        double size = fmax(fabs(wanted), single ? FLT_MIN : DBL_MIN);
        double allowed = single ? ldexp(1.5, ilogb(size) - 23) : 3e-13 * size;
        bool same = isnan(wanted) ? isnan(y)
                                  : !signbit(y) == !signbit(wanted) &&
                                        (y == (single ? (float)wanted : wanted) ||
                                         (isfinite(wanted) && fabs(y - wanted) <= allowed));
        if (!same)
            fail_msg("pow(%a, %a) is %a, not %a", broadcast_element(a, got, i),
                     broadcast_element(b, got, i), y, wanted);
    }
}

TEST(powers_over_the_whole_range) {
    static const double edges[] = {0,      0.5,   1,           2,          3,     4,
                                   5,      0.3,   1 + 0x1p-23, 0x1p24 - 1, 1e-42, 1e30,
                                   1e-320, 1e300, INFINITY,    NAN};
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT64; dtype++) {
        td_tensor row = zeros(dtype, SHAPE(2 * COUNT_OF(edges))), column = row;
        for (int64_t i = 0; i < row.shape[0]; i++)
            set_element(row, i, i % 2 ? -edges[i / 2] : edges[i / 2]);
        column.shape[column.rank++] = 1;
        expect_accurate_powers(row, column);
        expect_accurate_powers(column, row);

        td_tensor a = zeros(dtype, SHAPE(50000)), b = zeros(dtype, SHAPE(50000));
        int64_t reach = dtype == TD_FLOAT32 ? 150 : 1075;
        for (int64_t i = 0; i < a.shape[0]; i++) {
            int exponent = i % 2 ? 0 : (int)random_between(-reach, reach);
            set_element(a, i, ldexp(0.5 + random_fraction(), exponent));
            set_element(b, i,
                        (2 * random_fraction() - 1) * (double)reach / log2(get_element(a, i)));
        }
        expect_accurate_powers(a, b);
    }
}

TEST(whole_powers_are_exact) {
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT64; dtype++) {
        td_tensor a = tensor_of(dtype, SHAPE(4, 1), VALUES(-3, 2, 7, 10));
        td_tensor b = tensor_of(dtype, SHAPE(6), VALUES(0, 1, 3, 4, 5, 7));
        expect_result(binary("pow", a, b), naive(a, b, pow_formula), EXACT);
    }
}

TEST(rows_of_every_short_length) {
    for (int64_t length = 1; length <= 66; length++) {
        td_tensor x = random_tensor(random_dtype(false), SHAPE(3, 45, length));
        td_tensor across = random_tensor(x.dtype, SHAPE(length));
        td_tensor down = random_tensor(x.dtype, SHAPE(45, 1));
        expect_result(bias_add(x, across), naive(x, across, add_formula), EXACT);
        expect_result(bias_add(x, down), naive(x, down, add_formula), EXACT);
        expect_result(binary("mul", down, across), naive(down, across, mul_formula), EXACT);
        free_tensors();
    }
}

TEST(biases_with_long_periods) {
    for (int64_t channels = 2047; channels <= 2049; channels++) {
        td_tensor x = random_tensor(TD_FLOAT32, SHAPE(5, channels, 2, 2));
        td_tensor bias = random_tensor(x.dtype, SHAPE(channels, 1, 1));
        expect_result(bias_add(x, bias), naive(x, bias, add_formula), EXACT);
        free_tensors();
    }
}

TEST(a_bias_that_does_not_broadcast_adds_in_memory_order) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(2, 3, 5));
    td_tensor whole = random_tensor(TD_FLOAT32, SHAPE(5, 3, 1, 2));
    td_tensor sample = random_tensor(TD_FLOAT32, SHAPE(15));
    td_tensor whole_aligned = x, sample_aligned = shape_only(TD_FLOAT32, SHAPE(3, 5));
    whole_aligned.data = whole.data;
    sample_aligned.data = sample.data;
    expect_result(bias_add(x, whole), naive(x, whole_aligned, add_formula), EXACT);
    expect_result(bias_add(x, sample), naive(x, sample_aligned, add_formula), EXACT);
}

TEST(of_two_nans_the_first_survives) {
    td_tensor a = filled(TD_FLOAT32, SHAPE(37, 41), -NAN), b = filled(TD_FLOAT32, SHAPE(41), NAN);
    expect_result(binary("add", a, b), a, EXACT);
    assert_memory_equal(compute(binary("add", a, b)).data, a.data, td_tensor_bytes(&a));
    assert_memory_equal(compute(binary("mul", a, b)).data, a.data, td_tensor_bytes(&a));
}

TEST(refusals) {
    td_tensor x = zeros(TD_FLOAT32, SHAPE(2, 3, 4, 5)), three = zeros(TD_FLOAT32, SHAPE(3));
    expect_refusal(bias_add(x, three), TD_INVALID_ARGUMENT, "[C, 1, 1]");
    expect_refusal(bias_add(x, zeros(TD_FLOAT32, SHAPE(60, 1, 1, 1))), TD_INVALID_ARGUMENT, "bias");
    expect_refusal(bias_add(x, zeros(TD_FLOAT64, SHAPE(5))), TD_INVALID_ARGUMENT, "float64");
    expect_refusal(binary("add", x, three), TD_INVALID_ARGUMENT, "does not broadcast");
    expect_refusal(binary("mul", zeros(TD_FLOAT32, SHAPE(0)), three), TD_INVALID_ARGUMENT, "[0]");
    expect_refusal(
        with_arg(binary("where", x, x), tensor_arg("condition", zeros(TD_BOOL8, SHAPE(3)))),
        TD_INVALID_ARGUMENT, "condition: the shape [3] does not broadcast");
    td_tensor whole = zeros(TD_INT32, SHAPE(3));
    expect_refusal(with_arg(binary("add", whole, whole), number_arg("scale", 0.5)),
                   TD_INVALID_ARGUMENT, "scale: expected a whole number");
    expect_refusal(with_arg(binary("add", whole, whole), number_arg("scale", 1e10)),
                   TD_INVALID_ARGUMENT, "scale: expected a whole number");
    td_tensor empty = zeros(TD_FLOAT32, SHAPE(1 << 30, 0));
    expect_refusal(binary("mul", empty, zeros(TD_FLOAT32, SHAPE(1 << 30, 0, 1, 1))), TD_TOO_LARGE,
                   "the result");
}

TEST(work_is_bounded) {
    td_tensor row = shape_only(TD_FLOAT32, SHAPE(INT64_C(1) << 39));
    expect_bounded_work(binary("mul", row, shape_only(TD_FLOAT32, SHAPE(2, 1))), 0);
    expect_bounded_work(bias_add(shape_only(TD_FLOAT32, SHAPE(INT64_C(1) << 39, 2)),
                                 shape_only(TD_FLOAT32, SHAPE(2))),
                        0);
}

TEST(bitwise_operators) {
    for (int bits = 32; bits <= 64; bits += 32) {
        td_dtype dtype = bits == 32 ? TD_INT32 : TD_INT64;
        td_tensor a = tensor_of(dtype, SHAPE(5), VALUES(12, -7, -7, 5, 1));
        td_tensor b = tensor_of(dtype, SHAPE(5), VALUES(10, 1, bits, -1, bits - 1));
        const struct {
            const char *name;
            double wanted[5];
        } cases[] = {
            {"bitwise_and", {8, 1, bits, 5, 1}},
            {"bitwise_or", {14, -7, -7, -1, bits - 1}},
            {"bitwise_xor", {6, -8, -7 - bits, -6, bits - 2}},
            {"bitwise_left_shift", {12288, -14, 0, 0, -ldexp(1, bits - 1)}},
            {"bitwise_right_shift", {0, -4, -1, 0, 0}},
        };
        for (size_t i = 0; i < COUNT_OF(cases); i++)
            expect_result(binary(cases[i].name, a, b), tensor_of(dtype, SHAPE(5), cases[i].wanted),
                          EXACT);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bitwise_operators),
        cmocka_unit_test(match_the_reference),
        cmocka_unit_test(biases_and_scaled_sums_match_the_reference),
        cmocka_unit_test(where_matches_the_reference),
        cmocka_unit_test(an_operand_for_each_channel_of_a_model),
        cmocka_unit_test(a_stride_of_zero_is_a_broadcast),
        cmocka_unit_test(integers_wrap_and_never_trap),
        cmocka_unit_test(bools_are_equal_if_both_are_true),
        cmocka_unit_test(powers_over_the_whole_range),
        cmocka_unit_test(whole_powers_are_exact),
        cmocka_unit_test(rows_of_every_short_length),
        cmocka_unit_test(biases_with_long_periods),
        cmocka_unit_test(a_bias_that_does_not_broadcast_adds_in_memory_order),
        cmocka_unit_test(of_two_nans_the_first_survives),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
