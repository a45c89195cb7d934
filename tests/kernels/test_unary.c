/* The rows of unary.def, the predicates, and the errors that docs/operators.md states.
 *
 * The float32 sweep takes every 65,521st bit pattern. An argument gives another step:
 * `test_kernels_unary 1` tries every pattern, and prints the largest errors. */
#include "kernels/elementwise/unary.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/runner.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t sweep_step = 65521;
static bool prints_errors;

static double sigmoid(double x) {
    return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x));
}

static double softplus(double x) {
    return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x));
}

static double clip(double x, double low, double high) {
    return isnan(x) ? x : fmin(fmax(x, low), high);
}

static double elu(double x, double alpha) {
    return x < 0 ? alpha * expm1(x) : x;
}

/* The name; the error allowed in float32, in units of the last place; the size below which a result
 * counts as that large; the formula; and the defaults and names of any parameters. */
#define FUNCTIONS(X)                                                                               \
    X(abs, 0, 0, fabs(x), {0})                                                                     \
    X(neg, 0, 0, -x, {0})                                                                          \
    X(sign, 0, 0, isnan(x) ? x : (x > 0) - (x < 0), {0})                                           \
    X(floor, 0, 0, floor(x), {0})                                                                  \
    X(ceil, 0, 0, ceil(x), {0})                                                                    \
    X(round, 0, 0, rint(x), {0})                                                                   \
    X(reciprocal, 0.5, 0, 1 / x, {0})                                                              \
    X(sqrt, 0.5, 0, sqrt(x), {0})                                                                  \
    X(exp, 1.5, 0, exp(x), {0})                                                                    \
    X(log, 1.5, 0, log(x), {0})                                                                    \
    X(sin, 2.5, 0, sin(x), {0})                                                                    \
    X(cos, 2.5, 0, cos(x), {0})                                                                    \
    X(tan, 5, 0, tan(x), {0})                                                                      \
    X(asin, 3.5, 0, asin(x), {0})                                                                  \
    X(acos, 3.5, 0, acos(x), {0})                                                                  \
    X(atan, 2.5, 0, atan(x), {0})                                                                  \
    X(sinh, 5, 0, sinh(x), {0})                                                                    \
    X(cosh, 5, 0, cosh(x), {0})                                                                    \
    X(tanh, 3, 0, tanh(x), {0})                                                                    \
    X(erf, 4, 0, erf(x), {0})                                                                      \
    X(relu, 0, 0, x <= 0 ? 0 : x, {0})                                                             \
    X(sigmoid, 3, 0, sigmoid(x), {0})                                                              \
    X(softplus, 3, 0, softplus(x), {0})                                                            \
    X(softsign, 1.5, 0, x / (1 + fabs(x)), {0})                                                    \
    X(mish, 6, 1e-35, x *tanh(softplus(x)), {0})                                                   \
    X(silu, 4, 1e-35, x *sigmoid(x), {0})                                                          \
    X(gelu, 4, fmin(fabs(x), 6), erfc(-x / sqrt(2)) / 2 * x, {0})                                  \
    X(gelu_tanh, 4, fmin(fabs(x), 6), x *sigmoid(sqrt(8 / M_PI) * x * (1 + 0.044715 * x * x)),     \
      {0})                                                                                         \
    X(hard_swish, 3, 0, x *clip((x + 3) / 6, 0, 1), {0})                                           \
    X(leaky_relu, 1.5, 0, x < 0 ? alpha * x : x, {0.01, 0, "alpha"})                               \
    X(elu, 2, 0, elu(x, alpha), {1, 0, "alpha"})                                                   \
    X(celu, 2, 0, x < 0 ? alpha * expm1(x / alpha) : x, {1, 0, "alpha"})                           \
    X(selu, 4, 0, beta *elu(x, alpha), {1.6732632423543772, 1.0507009873554805, "alpha", "gamma"}) \
    X(hard_sigmoid, 1, 1, clip(alpha *x + beta, 0, 1), {0.2, 0.5, "alpha", "beta"})                \
    X(swish, 4, 1e-35, x *sigmoid(alpha *x), {1, 0, "alpha"})                                      \
    X(clip, 0, 0, clip(x, alpha, beta), {-INFINITY, INFINITY, "min", "max"})                       \
    X(fake_quantize, 0, 0, rint(clip(x / alpha, -beta, 255 - beta)) * alpha,                       \
      {1, 0, "scale", "zero_point"})

