/* A plan that comes from a template gives the bits of one that is made from scratch. */
#include "tests/onnx/inference.h"
#include "tests/testing.h"

#include <stdlib.h>
#include <string.h>

enum { MEMORY = 256 << 20, ROUNDS = 40, LONGEST = 64 };

static unsigned seed = 1;
static size_t all_served;

struct trial {
    const char *text;
    struct script script;
    struct counting_allocator counter;
    struct model *model;
    struct model_template *template;
    bool changes_fixed_axes;
};

static void start_trial(struct trial *trial) {
    assert_true(script_parse(trial->text, &trial->script));
    trial->counter = (struct counting_allocator){COUNTING_ALLOCATOR, MEMORY};
    trial->model = load_script(&trial->script, &trial->counter.allocator, &(td_error){0});
    assert_non_null(trial->model);
    struct inference first = {&trial->counter.allocator, trial->script.inputs,
                              .new_template = &trial->template};
    inference_run(&first, trial->model);
    inference_free(&first);
}

static void end_trial(struct trial *trial) {
    model_template_destroy(trial->template);
    model_destroy(trial->model);
    script_free(&trial->script);
    assert_int_equal(trial->counter.bytes, 0);
}

/* Axes of one length get one new length. */
static void choose_inputs(const struct trial *trial, td_tensor *inputs) {
    int64_t lengths[LONGEST];
    for (int i = 0; i < LONGEST; i++)
        lengths[i] = trial->changes_fixed_axes && rand_r(&seed) % 3 ? i : rand_r(&seed) % 30;
    for (size_t i = 0; i < trial->script.input_count; i++) {
        model_port *port = (model_port *)&model_describe(trial->model)->inputs[i];
        inputs[i] = trial->script.inputs[i];
        for (int axis = 0; axis < port->rank; axis++) {
            port->axes[axis].length = trial->changes_fixed_axes ? -1 : port->axes[axis].length;
            if (port->axes[axis].length < 0 && inputs[i].shape[axis] < LONGEST)
                inputs[i].shape[axis] = lengths[inputs[i].shape[axis]];
        }
        fill_with_pattern(&inputs[i]);
    }
}

static bool same_outputs(const struct inference *a, const struct inference *b) {
    bool same = a->error.code == b->error.code && a->output_count == b->output_count;
    for (size_t i = 0; same && a->error.code == TD_OK && i < a->output_count; i++)
        same = td_same_shape(&a->outputs[i], &b->outputs[i]) &&
               memcmp(a->outputs[i].data, b->outputs[i].data, td_tensor_bytes(&a->outputs[i])) == 0;
    return same;
}

/* Returns whether the template has served. */
static bool try_inputs(struct trial *trial, td_tensor *inputs) {
    struct inference reshaped = {&trial->counter.allocator, inputs, .template = trial->template};
    struct inference fresh = {&trial->counter.allocator, inputs};
    inference_run(&reshaped, trial->model);
    bool has_served = reshaped.error.code != TD_NOT_FOUND;
    if (has_served)
        inference_run(&fresh, trial->model);
    if (has_served && !same_outputs(&reshaped, &fresh))
        fail_msg("%s differs from %s for %s, in\n%s", reshaped.steps.string, fresh.steps.string,
                 td_shape_phrase(inputs).string, trial->text);
    inference_free(&reshaped);
    inference_free(&fresh);
    return has_served;
}

static bool try_new_lengths(struct trial *trial) {
    td_tensor inputs[MAX_SCRIPT_TENSORS];
    choose_inputs(trial, inputs);
    bool has_served = try_inputs(trial, inputs);
    for (size_t i = 0; i < trial->script.input_count; i++)
        free(inputs[i].data);
    return has_served;
}

static size_t count_served(const char *text, bool changes_fixed_axes) {
    struct trial trial = {text, .changes_fixed_axes = changes_fixed_axes};
    size_t served = 0;
    start_trial(&trial);
    for (int round = 0; trial.template && round < ROUNDS; round++)
        served += try_new_lengths(&trial);
    end_trial(&trial);
    return served;
}

static void expect_most_served(const char *text) {
    size_t served = count_served(text, false);
    if (served < ROUNDS / 2)
        fail_msg("the template served %zu times of %d, in\n%s", served, ROUNDS, text);
}

