/* The scripts of cases/batches.txt, as models with max_batch. */
#include "tests/onnx/inference.h"
#include "tests/testing.h"

#include <math.h>
#include <string.h>

static td_tensor sample_of(td_tensor batch, int64_t sample) {
    batch.shape[0] = 1;
    batch.data = (char *)batch.data + (size_t)sample * td_tensor_bytes(&batch);
    return batch;
}

/* The sum of these depends on their order. */
static void fill_with_fractions(const td_tensor *tensor) {
    for (int64_t i = 0; tensor->dtype == TD_FLOAT32 && i < td_tensor_count(tensor); i++)
        ((float *)tensor->data)[i] = sinf((float)i);
}

static void expect_outcome(const char *text, const struct script *script,
                           struct inference *inference, const struct model *model) {
    inference_run(inference, model);
    if (inference->error.code != script->expected.code ||
        !strstr(inference->error.message, script->expected.message))
        fail_msg("got \"%s\", in\n%s", inference->error.message, text);
}

static void run_script(const char *text) {
    struct script script;
    assert_true(script_parse(text, &script));
    for (size_t i = 0; i < script.input_count; i++)
        fill_with_fractions(&script.inputs[i]);
    struct inference together = {&heap_allocator, script.inputs, .batch_invariant = true};
    struct model *model = load_script(&script, &heap_allocator, &together.error);
    assert_non_null(model);
    expect_outcome(text, &script, &together, model);
    for (int64_t sample = 0; sample < script.inputs[0].shape[0]; sample++) {
        td_tensor inputs[MAX_SCRIPT_TENSORS];
        for (size_t i = 0; i < script.input_count; i++)
            inputs[i] = sample_of(script.inputs[i], sample);
        struct inference alone = {&heap_allocator, inputs, .batch_invariant = true};
        expect_outcome(text, &script, &alone, model);
        if (alone.output_count > 0 &&
            memcmp(alone.outputs->data, sample_of(*together.outputs, sample).data,
                   td_tensor_bytes(alone.outputs)) != 0)
            fail_msg("a sample has other bits in a batch, in\n%s", text);
        inference_free(&alone);
    }
    inference_free(&together);
    model_destroy(model);
    script_free(&script);
}

TEST(samples_are_kept_apart_or_the_model_is_refused) {
    for_each_script("batches", run_script);
}

static void fail_each_block(const char *text) {
    struct script script;
    script_parse(text, &script);
    struct model *model = load_script(&script, &heap_allocator, &(td_error){0});
    for (size_t failing = 1, blocks = 1; failing <= blocks; failing++) {
        struct counting_allocator counter = {COUNTING_ALLOCATOR, SIZE_MAX, failing};
        struct inference inference = {&counter.allocator, script.inputs, .batch_invariant = true};
        inference_run(&inference, model);
        assert_true(inference.error.code == TD_OVERLOADED ||
                    inference.error.code == script.expected.code);
        inference_free(&inference);
        assert_int_equal(counter.bytes, 0);
        blocks = counter.blocks;
    }
    model_destroy(model);
    script_free(&script);
}

TEST(each_allocation_may_fail) {
    for_each_script("batches", fail_each_block);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_are_kept_apart_or_the_model_is_refused),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
