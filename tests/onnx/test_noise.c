/* Noise is new in each run and each node, and a seed fixes a loaded model's series. */
#include "tests/onnx/inference.h"
#include "tests/testing.h"

#include <string.h>

enum { LOADS = 2, RUNS = 2, NODES = 4, COUNT = 4 };

static const char *const text =
    "input x float32[4]\n"
    "a = RandomNormal() shape=[4] seed=3.0; b = RandomNormal() shape=[4] seed=3.0\n"
    "c = RandomUniformLike(x); d = RandomUniformLike(x)\n"
    "output a; output b; output c; output d";

static void draw_series(const struct script *script, float series[RUNS][NODES][COUNT]) {
    struct counting_allocator counter = {COUNTING_ALLOCATOR, 64 << 20};
    struct model *model = load_script(script, &counter.allocator, &(td_error){0});
    assert_non_null(model);
    for (int run = 0; run < RUNS; run++) {
        struct inference inference = {&counter.allocator, script->inputs};
        assert_true(inference_run(&inference, model));
        for (int node = 0; node < NODES; node++)
            memcpy(series[run][node], inference.outputs[node].data, sizeof series[run][node]);
        inference_free(&inference);
    }
    model_destroy(model);
}

TEST(only_a_seed_repeats_noise) {
    struct script script;
    assert_true(script_parse(text, &script));
    float drawn[LOADS][RUNS][NODES][COUNT];
    for (int load = 0; load < LOADS; load++)
        draw_series(&script, drawn[load]);
    script_free(&script);
    const char *bytes = (const char *)drawn;
    const size_t size = COUNT * sizeof(float);
    for (size_t i = 0; i < sizeof drawn / size; i++) {
        for (size_t j = 0; j < i; j++) {
            bool repeats = i - j == (size_t)RUNS * NODES && i % NODES < 2;
            assert_int_equal(memcmp(bytes + i * size, bytes + j * size, size) == 0, repeats);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_seed_repeats_noise)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