#define DEFINE(name, ulps, least, formula, ...)                           \
    static double name##_reference(double x, double alpha, double beta) { \
        (void)alpha, (void)beta;                                          \
        return formula;                                                   \
    }                                                                     \
    static double name##_least(double x) {                                \
        (void)x;                                                          \
        return least;                                                     \
    }
FUNCTIONS(DEFINE)

static const struct function {
    const char *name;
    double ulps;
    double (*least)(double x);
    double (*reference)(double x, double alpha, double beta);
    struct {
        double alpha, beta;
        const char *alpha_name, *beta_name;
    } defaults;
} functions[] = {
#define ROW(name, ulps, least, formula, ...) \
    {#name, ulps, name##_least, name##_reference, __VA_ARGS__},
    FUNCTIONS(ROW)};

static call unary(const char *op, td_tensor x) {
    return CALL(op, tensor_arg("x", x));
}

TEST(every_row_of_the_table_has_a_reference) {
    assert_int_equal(COUNT_OF(functions), UNARY_COUNT - 1);
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        assert_string_equal(functions[i].name, unary_names[i + 1]);
}

TEST(match_the_reference_in_every_layout) {
    for (size_t round = 0; round < 8 * COUNT_OF(functions); round++) {
        const struct function *function = &functions[round % COUNT_OF(functions)];
        td_tensor x = sometimes_awkward(random_planes(random_dtype(false)));
        call made = unary(function->name, x);
        double alpha = function->defaults.alpha, beta = function->defaults.beta;
        if (function->defaults.alpha_name && random_chance(0.7))
            made = with_arg(made, number_arg(function->defaults.alpha_name, alpha = 0.75));
        if (function->defaults.beta_name && random_chance(0.7))
            made = with_arg(made, number_arg(function->defaults.beta_name,
                                             beta = random_chance(0.5) ? 0.25 : 1.25));
        td_tensor y = zeros(x.dtype, shape_of(x));
        for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++)
            set_element(y, i, function->reference(get_element(x, i), alpha, beta));
        expect_result(random_chance(0.5) ? in_model(made) : made, y, CLOSE);
        free_tensors();
    }
}

/* In units of the last place. An infinity counts as the next number after the largest. */
static double error_of(double got, double exact, double least, td_dtype dtype) {
    if (isnan(got) || isnan(exact))
        return isnan(got) && isnan(exact) ? 0 : INFINITY;
    if (got == exact)
        return 0;
    if (dtype == TD_FLOAT64)
        return fabs(got - exact) / ldexp(1, ilogb(fmax(fmax(fabs(exact), least), 1e-300)) - 52);
    got = clip(got, -0x1p128, 0x1p128);
    exact = clip(exact, -0x1p128, 0x1p128);
    return fabs(got - exact) / ldexp(1, ilogb(fmax(fmax(fabs(exact), least), FLT_MIN)) - 23);
}

