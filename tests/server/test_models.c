/* The methods for models, several results, views and profiles, as a client sees them. */
#include "tests/server/models.h"
#include "tests/server/raw.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define INFER_ROW "infer [{model m inputs {x " ROW "}}]"

/* `rows` fails for an index out of range, so it shows whether it was computed. */
#define PAIR                                                                      \
    "metadata purpose \"a test\"; input x float32[batch:1, 2]; input i int64[1];" \
    "const w float32[2, 2] {1, -2, 2, -4}; y = Neg(x); rows = Gather(w, i);"      \
    "output y float32[1, 2]; output rows"
#define INDEX(hex) "{dtype int64 shape [1] data <" hex "00000000000000>}"
#define PAIR_ARGS "model m inputs {i " INDEX("01") " x " ROW "}"

static const char *load(raw *client, const char *script, const char *more) {
    return raw_call(client, "load [{name m model %s %s}]", model_tensor(script), more);
}

static void assert_refused(const char *outcome, const char *code, const char *part) {
    assert_starts(outcome, "[");
    assert_starts(outcome + 1, code);
    assert_contains(outcome, part);
}

static void a_model_is_loaded_described_replaced_and_unloaded(void **state) {
    assert_starts(
        load(*state, PAIR, ""),
        "{inputs [{name x dtype float32 shape [batch 2]} {name i dtype int64 shape [1]}] "
        "outputs [{name y dtype float32 shape [1 2]} {name rows dtype float32 shape nil}] "
        "metadata {purpose 'a test'} max_batch 1 precision 32 bytes ");
    raw *other = raw_open(&common_daemon);
    assert_starts(raw_call(other, "models []"), "{m {inputs [{name x ");
    assert_contains(load(other, NEGATOR, "replace false"), "purpose");
    assert_contains(load(other, NEGATOR, "max_batch 8"), "metadata {} max_batch 8");
    raw_close(other);
    assert_refused(raw_call(*state, "load [{name m model " TINY "}]"), "invalid_argument", "");
    assert_refused(load(*state, "input x float32[1]; y = Det(x); output y", ""), "unsupported",
                   "Det");
    assert_string_equal(raw_call(*state, INFER_ROW), "{y " NEGATED_ROW "}");
    assert_int_equal(raw_stat(*state, "models"), 1);
    assert_string_equal(raw_call(*state, "unload [{name m}]"), "nil");
    assert_string_equal(raw_call(*state, "models []"), "{}");
    assert_refused(raw_call(*state, "unload [{name m}]"), "not_found", "\"m\"");
    assert_refused(raw_call(*state, INFER_ROW), "not_found", "\"m\"");
}

static void pipelined_requests_see_the_models_in_their_order(void **state) {
    raw_send(*state, "[0 1 load [{name m model %s}]] [0 2 " INFER_ROW "]", model_tensor(NEGATOR));
    raw_send(*state,
             "[0 3 load [{name m model %s}]] [0 4 " INFER_ROW "] [0 5 unload [{name m}]]"
             "[0 6 " INFER_ROW "]",
             model_tensor(DOUBLER));
    raw_expect(*state, "[1 1 nil {inputs");
    raw_expect(*state, "[1 2 nil {y " NEGATED_ROW);
    raw_expect(*state, "[1 3 nil {inputs");
    raw_expect(*state, "[1 4 nil {y " DOUBLED_ROW);
    raw_expect(*state, "[1 5 nil nil]");
    raw_expect(*state, "[1 6 [not_found");
}

static void external_data_is_listed_by_a_dry_run_and_sent_in_files(void **state) {
    assert_contains(
        raw_call(*state, "load [{model %s} {dry_run true}]", model_tensor(EXTERNAL_SCALER)),
        "files [w.bin]}");
    assert_refused(load(*state, EXTERNAL_SCALER, ""), "not_found", "w.bin");
    assert_refused(load(*state, EXTERNAL_SCALER, "files {w.bin " TINY "}"), "invalid_argument", "");
    assert_string_equal(raw_call(*state, "models []"), "{}");
    raw_call(*state, "put [{name twos tensor {dtype uint8 shape [8] data <0000004000000040>}}]");
    assert_starts(load(*state, EXTERNAL_SCALER, "files {w.bin twos unused nil}"), "{inputs");
    raw_call(*state, "drop [{name twos}]");
    assert_string_equal(raw_call(*state, INFER_ROW), "{y " DOUBLED_ROW "}");
}

