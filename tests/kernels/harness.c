#include "tests/kernels/harness.h"

#include "tests/kernels/runner.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_ITEM_NS = 3000000 };

static td_tensor run_or_fail(const call *made, isa set, run_manner manner) {
    td_tensor result = {0};
    td_error error;
    if (!run_calls(made, 1, set, manner, &result, &error))
        fail_msg("%s: %s", describe_call(made), error.message);
    return result;
}

static double allowed_error(td_tensor wanted, double tolerance) {
    if (tolerance == EXACT)
        return 0;
    if (wanted.dtype != TD_FLOAT32 && wanted.dtype != TD_FLOAT64)
        return 1;
    double largest = 1;
    for (int64_t i = 0, count = td_tensor_count(&wanted); i < count; i++) {
        if (isfinite(cell(wanted, i)) && fabs(cell(wanted, i)) > largest)
            largest = fabs(cell(wanted, i));
    }
    return largest * (wanted.dtype == TD_FLOAT64 ? 1e-11 : tolerance);
}

static void compare(const call *made, isa set, td_tensor got, td_tensor wanted, double allowed) {
    if (got.dtype != wanted.dtype || !td_same_shape(&got, &wanted))
        fail_msg("%s: got %s%s, wanted %s%s", describe_call(made), td_dtype_name(got.dtype),
                 td_shape_phrase(&got).string, td_dtype_name(wanted.dtype),
                 td_shape_phrase(&wanted).string);
    for (int64_t i = 0, count = td_tensor_count(&got); i < count; i++) {
        double a = cell(got, i), b = cell(wanted, i);
        bool same = got.dtype == TD_INT64 ? ((int64_t *)got.data)[i] == ((int64_t *)wanted.data)[i]
                                          : a == b || (isnan(a) && isnan(b));
        if (!same && !(fabs(a - b) < allowed + (got.dtype == TD_UINT8 ? allowed / 2 : 0)))
            fail_msg("%s on %s: element %" PRId64 " is %.17g, wanted %.17g", describe_call(made),
                     isa_name(set), i, a, b);
    }
}

static void compare_bits(const call *made, isa set, run_manner manner, td_tensor whole) {
    static const char *const names[] = {"whole", "scattered", "streamed", "cached", "chained"};
    td_tensor other = run_or_fail(made, set, manner);
    size_t size = td_dtype_size(whole.dtype);
    if (memcmp(whole.data, other.data, td_tensor_bytes(&whole)) == 0)
        return;
    size_t at = 0;
    while (((char *)whole.data)[at] == ((char *)other.data)[at])
        at++;
    fail_msg("%s on %s: element %zu is %.17g whole, but %.17g %s", describe_call(made),
             isa_name(set), at / size, cell(whole, (int64_t)(at / size)),
             cell(other, (int64_t)(at / size)), names[manner]);
}

void expect_result(call made, td_tensor wanted, double tolerance) {
    double allowed = allowed_error(wanted, tolerance);
    for (isa set = ISA_BASELINE; set < ISA_COUNT; set++) {
        if (!isa_available(set))
            continue;
        td_tensor whole = run_or_fail(&made, set, RUN_WHOLE);
        compare(&made, set, whole, wanted, allowed);
        for (run_manner manner = RUN_SCATTERED; manner < RUN_MANNERS; manner++)
            compare_bits(&made, set, manner, whole);
    }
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

static void expect_bounded_plan(const call *made, bool streamed, size_t arena_bytes) {
    static _Alignas(PIPELINE_ALIGNMENT) char memory[16384];
    assert_true(pipeline_bytes(1) <= sizeof memory);
    pipeline *line = pipeline_init(memory, 1, isa_best());
    td_error error;
    if (!add_call(line, made, streamed, &error))
        fail_msg("%s: %s", describe_call(made), error.message);
    size_t needed = pipeline_arrange(line);
    if (needed > arena_bytes)
        fail_msg("%s needs an arena of %zu bytes", describe_call(made), needed);

    phase_size size = {0};
    for (size_t number = 0; number < pipeline_phase_count(line); number++) {
        size = pipeline_phase(line, number);
        if (size.items > 0 && size.item_ns > LONGEST_ITEM_NS)
            fail_msg("%s has an item of %.0f ns", describe_call(made), size.item_ns);
    }
    for (int64_t first = 0, spans = 0; streamed && first < size.items && spans < 100; spans++) {
        result_span span = pipeline_span(line, first, 0);
        if (span.bytes > PIPELINE_SPAN_BYTES)
            fail_msg("%s has a span of %zu bytes", describe_call(made), span.bytes);
        first = span.last;
    }
}

void expect_bounded_work(call made, size_t arena_bytes) {
    expect_bounded_plan(&made, false, arena_bytes);
    expect_bounded_plan(&made, true, arena_bytes);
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
    return run_or_fail(&made, isa_best(), RUN_WHOLE);
}

bool try_compute(call made, td_tensor *result) {
    td_error error;
    return run_calls(&made, 1, isa_best(), RUN_WHOLE, result, &error);
}
