/* Models, several results and frames, through the tools and the example, against a real daemon. */
#include "tests/tools/shell.h"

#include <stdio.h>
#include <string.h>

#define FLOATS(rows, columns, ...) \
    (&(td_tensor){TD_FLOAT32, 2, {rows, columns}, (float[]){__VA_ARGS__}})

#define INFER "infer model=layer x=x.npy ids:0=ids.npy"

static int set_up(void **state) {
    int status = enter_scratch_with_daemon(state);
    write_npy("x.npy", FLOATS(2, 2, 1, 0, -1, 1));
    write_npy("ids.npy", &(td_tensor){TD_INT64, 1, {1}, &(int64_t){1}});
    shell(0, "tensorctl load name=layer model=" SAMPLES "layer.onnx");
    return status;
}

TEST(a_model_is_loaded_described_and_unloaded) {
    const char *shown =
        shell(0, "cd " SAMPLES "; tensorctl load name=m model=means.onnx max_batch=4")->out;
    assert_contains(shown, " KiB, max_batch 4, precision 32\n");
    assert_contains(shown, "  hash     b7856c888899962e\n  loaded   20");
    assert_contains(shown, "  input    pixels: float32 [batch, 3, 8, 8]\n  output   "
                           "means: float32 [batch, 3]\n");
    shown = shell(0, "tensorctl models")->out;
    assert_contains(shown, "ids:0: int64 [?]");
    assert_contains(shown, "metadata purpose: \"a test\"");
    assert_contains(shell(0, "tensorctl infer model=layer --help")->out, "Results: y, rows");
    shell(0, "tensorctl unload name=m");
    assert_contains(shell(0, "tensorctl --dry-run load name=m model=" SAMPLES "layer.onnx")->out,
                    "file     \"layer.data\"");
    assert_contains(shell(1, "tensorctl infer model=m")->err, "not_found: no model is named \"m\"");
}

TEST(external_data_comes_only_from_beside_the_model) {
    /* Each location is as long as "layer.data", so that the file stays valid. */
    static const char *const cases[][2] = {
        {"../abc.bin", "\"../abc.bin\", is not within"},
        {"/dev/stdin", "\"/dev/stdin\", is not within"},
        {"layer.data", "\"layer.data\", is not within"},
        {"linked/bin", "\"linked/bin\", is not within"},
        {"absent.bin", "cannot read inner/absent.bin: No such file"},
        {"named.pipe", "not a regular file"},
    };
    shell(0, "mkdir inner; cp " SAMPLES
             "layer.data abc.bin; mkfifo inner/named.pipe; ln -s ../abc.bin inner/layer.data");
    shell(0, "mkdir inner2; cp abc.bin inner2/bin; ln -s ../inner2 inner/linked");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        shell(0, "LC_ALL=C sed 's#layer.data#%s#' " SAMPLES "layer.onnx > inner/m.onnx",
              cases[i][0]);
        assert_contains(shell(1, "tensorctl load name=m model=inner/m.onnx")->err, cases[i][1]);
    }
    /* As in a model hub's cache, the model is a link into the folder that the data is in. */
    shell(0, "cp " SAMPLES "layer.onnx graph; ln -s ../graph inner/link.onnx; tensorctl load "
             "name=linked model=inner/link.onnx");
    assert_contains(shell(1, "tensorctl load name=m model=none.onnx")->err, "none.onnx");
    shell(1, "tensorctl load name=m model=x.npy");
}

TEST(a_model_loads_and_runs_over_tcp) {
    test_daemon remote = daemon_start_with_tcp(NULL);
    shell(0,
          "export TENSORD_ADDRESS=%s; tensorctl load name=layer model=" SAMPLES
          "layer.onnx && tensorctl " INFER " -o tcp.npz",
          remote.tcp_address);
    assert_file_holds("tcp.npz:rows", FLOATS(1, 2, 3, 4));
    daemon_stop(&remote);
}

