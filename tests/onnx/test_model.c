/* What model.h promises besides results: descriptions, external data, memory and limits. */
#include "tests/onnx/inference.h"
#include "tests/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MEMORY = 256 << 20 };

static struct counting_allocator counter = {COUNTING_ALLOCATOR, MEMORY};
static struct script script;
static struct model *model;
static td_error error;

static int clean_up(void **state __attribute__((unused))) {
    model_destroy(model);
    model = NULL;
    script_free(&script);
    script = (struct script){0};
    assert_int_equal(counter.bytes, 0);
    counter.peak_bytes = counter.blocks = 0;
    return 0;
}

static void parse(const char *text) {
    clean_up(NULL);
    assert_true(script_parse(text, &script));
}

static td_code load_from(model_source source) {
    model_destroy(model);
    if (!source.data) {
        source.data = script.bytes;
        source.bytes = script.size;
    }
    model = model_load(&source, &counter.allocator, isa_best(), &error);
    assert_true(!model == (error.code != TD_OK));
    return error.code;
}

static td_code load(const char *text) {
    parse(text);
    return load_from((model_source){0});
}

/* For long scripts: `FILE *file = start_text()`, write to it, and then load_text(file). */
static char *long_text;
static size_t long_text_size;

static FILE *start_text(void) {
    return open_memstream(&long_text, &long_text_size);
}

static td_code load_text(FILE *file) {
    fclose(file);
    td_code code = load(long_text);
    free(long_text);
    return code;
}

/* Returns the first element of the first output. */
static float infer(void) {
    struct inference inference = {&counter.allocator, script.inputs};
    assert_true(inference_run(&inference, model));
    float first = *(float *)inference.outputs[0].data;
    inference_free(&inference);
    return first;
}

TEST(the_description_is_the_files) {
    assert_int_equal(load("metadata author someone; metadata author other; metadata raw \"a\xFF\"\n"
                          "input x int32[batch:2, ?:1, 3]; input w float32[]; const w float32[]\n"
                          "y = Cast(x) to=bool; output y; output w float32[]; output y"),
                     TD_OK);
    const model_description *description = model_describe(model);
    const model_port *x = description->inputs, *y = description->outputs;
    assert_true(description->input_count == 1 && x->dtype == TD_INT32 && x->rank == 3);
    assert_string_equal(x->name, "x");
    assert_string_equal(x->axes[0].name, "batch");
    assert_true(x->axes[0].length == -1 && x->axes[1].length == -1 && x->axes[2].length == 3);
    assert_null(x->axes[1].name);
    assert_true(description->output_count == 2 && y->dtype == TD_BOOL8 && y->rank == -1);
    assert_int_equal(description->metadata_count, 2);
    assert_string_equal(description->metadata[0].text, "someone");
    assert_string_equal(description->metadata[1].text, "a\\xff");

    assert_true(model_check_input(model, 0, &(td_tensor){TD_INT32, 3, {9, 0, 3}}, &error));
    assert_false(model_check_input(model, 0, &(td_tensor){TD_INT32, 3, {9, 0, 4}}, &error));
    assert_false(model_check_input(model, 0, &(td_tensor){TD_INT64, 3, {9, 0, 3}}, &error));
    assert_false(model_check_input(model, 0, &(td_tensor){TD_INT32, 1, {3}}, &error));
    assert_string_equal(error.message, "input \"x\": expected int32 [batch, ?, 3], got int32 [3]");
}

TEST(external_data_is_listed_and_copied) {
    parse("external a b.bin 4 float32[2000]; external b a.bin 0 float32[]\n"
          "external c b.bin 0 float32[]; input x float32[] {1}; y = Sum(x, a, b, c); output y");
    assert_int_equal(load_from((model_source){.dry_run = true}), TD_OK);
    const model_description *description = model_describe(model);
    assert_int_equal(description->file_count, 2);
    assert_string_equal(description->files[0], "a.bin");
    assert_string_equal(description->files[1], "b.bin");
    struct inference inference = {&counter.allocator, script.inputs};
    assert_false(inference_run(&inference, model));

    static float large[2001] = {10, 100};
    model_file files[] = {{td_text_of("b.bin"), large, sizeof large - 1},
                          {td_text_of("a.bin"), &(float){1000}, sizeof(float)}};
    assert_int_equal(load_from((model_source){.files = files, 2}), TD_INVALID_ARGUMENT);
    files[0].bytes++;
    assert_int_equal(load_from((model_source){.files = files, 1}), TD_NOT_FOUND);
    assert_contains(error.message, "a.bin");
    assert_int_equal(load_from((model_source){.files = files, 2}), TD_OK);
    memset(large, 0, sizeof large);
    memset(script.bytes, 0, script.size);
    assert_true(infer() == 1111);
}