static void wrong_arguments_of_load_are_named(void **state) {
    static const char *const cases[][3] = {
        {"[{model " TINY "}]", "invalid_argument", "name: "},
        {"[{name m}]", "invalid_argument", "model: "},
        {"[{name m model absent}]", "not_found", "model: "},
        {"[{name m model " ROW "}]", "invalid_argument", "got float32"},
        {"[{name m model {dtype uint8 shape [2]}}]", "invalid_argument", "needs data"},
        {"[{name m model {dtype uint8 shape [2] strides [0] data <01>}}]", "invalid_argument",
         "with strides"},
        {"[{name m model " TINY " files {a 7}}]", "invalid_argument", "\"a\": expected a tensor"},
        {"[{name m model " TINY " max_batch 0}]", "invalid_argument", "max_batch: "},
        {"[{name m model " TINY " replace 1}]", "invalid_argument", "replace: "},
        {"[{name m model " TINY "} {stream true}]", "invalid_argument", "options of load"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(raw_call(*state, "load %s", cases[i][0]), cases[i][1], cases[i][2]);
}

static void wrong_inputs_are_named_with_what_was_expected(void **state) {
    static const char *const cases[][2] = {
        {"inputs {x " ROW "}", "\"i\" is missing: expected a tensor of int64"},
        {"inputs {z " ROW "}", "unknown name \"z\"; the model has \"x\", \"i\""},
        {"inputs {x " ROW " x " ROW "}", "\"x\" is given twice"},
        {"inputs {x " TINY "}", "uint8"},
        {"inputs {x {dtype float32 shape [2] data #8}}", "[2]"},
        {"inputs {x {dtype float32 shape [1 3] data #12}}", "[1, 3]"},
        {"inputs {x 7}", "\"x\": expected a tensor"},
        {"inputs {7 " ROW "}", "inputs: "},
        {"inputs {i " INDEX("02") " x " ROW "}", "2"},
        {"inputs {i " INDEX("01") " x " ROW "} outputs [z]", "outputs: unknown name \"z\""},
        {"inputs {i " INDEX("01") " x " ROW "} outputs [y y]", "\"y\" is given twice"},
        {"inputs {} outputs []", "outputs: expected a list"},
        {"inputs {} outputs [7]", "outputs: expected a name"},
    };
    load(*state, PAIR, "");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(raw_call(*state, "infer [{model m %s}]", cases[i][0]), "invalid_argument",
                       cases[i][1]);
}

static void max_batch_needs_samples_along_axis_0(void **state) {
    assert_refused(load(*state, PAIR, "max_batch 2"), "invalid_argument", "fixes that of \"i\"");
    load(*state, "input x float32[batch:1, 2]; y = Transpose(x); output y", "max_batch 2");
    assert_refused(raw_call(*state, INFER_ROW), "invalid_argument", "\"y\" has the shape [2, 1]");
}

static void only_the_outputs_that_are_asked_for_are_computed(void **state) {
    load(*state, PAIR, "");
    assert_string_equal(raw_call(*state, "infer [{" PAIR_ARGS "}]"),
                        "{y " NEGATED_ROW " rows " DOUBLED_ROW "}");
    assert_string_equal(raw_call(*state, "infer [{" PAIR_ARGS " outputs [rows y]}]"),
                        "{rows " DOUBLED_ROW " y " NEGATED_ROW "}");
    assert_string_equal(
        raw_call(*state, "infer [{model m inputs {i " INDEX("09") " x " ROW "} outputs [y]}]"),
        "{y " NEGATED_ROW "}");
    assert_string_equal(raw_call(*state, "infer [{" PAIR_ARGS " outputs [y]} {dry_run true}]"),
                        "{y {dtype float32 shape [1 2]}}");
    assert_refused(raw_call(*state, "infer [{" PAIR_ARGS "} {stream true}]"), "invalid_argument",
                   "stream: ");
    assert_refused(raw_call(*state, "infer [{" PAIR_ARGS "} {store y}]"), "invalid_argument",
                   "store: ");
}

enum { REGION_BYTES = 4096 };

static float *attach_region(raw *client) {
    int memfd = memfd_create("region", MFD_ALLOW_SEALING);
    assert_true(ftruncate(memfd, REGION_BYTES) == 0 &&
                fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    float *region = mmap(NULL, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    raw_send_descriptor(client, "[0 1 attach []]", memfd);
    raw_expect(client, "[1 1 nil {region 1");
    close(memfd);
    return region;
}

static void results_follow_one_another_in_shared_memory(void **state) {
    float *region = attach_region(*state);
    load(*state, PAIR, "");
    assert_string_equal(raw_call(*state, "infer [{" PAIR_ARGS "} {out {region 1 offset 8}}]"),
                        "{y {dtype float32 shape [1 2] region 1 offset 8} "
                        "rows {dtype float32 shape [1 2] region 1 offset 72}}");
    assert_true(region[2] == -1 && region[3] == 2 && region[18] == 2 && region[19] == -4);
    assert_refused(raw_call(*state, "infer [{" PAIR_ARGS "} {out {region 1 offset 0 size 71}}]"),
                   "invalid_argument", "the results have 72 bytes");
    munmap(region, REGION_BYTES);
}

static void a_model_is_a_step_and_its_results_are_named_in_order(void **state) {
    load(*state, PAIR, "");
    assert_string_equal(
        raw_call(*state,
                 "run [{steps [{op mul args {a " ROW " b -1} as x}"
                 "{op infer args {model m inputs {x x i " INDEX(
                     "01") "}} as [y rows] "
                           "store [nil kept]} {op add args {a y b y} as sum}] outputs [sum y]}]"),
        "{sum " DOUBLED_ROW " y " ROW "}");
    assert_string_equal(raw_call(*state, "get [{name kept}]"), DOUBLED_ROW);
    raw_send(*state, "[0 1 run [{steps [{op infer args {" PAIR_ARGS "}}]} {stream true}]]");
    raw_expect(*state, "[2 begin [1 {dtype float32 shape [1 2]}]]");
    raw_expect(*state, "[2 chunk [1 0 <000080bf00000040>]]");
    raw_expect(*state, "[1 1 nil {dtype");
    static const char *const cases[][3] = {
        {"{op infer args {" PAIR_ARGS "} as [a b c]}]", "invalid_argument",
         "step 0: expected names"},
        {"{op infer args {" PAIR_ARGS "} as [a a]}]", "invalid_argument", "an earlier result"},
        {"{op infer args {" PAIR_ARGS "} as a}] outputs [b]", "invalid_argument", "of no step"},
        {"{op infer args {" PAIR_ARGS "} as a}] outputs [a a]", "invalid_argument", "given twice"},
        {"{op relu args {x " ROW "}} {op infer args {model z}}]", "not_found", "step 1: model: "},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(raw_call(*state, "run [{steps [%s}]", cases[i][0]), cases[i][1],
                       cases[i][2]);
}

static void an_operator_with_several_results_gives_a_map(void **state) {
    assert_string_equal(raw_call(*state, "topk [{x " NEGATED_ROW " k 1}]"),
                        "{values {dtype float32 shape [1 1] data <00000040>} "
                        "indices {dtype int64 shape [1 1] data <0100000000000000>}}");
}

static void a_list_of_tensors_may_mix_forms_and_arguments_are_checked_by_name(void **state) {
    raw_call(*state, "put [{name x tensor {dtype int8 shape [1] data <ff>}}]");
    assert_string_equal(
        raw_call(*state, "concat [{tensors [x {dtype int8 shape [2] data <0102>} x] axis 0}]"),
        "{dtype int8 shape [4] data <ff0102ff>}");
    assert_refused(raw_call(*state, "concat [{tensors []}]"), "invalid_argument", "one or more");
    assert_refused(raw_call(*state, "relu [{x x x x}]"), "invalid_argument", "x is given twice");
    assert_refused(raw_call(*state, "relu [{y x}]"), "invalid_argument", "unknown argument \"y\"");
}

static void list_shows_every_dtype(void **state) {
    raw_call(*state, "put [{name x tensor {dtype bool shape [] data <01>}}]");
    assert_string_equal(raw_call(*state, "list []"), "{x {dtype bool shape []}}");
    assert_string_equal(raw_call(*state, "list [{all true}]"), "{x {dtype bool shape []}}");
}

/* `concat` takes a list of tensors in place of its two single ones. */
static void ops_calls_an_argument_required_only_if_every_call_needs_it(void **state) {
    const char *ops = raw_call(*state, "ops []");
    assert_starts(strstr(strstr(ops, " relu {"), "required"), "required true");
    assert_starts(strstr(strstr(ops, " concat {"), "required"), "required false");
}

static void a_view_is_read_where_it_lies(void **state) {
    assert_string_equal(raw_call(*state, "pad [{x {dtype uint8 shape [2 3] strides [0 -2] offset 4 "
                                         "data <0102030405>} pads 0}]"),
                        "{dtype uint8 shape [2 3] data <050301050301>}");
    float *region = attach_region(*state);
    region[0] = -2;
    region[10] = 1;
    load(*state, NEGATOR, "");
#define MIRRORED                                                                                  \
    "infer [{model m inputs {x {dtype float32 shape [1 2] strides [5 -10] region 1 offset %d}}} " \
    "%s]"
    assert_string_equal(raw_call(*state, MIRRORED, 40, ""), "{y " NEGATED_ROW "}");
    assert_refused(raw_call(*state, MIRRORED, 36, ""), "invalid_argument", "\"x\": ");
    assert_refused(raw_call(*state, MIRRORED, 40, "{out {region 1 offset 16}}"), "invalid_argument",
                   "overlap");
    munmap(region, REGION_BYTES);
    static const char *const cases[][3] = {
        {"strides [1 1]", "invalid_argument", "one for each axis"},
        {"strides [2]", "invalid_argument", "from byte 0 to 5, and data has 3"},
        {"strides [-1] offset 1", "invalid_argument", "from byte -1"},
        {"strides [1099511627776]", "too_large", "strides: axis 0"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(raw_call(*state, "put [{name x tensor {dtype uint8 shape [3] data #3 %s}}]",
                                cases[i][0]),
                       cases[i][1], cases[i][2]);
}

static void a_profile_comes_before_the_response_with_an_entry_for_each_step(void **state) {
    load(*state, EMBEDDER, "");
    raw_send(*state,
             "[0 1 run [{steps [{op pad args {x {dtype int64 shape [1 1] data "
             "<0100000000000000>} pads 2} as ids} {op infer args {model m inputs {ids ids}}}]} "
             "{profile true}]]");
    const char *profile = raw_receive(*state);
    assert_starts(profile, "[2 profile [1 [{dtype int64 shape [5 5] op pad ");
    assert_contains(profile, "step 1 start_ns ");
    assert_contains(profile, "flops 13107200 ");
    assert_null(strstr(profile, "time_ns 0 flops 13107200"));
    raw_expect(*state, "[1 1 nil {dtype float32 shape [5 5 8]");
}

static int unload_and_close(void **state) {
    raw_call(*state, "unload [{name m}]");
    return close_client(state);
}

#define MODEL_TEST(name) cmocka_unit_test_setup_teardown(name, open_client, unload_and_close)

int main(void) {
    const struct CMUnitTest tests[] = {
        MODEL_TEST(a_model_is_loaded_described_replaced_and_unloaded),
        MODEL_TEST(pipelined_requests_see_the_models_in_their_order),
        MODEL_TEST(external_data_is_listed_by_a_dry_run_and_sent_in_files),
        MODEL_TEST(wrong_arguments_of_load_are_named),
        MODEL_TEST(wrong_inputs_are_named_with_what_was_expected),
        MODEL_TEST(max_batch_needs_samples_along_axis_0),
        MODEL_TEST(only_the_outputs_that_are_asked_for_are_computed),
        MODEL_TEST(results_follow_one_another_in_shared_memory),
        MODEL_TEST(a_model_is_a_step_and_its_results_are_named_in_order),
        MODEL_TEST(an_operator_with_several_results_gives_a_map),
        MODEL_TEST(a_list_of_tensors_may_mix_forms_and_arguments_are_checked_by_name),
        MODEL_TEST(list_shows_every_dtype),
        MODEL_TEST(ops_calls_an_argument_required_only_if_every_call_needs_it),
        MODEL_TEST(a_view_is_read_where_it_lies),
        MODEL_TEST(a_profile_comes_before_the_response_with_an_entry_for_each_step),
    };
    return cmocka_run_group_tests(tests, start_common_daemon, stop_common_daemon);
}