/* Returns the largest error on any instruction set. */
static double expect_accuracy(const struct function *function, td_tensor x, double allowed) {
    td_tensor exact = zeros(TD_FLOAT64, shape_of(x)), y;
    int64_t count = td_tensor_count(&x);
    for (int64_t i = 0; i < count; i++)
        set_element(exact, i,
                    function->reference(get_element(x, i), function->defaults.alpha,
                                        function->defaults.beta));
    double largest = 0;
    call made = unary(function->name, x);
    for (isa set = ISA_BASELINE; set < ISA_COUNT; set++) {
        if (!isa_available(set))
            continue;
        assert_true(run_calls(&made, 1, set, RUN_WHOLE, &y, &(td_error){0}));
        for (int64_t i = 0; i < count; i++) {
            double error = error_of(get_element(y, i), get_element(exact, i),
                                    function->least(get_element(x, i)), x.dtype);
            if (!(error <= allowed))
                fail_msg("%s(%a) on %s is %a, not %a: %g ULP", function->name, get_element(x, i),
                         isa_name(set), get_element(y, i), get_element(exact, i), error);
            largest = fmax(largest, error);
        }
    }
    return largest;
}

TEST(errors_over_all_of_float32) {
    const uint64_t patterns = UINT64_C(1) << 32;
    for (const struct function *f = functions; f < functions + COUNT_OF(functions); f++) {
        double largest = 0;
        for (uint64_t bits = 0; bits < patterns; free_tensors()) {
            int64_t left = divide_up((int64_t)(patterns - bits), (int64_t)sweep_step);
            td_tensor x = zeros(TD_FLOAT32, SHAPE(smaller(left, 1 << 16)));
            for (int64_t i = 0; i < x.shape[0]; i++, bits += sweep_step)
                ((uint32_t *)x.data)[i] = (uint32_t)bits;
            largest = fmax(largest, expect_accuracy(f, x, f->ulps));
        }
        if (prints_errors)
            printf("%-12s %.2f ULP\n", f->name, largest);
    }
}

/* 450 units in the last place are 1e-13. */
static double allowed_in_float64(const struct function *function) {
    return function->ulps <= 0.5 ? 0 : 450;
}

TEST(errors_in_float64) {
    td_tensor x = zeros(TD_FLOAT64, SHAPE(6000));
    for (int64_t i = 0; i < x.shape[0]; i += 3) {
        ((uint64_t *)x.data)[i] = random_bits();
        set_element(x, i + 1, 20 * random_fraction() - 10);
        set_element(x, i + 2, ldexp(random_fraction() - 0.5, (int)random_between(-20, 24)));
    }
    for (const struct function *f = functions; f < functions + COUNT_OF(functions); f++) {
        double largest = expect_accuracy(f, x, allowed_in_float64(f));
        if (prints_errors)
            printf("%-12s %.2f ULP\n", f->name, largest);
    }
}

TEST(values_at_the_edges) {
    static const double edges[] = {
        0,      INFINITY, NAN,   FLT_MAX, FLT_MIN, FLT_TRUE_MIN, DBL_MAX,      DBL_TRUE_MIN,
        0.5,    1,        2.5,   3,       6,       88.72283,     88.72284,     103.9,
        709.78, 709.79,   745.1, M_PI,    M_PI_2,  0x1p22,       0x1p23 - 0.5, 0x1p52 - 0.5};
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_FLOAT64; dtype++) {
        td_tensor x = zeros(dtype, SHAPE(2 * COUNT_OF(edges)));
        for (int64_t i = 0; i < x.shape[0]; i++)
            set_element(x, i, i % 2 ? -edges[i / 2] : edges[i / 2]);
        for (const struct function *f = functions; f < functions + COUNT_OF(functions); f++)
            expect_accuracy(f, x, dtype == TD_FLOAT32 ? f->ulps : allowed_in_float64(f));
    }
}

TEST(odd_functions_keep_the_sign_of_zero) {
    static const char *const odd[] = {"floor", "ceil", "round", "sqrt", "sin", "tanh", "erf"};
    for (size_t i = 0; i < COUNT_OF(odd); i++) {
        td_tensor x = tensor_of(TD_FLOAT32, SHAPE(2), VALUES(0, -0.0));
        assert_memory_equal(compute(unary(odd[i], x)).data, x.data, td_tensor_bytes(&x));
    }
}

