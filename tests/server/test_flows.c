/* The scripts of tests/onnx/cases/flows.txt, which are also seeds of the model fuzzer. */
#include "server/base/units.h"
#include "tests/onnx/inference.h"
#include "tests/server/stepped.h"

static void check_outputs(const char *text, const struct script *script, const char *shown) {
    const msgpack_object_map *got = peer_results(peers);
    if (!got || got->size != script->output_count)
        fail_msg("got %s from\n%s", shown, text);
    for (size_t i = 0; got && i < got->size; i++) {
        const char *expected = tensor_text(&script->outputs[i]);
        if (!msgpack_object_equal(got->ptr[i].val, *notation_parse(expected)))
            fail_msg("expected %s in %s from\n%s", expected, shown, text);
    }
}

static void check_call(const char *text, const struct script *script,
                       const model_description *description) {
    bool is_endless = script->expected.code == TD_DEADLINE_EXCEEDED;
    const char *shown = peer_infer(peers, "m", description, script->inputs, NULL,
                                   is_endless ? "timeout_ms 20" : "");
    if (script->expected.code == TD_OK) {
        check_outputs(text, script, shown);
    } else {
        assert_contains(shown, td_code_name(script->expected.code));
        assert_contains(shown, script->expected.message);
    }
}

/* The second call finds the plans of the first. */
static void run_script(const char *text) {
    struct script script;
    td_error error;
    assert_true(script_parse(text, &script));
    struct model *model = load_script(&script, &heap_allocator, &error);
    if (!model)
        fail_msg("%s, in\n%s", error.message, text);
    assert_true(model_describe(model)->is_dynamic);
    assert_starts(peer_load(peers, "m", text, ""), "{inputs ");
    check_call(text, &script, model_describe(model));
    check_call(text, &script, model_describe(model));
    model_destroy(model);
    script_free(&script);
}

TEST(each_script_gives_what_it_says) {
    stepped_start(16 * MIB);
    for_each_script("flows", run_script);
}

int main(void) {
    const struct CMUnitTest tests[] = {STEPPED_TEST(each_script_gives_what_it_says)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