TEST(only_the_wanted_outputs_are_computed) {
    load("input x float32[2]; const odd int64[1] {3}; a = Exp(x); b = Reshape(x, odd); c = Sin(x)\n"
         "output a; output b; output c");
    struct inference inference = {&counter.allocator, script.inputs, (size_t[]){2}, 1};
    assert_true(inference_run(&inference, model));
    assert_string_equal(inference.steps.string, "sin");
    inference_free(&inference);
}

TEST(a_weight_is_held_once) {
    static const char *const texts[] = {
        "const w float32[512, 512]; input x float32[1, 512]\n"
        "t = Transpose(w); a = MatMul(x, t); u = Transpose(w); b = MatMul(a, u); v = Identity(u)\n"
        "y = Gemm(b, v); output y",
        "const w float32[128, 128, 4, 4]; input x float32[1, 128, 4, 4]\n"
        "a = Conv(x, w) auto_pad=SAME_UPPER; y = Conv(a, w) strides=[2, 2]; output y",
        "const w float32[512, 512]; const shape int64[3] {512, 1, 512}; input x float32[]\n"
        "r = Reshape(w, shape); a = Add(x, w); b = Add(x, r); output a; output b",
        "const w float32[512, 512]; const shape int64[3] {64, 512, 512}; input x float32[]\n"
        "wide = Expand(w, shape); y = Add(x, wide); output y",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        assert_int_equal(load(texts[i]), TD_OK);
        assert_in_range(counter.bytes, script.size / 2, script.size + script.size / 8);
    }
}

TEST(a_weight_is_packed_from_where_it_lies) {
    load("const w float32[2048, 2048]; input x float32[1, 2048]; y = MatMul(x, w); output y");
    assert_in_range(counter.peak_bytes, script.size, script.size * 5 / 4);
}

TEST(a_load_frees_the_constants_in_between) {
    enum { LAYERS = 16, FLOAT_BYTES = 4 << 20 };
    FILE *file = start_text();
    fprintf(file, "input h0 float32[1, 1024]; output h%d\n", LAYERS);
    for (int i = 0; i < LAYERS; i++)
        fprintf(file,
                "const q%d float16[1024, 1024]; f%d = Cast(q%d) to=1; w%d = Transpose(f%d); h%d = "
                "MatMul(h%d, w%d)\n",
                i, i, i, i, i, i + 1, i, i);
    assert_int_equal(load_text(file), TD_OK);
    assert_true(counter.peak_bytes < (size_t)(LAYERS + 4) * FLOAT_BYTES);
}

/* The nodes come last to first, so that sorting them takes a stack as deep as the chain is long. */
static td_code load_chain(int length) {
    FILE *file = start_text();
    fprintf(file, "input v0 float32[] {1}; output v%d\n", length);
    for (int i = length; i > 0; i--)
        fprintf(file, "v%d = Neg(v%d)\n", i, i - 1);
    return load_text(file);
}

TEST(the_nodes_are_limited) {
    assert_int_equal(load_chain(65536), TD_OK);
    assert_int_equal(load_chain(65537), TD_TOO_LARGE);
    assert_int_equal(load_chain(6001), TD_OK);
    assert_true(infer() == -1);
}

static td_code load_nested_branches(int depth) {
    FILE *file = start_text();
    fprintf(file, "input y float32[] {5}; const c bool[] {1}\n");
    for (int i = 0; i < depth; i++)
        fprintf(file, "r = If(c) else_branch={ output y } then_branch={\n");
    fprintf(file, "r = Neg(y)\n");
    for (int i = 0; i < depth; i++)
        fprintf(file, "output r }\n");
    fprintf(file, "output r");
    return load_text(file);
}