TEST(a_template_serves_the_usual_models) {
    for_each_script("lengths", expect_most_served);
}

static void try_any_lengths(const char *text) {
    all_served += count_served(text, true);
}

TEST(a_template_gives_the_same_bits_or_declines) {
    static const char *const files[] = {"operators", "structure", "exact", "batches", "lengths"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        for_each_script(files[i], try_any_lengths);
    assert_true(all_served > 1000);
}

/* The bias repeats along the product's rows in a way that follows the last axis of `like`. */
#define BIAS_BEHIND_A_RESHAPE                                   \
    "const w float32[5, 12]; const b float32[3, 1] {1, 2, 3}\n" \
    "p = MatMul(x, w); s = Shape(like); r = Reshape(p, s); y = Add(r, b); output y"

/* The bias repeats along an axis between two reshapes, whose length need not be a multiple of 3. */
#define BIAS_BEHIND_TWO_RESHAPES                                                              \
    "input w float32[5, 12]; const b float32[3] {1, 2, 3}; const rows int64[2] {-1, 3}\n"     \
    "p = MatMul(x, w); s = Shape(like); r = Reshape(p, s); t = Transpose(r) perm=[1, 0, 2]\n" \
    "u = Reshape(t, rows); y = Add(u, b); output y"

static void expect_declined(const char *text, const char *other_text) {
    struct trial trial = {text};
    struct script other;
    assert_true(script_parse(other_text, &other));
    start_trial(&trial);
    assert_false(trial.template && try_inputs(&trial, other.inputs));
    end_trial(&trial);
    script_free(&other);
}

TEST(a_fusion_that_follows_from_products_of_lengths_is_not_reused) {
    expect_declined(
        "input x float32[m:4, 5]; input like float32[a:8, 3, c:2]\n" BIAS_BEHIND_A_RESHAPE,
        "input x float32[m:7, 5]; input like float32[a:7, 3, c:4]\n" BIAS_BEHIND_A_RESHAPE);
    expect_declined(
        "input x float32[m:7, 5]; input like float32[m:7, a:2, c:6]\n" BIAS_BEHIND_TWO_RESHAPES,
        "input x float32[m:7, 5]; input like float32[m:7, a:6, c:2]\n" BIAS_BEHIND_TWO_RESHAPES);
}

static void fail_each_block(const char *text) {
    struct trial trial = {text};
    start_trial(&trial);
    for (size_t failing = 1; trial.counter.blocks >= trial.counter.failing; failing++) {
        struct model_template *template = NULL;
        struct inference first = {&trial.counter.allocator, trial.script.inputs,
                                  .new_template = &template};
        trial.counter.failing = trial.counter.blocks + failing;
        inference_run(&first, trial.model);
        td_tensor inputs[MAX_SCRIPT_TENSORS];
        choose_inputs(&trial, inputs);
        struct inference second = {&trial.counter.allocator, inputs, .template = template};
        inference_run(&second, trial.model);
        inference_free(&first);
        inference_free(&second);
        model_template_destroy(template);
        for (size_t i = 0; i < trial.script.input_count; i++)
            free(inputs[i].data);
    }
    end_trial(&trial);
}

TEST(each_allocation_may_fail) {
    for_each_script("lengths", fail_each_block);
}

static void expect_no_repeated_heads(const char *text) {
    struct trial trial = {text};
    start_trial(&trial);
    struct inference inference = {&trial.counter.allocator, trial.script.inputs};
    assert_true(inference_run(&inference, trial.model));
    /* The two copies make the new cache, and the last one gives its shape. */
    if (strstr(text, "decoder"))
        assert_string_equal(inference.steps.string, "copy, copy, where, attention, copy");
    inference_free(&inference);
    end_trial(&trial);
}

TEST(a_decoders_cache_is_copied_once) {
    for_each_script("lengths", expect_no_repeated_heads);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_template_serves_the_usual_models),
        cmocka_unit_test(a_template_gives_the_same_bits_or_declines),
        cmocka_unit_test(a_fusion_that_follows_from_products_of_lengths_is_not_reused),
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(a_decoders_cache_is_copied_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
