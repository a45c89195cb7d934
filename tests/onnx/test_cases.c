/* The scripts of cases/: their results with the passes on and off, and without memory. */
#include "graph/onnx/operators/table.h"
#include "tests/onnx/inference.h"
#include "tests/testing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MEMORY = 64 << 20 };

static const char *const files[] = {"operators", "quantized", "structure", "exact", "refusals"};
static int failures;

#define CHECK(condition, text, ...) \
    ((condition) || (printf(__VA_ARGS__), printf(", in\n%s\n\n", text), failures++, false))

static double float_at(const td_tensor *tensor, int64_t index) {
    return tensor->dtype == TD_FLOAT32 ? ((const float *)tensor->data)[index]
                                       : ((const double *)tensor->data)[index];
}

static bool agrees(const td_tensor *got, const td_tensor *wanted) {
    if (got->dtype != wanted->dtype || !td_same_shape(got, wanted))
        return false;
    if (got->dtype != TD_FLOAT32 && got->dtype != TD_FLOAT64)
        return memcmp(got->data, wanted->data, td_tensor_bytes(got)) == 0;
    for (int64_t i = 0; i < td_tensor_count(got); i++) {
        double a = float_at(got, i), b = float_at(wanted, i);
        if (a != b && !(isnan(a) && isnan(b)) &&
            !(isfinite(b) && fabs(a - b) <= 2e-5 * (1 + fabs(b))))
            return false;
    }
    return true;
}

static void check_error(const char *text, const struct script *script, const td_error *error,
                        bool at_load) {
    (void)CHECK(error->code == script->expected.code && script->load_fails == at_load &&
                    strstr(error->message, script->expected.message),
                text, "the %s gave %s: %s", at_load ? "load" : "call", td_code_name(error->code),
                error->message);
}

static void check_outputs(const char *text, const struct script *script,
                          const struct inference *inference) {
    for (size_t i = 0; script->expected.code == TD_OK && i < inference->output_count; i++)
        (void)CHECK(agrees(&inference->outputs[i], &script->outputs[i]), text,
                    "output %zu, %s, is wrong after %s", i,
                    td_shape_phrase(&inference->outputs[i]).string, inference->steps.string);
}

/* Returns whether the block that `counter` refuses was asked for. */
static bool try_script(const char *text, const struct script *script,
                       struct counting_allocator counter, unsigned disabled_passes) {
    struct inference inference = {&counter.allocator, script->inputs,
                                  .disabled_passes = disabled_passes};
    struct model *model = load_script(script, &counter.allocator, &inference.error);
    if (model && inference_run(&inference, model))
        check_outputs(text, script, &inference);
    bool refused = counter.failing && counter.blocks >= counter.failing;
    if (!refused || inference.error.code != TD_OVERLOADED)
        check_error(text, script, &inference.error, !model);
    inference_free(&inference);
    model_destroy(model);
    (void)CHECK(counter.bytes == 0, text, "%zu bytes were lost", counter.bytes);
    return refused;
}

static void run_script(const char *text) {
    struct script script;
    if (CHECK(script_parse(text, &script), text, "a syntax error")) {
        try_script(text, &script, (struct counting_allocator){COUNTING_ALLOCATOR, MEMORY}, 0);
        try_script(text, &script, (struct counting_allocator){COUNTING_ALLOCATOR, MEMORY}, ~0U);
    }
    script_free(&script);
}

static void fail_each_block(const char *text) {
    struct script script;
    script_parse(text, &script);
    struct counting_allocator counter = {COUNTING_ALLOCATOR, MEMORY, .failing = 1};
    for (int before = failures; failures == before && try_script(text, &script, counter, 0);)
        counter.failing++;
    script_free(&script);
}

static void visit_all(void (*visit)(const char *text)) {
    failures = 0;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        for_each_script(files[i], visit);
    assert_int_equal(failures, 0);
}

TEST(each_script_gives_what_it_says) {
    visit_all(run_script);
}

TEST(each_allocation_may_fail) {
    visit_all(fail_each_block);
}

static char sought[64];
static bool found;

static void seek_call(const char *text) {
    found |= strstr(text, sought) != NULL;
}

TEST(every_operator_has_a_script) {
    for (const struct onnx_operator *const *family = onnx_families; *family; family++) {
        for (const struct onnx_operator *op = *family; op->name; op++) {
            snprintf(sought, sizeof sought, "= %s(", op->name);
            found = false;
            for_each_script("operators", seek_call);
            for_each_script("quantized", seek_call);
            if (!found)
                fail_msg("no script has %s", op->name);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_script_gives_what_it_says),
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(every_operator_has_a_script),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