/* Each function calls the one before it so many times. */
static td_code load_nested_calls(int depth, int calls, const char *innermost) {
    FILE *file = start_text();
    fprintf(file, "function local.F1 { %s }\n", innermost);
    for (int i = 2; i <= depth; i++) {
        fprintf(file, "function local.F%d { input v0; output v%d\n", i, calls);
        for (int call = 0; call < calls; call++)
            fprintf(file, "v%d = local.F%d(v%d)\n", call + 1, i - 1, call);
        fprintf(file, "}\n");
    }
    fprintf(file, "input x float32[] {5}; y = local.F%d(x); output y", depth);
    return load_text(file);
}

TEST(nesting_is_limited) {
    assert_int_equal(load_nested_branches(32), TD_OK);
    assert_true(infer() == -5);
    assert_int_equal(load_nested_branches(33), TD_TOO_LARGE);
    assert_int_equal(load_nested_calls(32, 1, "input a; b = Neg(a); output b"), TD_OK);
    assert_true(infer() == -5);
    assert_int_equal(load_nested_calls(33, 1, "input a; output a"), TD_TOO_LARGE);
}

TEST(inlining_is_limited) {
    assert_int_equal(load_nested_calls(32, 4, "input a; output a"), TD_TOO_LARGE);
    assert_contains(error.message, "65536 nodes");

    static char name[1 << 16], body[sizeof name + 64];
    memset(name, 'n', sizeof name - 1);
    snprintf(body, sizeof body, "input a; input %s; output a", name);
    assert_int_equal(load_nested_calls(3, 100, body), TD_TOO_LARGE);
    assert_contains(error.message, "inlined");
}

TEST(many_missing_operators_fit_the_message) {
    FILE *file = start_text();
    for (int i = 0; i < 1000; i++)
        fprintf(file, "v%d = Odd%d()\n", i, 999 - i);
    assert_int_equal(load_text(file), TD_UNSUPPORTED);
    assert_contains(error.message, "unsupported operators: Odd999, Odd998, ");
    assert_contains(error.message, ", and more");
}

TEST(a_file_that_is_no_model_is_refused) {
    static const struct {
        const char *bytes, *words;
    } files[] = {
        {"", "empty"},
        {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {"<!DOCTYPE html>", "not an ONNX file"},
        {"\x08\x0A", "no graph"},
        {"\x38\x01", "is no message"},
        {"\x3A\x02\x10\x01\x3A\x02\x10\x01", "comes twice"},
        {"\x3A\x04\x0A\x02\x20\x01", "wrong type"},
        {"\x3A\x04\x2A\x02\x48\x01", "holds an integer"},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        assert_int_equal(load_from((model_source){files[i].bytes, strlen(files[i].bytes)}),
                         TD_INVALID_ARGUMENT);
        assert_contains(error.message, files[i].words);
    }
    assert_int_equal(load("const w float32[3]; input x float32[3]; y = Add(x, w); output y"),
                     TD_OK);
    for (size_t size = 0; size < script.size; size++)
        assert_int_equal(load_from((model_source){script.bytes, size}), TD_INVALID_ARGUMENT);

    unsigned char *length = memmem(script.bytes, script.size, "w\x08\x03", 3);
    length[2] = 4;
    assert_int_equal(load_from((model_source){0}), TD_INVALID_ARGUMENT);
    assert_contains(error.message, "takes 16 bytes, but has 12");
    length[0] = 0;
    assert_int_equal(load_from((model_source){0}), TD_INVALID_ARGUMENT);
    assert_contains(error.message, "zero byte");
}

TEST(a_load_can_be_stopped) {
    parse("input x float32[]; output x");
    atomic_bool stopped = true;
    assert_int_equal(load_from((model_source){.stopped = &stopped}), TD_CANCELLED);
}

#define CASE(name) cmocka_unit_test_teardown(name, clean_up)

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(the_description_is_the_files),
        CASE(external_data_is_listed_and_copied),
        CASE(only_the_wanted_outputs_are_computed),
        CASE(a_weight_is_held_once),
        CASE(a_weight_is_packed_from_where_it_lies),
        CASE(a_load_frees_the_constants_in_between),
        CASE(the_nodes_are_limited),
        CASE(nesting_is_limited),
        CASE(inlining_is_limited),
        CASE(many_missing_operators_fit_the_message),
        CASE(a_file_that_is_no_model_is_refused),
        CASE(a_load_can_be_stopped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