TEST(integers_wrap) {
    for (int wide = 0; wide < 2; wide++) {
        td_dtype dtype = wide ? TD_INT64 : TD_INT32;
        double lowest = wide ? -0x1p63 : -0x1p31;
        integers shape = SHAPE(4);
        td_tensor x = tensor_of(dtype, shape, VALUES(-7, 0, 9, lowest));
        expect_result(unary("abs", x), tensor_of(dtype, shape, VALUES(7, 0, 9, lowest)), EXACT);
        expect_result(unary("neg", x), tensor_of(dtype, shape, VALUES(7, 0, -9, lowest)), EXACT);
        expect_result(unary("sign", x), tensor_of(dtype, shape, VALUES(-1, 0, 1, -1)), EXACT);
        expect_result(unary("relu", x), tensor_of(dtype, shape, VALUES(0, 0, 9, 0)), EXACT);
        expect_result(unary("clip", x), x, EXACT);
        expect_result(with_arg(unary("clip", x), number_arg("max", 5)),
                      tensor_of(dtype, shape, VALUES(-7, 0, 5, lowest)), EXACT);
    }
}

TEST(predicates) {
    for (int round = 0; round < 40; round++) {
        td_tensor x = sometimes_awkward(random_planes(random_dtype(false)));
        td_tensor flags = random_tensor(TD_BOOL8, shape_of(x));
        td_tensor nans = zeros(TD_BOOL8, shape_of(x)), infinities = zeros(TD_BOOL8, shape_of(x));
        td_tensor opposites = zeros(TD_BOOL8, shape_of(x));
        bool negative = round & 1, positive = round & 2;
        for (int64_t i = 0, count = td_tensor_count(&x); i < count; i++) {
            set_element(nans, i, isnan(get_element(x, i)) != 0);
            set_element(infinities, i,
                        isinf(get_element(x, i)) && (get_element(x, i) < 0 ? negative : positive));
            set_element(opposites, i, get_element(flags, i) == 0);
            set_element(flags, i, get_element(flags, i) * (double)random_between(1, 255));
        }
        expect_result(unary("isnan", x), nans, EXACT);
        expect_result(CALL("isinf", tensor_arg("x", x), bool_arg("negative", negative),
                           bool_arg("positive", positive)),
                      infinities, EXACT);
        expect_result(unary("logical_not", flags), opposites, EXACT);
        free_tensors();
    }
}

TEST(refusals) {
    td_tensor whole = zeros(TD_INT32, SHAPE(2)), x = zeros(TD_FLOAT32, SHAPE(2));
    expect_refusal(unary("relu", zeros(TD_UINT8, SHAPE(2))), TD_INVALID_ARGUMENT, "uint8");
    expect_refusal(unary("exp", whole), TD_INVALID_ARGUMENT, "int32");
    expect_refusal(with_arg(unary("clip", whole), number_arg("min", 0.5)), TD_INVALID_ARGUMENT,
                   "min: expected a whole number");
    expect_refusal(with_arg(unary("elu", x), number_arg("alpha", NAN)), TD_INVALID_ARGUMENT,
                   "alpha");
}

TEST(work_is_bounded) {
    td_tensor x = shape_only(TD_FLOAT32, SHAPE(INT64_C(1) << 40));
    expect_bounded_work(unary("relu", x), 0);
    expect_bounded_work(unary("gelu", x), 0);
}

int main(int argc, char **argv) {
    prints_errors = argc > 1;
    if (prints_errors)
        sweep_step = (uint64_t)clamp(strtoll(argv[1], NULL, 10), 1, UINT32_MAX);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_of_the_table_has_a_reference),
        cmocka_unit_test(match_the_reference_in_every_layout),
        cmocka_unit_test(errors_over_all_of_float32),
        cmocka_unit_test(errors_in_float64),
        cmocka_unit_test(values_at_the_edges),
        cmocka_unit_test(odd_functions_keep_the_sign_of_zero),
        cmocka_unit_test(integers_wrap),
        cmocka_unit_test(predicates),
        cmocka_unit_test(refusals),
        cmocka_unit_test(work_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