TEST(several_results_go_to_an_archive_or_are_shown_by_name) {
    shell(0, "tensorctl " INFER " -o y.npz");
    assert_file_holds("y.npz:y", FLOATS(2, 2, 1, 2, 2, 2));
    assert_file_holds("y.npz:rows", FLOATS(1, 2, 3, 4));
    shell(0, "tensorctl " INFER " outputs=rows -o y.npy");
    assert_file_holds("y.npy", FLOATS(1, 2, 3, 4));
    assert_contains(shell(0, "tensorctl " INFER)->out, "\nrows: float32 [1, 2]\n           3 ");
    assert_string_equal(shell(0, "tensorctl --dry-run " INFER)->out,
                        "y: float32 [2, 2]\nrows: float32 [1, 2]\n");
    shell(0, "tensorctl topk x=x.npy k=1 -o top.npz");
    assert_file_holds("top.npz:indices", &(td_tensor){TD_INT64, 2, {2, 1}, (int64_t[]){0, 1}});

    assert_contains(shell(2, "tensorctl " INFER " -o y.npy")->err, "needs a .npz");
    assert_contains(shell(2, "tensorctl infer model=layer x=x.npy")->err, "ids:0= is missing");
    assert_contains(shell(2, "tensorctl " INFER " z=1")->err, "x, ids:0");
    assert_contains(shell(2, "tensorctl infer")->err, "model= is missing");
}

TEST(a_model_is_a_step_like_any_other) {
    shell(0, "tensorctl relu x=x.npy as=y then infer model=layer ids:0=ids.npy -o y.npz");
    assert_file_holds("y.npz:y", FLOATS(2, 2, 1, 2, 3, 4));
    shell(0, "tensorctl " INFER " as=y,rows then add b=@rows then topk k=1 -o y.npz");
    assert_file_holds("y.npz:values", FLOATS(2, 1, 6, 6));
    shell(0, "tensorctl " INFER
             " store=public/y,public/rows; tensorctl get name=public/rows -o y.npy");
    assert_file_holds("y.npy", FLOATS(1, 2, 3, 4));
    shell(0, "tensorctl " INFER " store=public/first; tensorctl get name=public/first -o y.npy");
    assert_file_holds("y.npy", FLOATS(2, 2, 1, 2, 2, 2));
}

TEST(any_name_that_will_not_last_gets_a_warning) {
    assert_contains(shell(0, "tensorctl " INFER " store=public/y,rows")->err,
                    "tensorctl: rows ends with");
    assert_contains(shell(0, "tensorctl put tensor=x.npy name=x")->err, "tensorctl: x ends with");
    assert_string_equal(shell(0, "tensorctl " INFER " store=public/y,public/rows")->err, "");
}

TEST(compare_has_help_and_ignores_no_flag) {
    assert_contains(shell(0, "tensorctl compare --help")->out, "Usage: tensorctl compare");
    static const char *const flags[] = {"-o y.npy", "--time", "--profile", "--trace t.json",
                                        "--dry-run"};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        shell(2, "tensorctl compare model=" SAMPLES "means.onnx pixels=1x3x8x8 %s", flags[i]);
}

TEST(a_profile_is_a_table_or_a_trace) {
    const char *table = shell(0, "tensorctl --profile --trace t.json " INFER " then sigmoid")->err;
    assert_contains(table, "GFLOP/s");
    assert_contains(table, "float32 [2, 2]");
    assert_contains(table, " total ");
    assert_contains(table, "100.0%");
    assert_contains(shell(0, "cat t.json")->out, "\"ph\": \"X\"");
}

TEST(the_load_tool_checks_every_result_of_a_model) {
    static const char *const transports[] = {"inline", "shared"};
    for (size_t i = 0; i < COUNT_OF(transports); i++)
        shell(
            0,
            "tensord-bench --requests 50 --depth 3 --transport %s infer model=layer x=5x2 ids:0=7",
            transports[i]);
    assert_contains(shell(2, "tensord-bench --transport stream " INFER)->err, "cannot be streamed");
    shell(0, "tensorctl put name=public/n tensor=x.npy");
    assert_contains(shell(1, "tensord-bench --requests 5 add a=@public/n b=1 store=public/n then "
                             "infer model=layer ids:0=7 outputs=rows,y")
                        ->err,
                    "wrong_result");
}

