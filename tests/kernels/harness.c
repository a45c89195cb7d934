#include "tests/kernels/harness.h"

#include "tests/kernels/runner.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const manner_names[] = {"whole",    "scattered", "streamed",     "cached",
                                           "constant", "strided",   "channels-last"};

static void run_or_fail(const call *made, run_options options, td_tensor results[MAX_RESULTS]) {
    td_error error;
    if (!run_graph(made, 1, options, results, &error))
        fail_msg("%s, %s: %s", describe_call(made), manner_names[options.manner], error.message);
}

static double allowed_error(td_tensor wanted, double tolerance) {
    if (tolerance == EXACT)
        return 0;
    if (wanted.dtype != TD_FLOAT32 && wanted.dtype != TD_FLOAT64)
        return 1;
    double largest = 1;
    for (int64_t i = 0, count = td_tensor_count(&wanted); i < count; i++) {
        if (isfinite(get_element(wanted, i)) && fabs(get_element(wanted, i)) > largest)
            largest = fabs(get_element(wanted, i));
    }
    return largest * (wanted.dtype == TD_FLOAT64 ? 1e-11 : tolerance);
}

static void compare(const call *made, run_options options, td_tensor got, td_tensor wanted,
                    double allowed) {
    if (got.dtype != wanted.dtype || !td_same_shape(&got, &wanted))
        fail_msg("%s: got %s%s, wanted %s%s", describe_call(made), td_dtype_name(got.dtype),
                 td_shape_phrase(&got).string, td_dtype_name(wanted.dtype),
                 td_shape_phrase(&wanted).string);
    for (int64_t i = 0, count = td_tensor_count(&got); i < count; i++) {
        double a = get_element(got, i), b = get_element(wanted, i);
        bool same = got.dtype == TD_INT64 ? ((int64_t *)got.data)[i] == ((int64_t *)wanted.data)[i]
                                          : a == b || (isnan(a) && isnan(b));
        if (!same && !(fabs(a - b) < allowed + (got.dtype == TD_UINT8 ? allowed / 2 : 0)))
            fail_msg("%s on %s, %s: element %" PRId64 " is %.17g, wanted %.17g",
                     describe_call(made), isa_name(options.set), manner_names[options.manner], i, a,
                     b);
    }
}

static void compare_bits(const call *made, run_options options, td_tensor other, td_tensor whole) {
    size_t size = td_dtype_size(whole.dtype);
    if (memcmp(whole.data, other.data, td_tensor_bytes(&whole)) == 0)
        return;
    size_t at = 0;
    while (((char *)whole.data)[at] == ((char *)other.data)[at])
        at++;
    fail_msg("%s on %s: element %zu is %.17g whole, but %.17g %s", describe_call(made),
             isa_name(options.set), at / size, get_element(whole, (int64_t)(at / size)),
             get_element(other, (int64_t)(at / size)), manner_names[options.manner]);
}

static void expect_on_every_manner(const call *made, isa set, const td_tensor *wanted,
                                   const double *allowed, int count) {
    td_tensor whole[MAX_RESULTS], got[MAX_RESULTS];
    for (run_options options = {set}; options.manner < RUN_MANNERS; options.manner++) {
        run_or_fail(made, options, options.manner == RUN_WHOLE ? whole : got);
        for (int i = 0; i < count; i++) {
            if (options.manner == RUN_WHOLE)
                compare(made, options, whole[i], wanted[i], allowed[i]);
            else if (made->in_model && options.manner >= RUN_CONSTANT)
                compare(made, options, got[i], wanted[i], allowed[i]);
            else
                compare_bits(made, options, got[i], whole[i]);
        }
    }
}

static void expect_on_every_isa(const call *made, const td_tensor *wanted, const double *allowed,
                                int count) {
    for (isa set = ISA_BASELINE; set < ISA_COUNT; set++) {
        if (isa_available(set))
            expect_on_every_manner(made, set, wanted, allowed, count);
    }
}

void expect_result(call made, td_tensor wanted, double tolerance) {
    expect_on_every_isa(&made, &wanted, &(double){allowed_error(wanted, tolerance)}, 1);
}

void expect_result_on(isa set, call made, td_tensor wanted, double tolerance) {
    expect_on_every_manner(&made, set, &wanted, &(double){allowed_error(wanted, tolerance)}, 1);
}

void expect_results(call made, td_tensor first, td_tensor second, double tolerance) {
    expect_all_results(made, (td_tensor[]){first, second}, 2, tolerance);
}

void expect_all_results(call made, const td_tensor *wanted, int count, double tolerance) {
    double allowed[MAX_RESULTS];
    for (int i = 0; i < count; i++) {
        bool is_float = wanted[i].dtype == TD_FLOAT32 || wanted[i].dtype == TD_FLOAT64;
        allowed[i] = is_float ? allowed_error(wanted[i], tolerance) : 0;
    }
    expect_on_every_isa(&made, wanted, allowed, count);
}

void expect_refusal(call made, td_code code, const char *part_of_message) {
    td_tensor result;
    td_error error;
    if (run_calls(&made, 1, isa_best(), RUN_WHOLE, &result, &error))
        fail_msg("%s was not refused", describe_call(&made));
    if (error.code != code)
        fail_msg("%s: %s: %s", describe_call(&made), td_code_name(error.code), error.message);
    assert_contains(error.message, part_of_message);
}

void expect_adjoint(call forward, td_tensor x, call backward, td_tensor grad) {
    td_tensor y = compute(forward), x_grad = compute(backward);
    double scale = sqrt(dot(y, y) * dot(grad, grad)) + sqrt(dot(x, x) * dot(x_grad, x_grad));
    double left = dot(y, grad), right = dot(x, x_grad);
    if (!(fabs(left - right) <= scale * (x.dtype == TD_FLOAT64 ? 1e-13 : 1e-6)))
        fail_msg("%s is not the adjoint: %.17g against %.17g", describe_call(&backward), right,
                 left);
}

td_tensor compute(call made) {
    td_tensor results[MAX_RESULTS];
    run_or_fail(&made, (run_options){isa_best()}, results);
    return results[0];
}

bool try_compute(call made, td_tensor *result) {
    td_error error;
    return run_calls(&made, 1, isa_best(), RUN_WHOLE, result, &error);
}