TEST(a_frame_is_read_as_it_lies) {
    write_text("frame", "bgrBGR..123456..");
    shell(0, "tensorctl pad x=frame:3x2x2:strides=-1,8,3:offset=2 pads=0 -o y.npy");
    assert_file_holds("y.npy", &(td_tensor){TD_UINT8, 3, {3, 2, 2}, "rR36gG25bB14"});
    shell(0, "tensorctl normalize x=frame:2x1x1:offset=8 mean=48,46.5 std=0.5 then reshape "
             "shape=1,2 -o y.npy");
    assert_file_holds("y.npy", FLOATS(1, 2, 2, 7));
    shell(0, "tensorctl relu x=x.npy then concat tensors=x.npy,x.npy axis=1 -o y.npy");
    assert_file_holds("y.npy", FLOATS(2, 6, 1, 0, 1, 0, 1, 0, 0, 1, -1, 1, -1, 1));
    shell(0, "tensorctl relu x=x.npy then concat b=x.npy axis=1 -o y.npy");
    assert_file_holds("y.npy", FLOATS(2, 4, 1, 0, 1, 0, 0, 1, -1, 1));
    shell(0, "tensorctl cast x=x.npy dtype=float16 store=public/half");
    assert_contains(shell(0, "tensorctl list")->out, "float16 [2, 2]");
}

TEST(a_number_is_a_constant_unless_all_is_random) {
    shell(0, "tensorctl mul a=x.npy b=2 then add b=-0.5 then sub a=1 -o y.npy");
    assert_file_holds("y.npy", FLOATS(2, 2, -0.5F, 1.5F, 3.5F, -0.5F));
    shell(0, "tensorctl put name=public/x tensor=x.npy; tensorctl mul a=@public/x b=1 -o y.npy");
    assert_file_holds("y.npy", FLOATS(2, 2, 1, 0, -1, 1));
    const printed *shown = shell(0, "tensorctl relu x=1x1 then add b=5");
    assert_contains(shown->out, "float32 [1, 5]");
    assert_string_equal(shown->err, "tensorctl: b=5: made up a random vector of that length\n");
    shown = shell(0, "tensorctl add a=1x1 b=0.5 then add b=3:float32");
    assert_contains(shown->out, "float32 [1, 3]");
    assert_string_equal(shown->err, "");
    assert_contains(shell(0, "tensorctl relu x=4")->err, "x=4: made up");
}

/* Half of the model's square is the frame, and half is the border, which is 114 / 255. */
TEST(the_example_letterboxes_more_frames_than_it_has_buffers) {
    enum { WIDTH = 32, HEIGHT = 16, LUMA = WIDTH * HEIGHT, FRAMES = 7 };
    static const uint8_t primaries[3][3] = {{81, 90, 240}, {145, 54, 34}, {41, 240, 110}};
    uint8_t video[FRAMES][LUMA * 3 / 2];
    for (size_t frame = 0; frame < FRAMES; frame++) {
        for (size_t i = 0; i < sizeof *video; i++)
            video[frame][i] = primaries[frame % 3][i < LUMA ? 0 : 1 + i % 2];
    }
    write_file("video", video, sizeof video);
    const char *shown = shell(0, "cat video | example_frames " SAMPLES "means.onnx 32 16")->out;
    for (int frame = 0; frame < FRAMES; frame++) {
        char line[64];
        snprintf(line, sizeof line, "frame %d: element %d is the largest, 0.72\n", frame,
                 frame % 3);
        assert_contains(shown, line);
    }
    assert_contains(shell(1, "example_frames " SAMPLES "means.onnx 31 16 < video")->err,
                    "ends within a frame");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_is_loaded_described_and_unloaded),
        cmocka_unit_test(external_data_comes_only_from_beside_the_model),
        cmocka_unit_test(a_model_loads_and_runs_over_tcp),
        cmocka_unit_test(several_results_go_to_an_archive_or_are_shown_by_name),
        cmocka_unit_test(a_model_is_a_step_like_any_other),
        cmocka_unit_test(any_name_that_will_not_last_gets_a_warning),
        cmocka_unit_test(compare_has_help_and_ignores_no_flag),
        cmocka_unit_test(a_profile_is_a_table_or_a_trace),
        cmocka_unit_test(the_load_tool_checks_every_result_of_a_model),
        cmocka_unit_test(a_frame_is_read_as_it_lies),
        cmocka_unit_test(a_number_is_a_constant_unless_all_is_random),
        cmocka_unit_test(the_example_letterboxes_more_frames_than_it_has_buffers),
    };
    return cmocka_run_group_tests(tests, set_up, leave_scratch_with_daemon);
}
