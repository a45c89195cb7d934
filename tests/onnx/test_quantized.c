/* Quantised models: the steps that remain of them, and the memory that their weights take. */
#include "tests/onnx/inference.h"
#include "tests/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MEMORY = 256 << 20 };

/* The scales are powers of two, so every sum is exact, and the passes change no bit. */
#define SCALES                                                                         \
    "function local.Round { input x; input s; input z; q = QuantizeLinear(x, s, z)\n"  \
    "  y = DequantizeLinear(q, s, z); output y }\n"                                    \
    "const s float32[] {0.25}; const t float32[] {0.5}; const ws float32[] {0.0625}\n" \
    "const z uint8[] {100}; const zero uint8[] {0}; const n int8[] {-28}\n"

static void expect_steps(const char *text, const char *steps) {
    struct counting_allocator counter = {COUNTING_ALLOCATOR, MEMORY};
    struct script script;
    assert_true(script_parse(text, &script));
    struct inference fused = {&counter.allocator, script.inputs}, plain = fused;
    plain.disabled_passes = ~0U;
    struct model *model = load_script(&script, &counter.allocator, &fused.error);
    if (!model || !inference_run(&fused, model) || !inference_run(&plain, model))
        fail_msg("%s%s", fused.error.message, plain.error.message);
    assert_string_equal(fused.steps.string, steps);
    assert_memory_equal(fused.outputs->data, plain.outputs->data, td_tensor_bytes(plain.outputs));
    inference_free(&fused);
    inference_free(&plain);
    model_destroy(model);
    script_free(&script);
}

TEST(a_residual_network_stays_in_bytes) {
    expect_steps(SCALES "input x float32[1, 3, 30, 30]; const w int8[72, 3, 3, 3]\n"
                        "const v int8[72, 72, 3, 3]; a = local.Round(x, s, z)\n"
                        "wf = DequantizeLinear(w, ws); vf = DequantizeLinear(v, ws)\n"
                        "b = Conv(a, wf); r = Relu(b); c = local.Round(r, s, zero)\n"
                        "p = MaxPool(c) kernel_shape=[3, 3] strides=[2, 2] pads=[1, 1, 1, 1]\n"
                        "d = local.Round(p, s, zero); e = Conv(d, vf) pads=[1, 1, 1, 1]\n"
                        "f = local.Round(e, t, z); g = Add(f, d); y = QuantizeLinear(g, s, z)\n"
                        "output y",
                 "conv_nhwc, max_pool, conv_nhwc, copy, copy, quantized_add");
}

TEST(an_activation_of_signed_bytes_is_a_table_that_writes_into_a_concat) {
    expect_steps(SCALES "input x int8[1, 8, 5, 5]; a = DequantizeLinear(x, s, n)\n"
                        "gate = Sigmoid(a); b = Mul(a, gate); first, second = Split(b) axis=1\n"
                        "c = Concat(second, first) axis=1; y = QuantizeLinear(c, ws, z); output y",
                 "lookup, lookup");
}

TEST(an_inverted_residual_takes_and_gives_bytes) {
    expect_steps(SCALES "input x uint8[1, 8, 32, 32]; const u int8[48, 8, 1, 1]\n"
                        "const v int8[48, 1, 3, 3]; const w int8[8, 48, 1, 1]\n"
                        "uf = DequantizeLinear(u, ws); vf = DequantizeLinear(v, ws)\n"
                        "wf = DequantizeLinear(w, ws); a = DequantizeLinear(x, s, z)\n"
                        "b = Conv(a, uf); c = local.Round(b, t, zero)\n"
                        "d = Conv(c, vf) group=48 pads=[1, 1, 1, 1]; e = local.Round(d, s, z)\n"
                        "f = Conv(e, wf); y = QuantizeLinear(f, s, z); output y",
                 "copy, inverted_residual, copy");
}

TEST(a_dynamic_layer_is_a_range_and_a_product) {
    expect_steps("input x float32[5, 40]; const w int8[40, 20]; const ws float32[20]\n"
                 "const b float32[20]; q, s, z = DynamicQuantizeLinear(x)\n"
                 "p = MatMulInteger(q, w, z); f = Cast(p) to=float32; both = Mul(s, ws)\n"
                 "m = Mul(f, both); y = Add(b, m); output y",
                 "find_quantization, linear");
}

TEST(weights_stay_as_small_as_in_the_file) {
    const char *const texts[] = {
        "input x float16[1, 1024]; const w float16[1024, 1024]; y = MatMul(x, w); output y",
        "input x int64[2]; const w float16[1024, 1024]; r = Gather(w, x); y = Relu(r); output y",
        "input x float32[1, 512, 2, 2]; const w int8[512, 512, 2, 2]; const s float32[512]\n"
        "d = DequantizeLinear(w, s) axis=0; y = Conv(x, d); output y",
        "input x float32[1, 2048]; const w uint8[1024, 32, 32]; const s float32[1024, 32]\n"
        "y = com.microsoft.MatMulNBits(x, w, s) K=2048 N=1024 block_size=64; output y"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct counting_allocator counter = {COUNTING_ALLOCATOR, MEMORY};
        struct script script;
        assert_true(script_parse(texts[i], &script));
        struct model *model = load_script(&script, &counter.allocator, &(td_error){0});
        assert_non_null(model);
        assert_in_range(counter.bytes, 0, script.size + script.size / 4);
        model_destroy(model);
        script_free(&script);
    }
}

/* No script can name these element types. So this finds the one tensor that is three int16 or two
 * int8, and makes it three of `type`. */
static void expect_widened(const char *text, uint8_t type, const float wanted[3]) {
    struct counting_allocator counter = {COUNTING_ALLOCATOR, MEMORY};
    struct script script;
    assert_true(script_parse(text, &script));
    unsigned char *fields = memmem(script.bytes, script.size, "\x08\x03\x10\x05", 4);
    fields = fields ? fields : memmem(script.bytes, script.size, "\x08\x02\x10\x03", 4);
    assert_non_null(fields);
    fields[1] = 3;
    fields[3] = type;
    struct inference inference = {&counter.allocator, script.inputs};
    struct model *model = load_script(&script, &counter.allocator, &inference.error);
    if (!model || !inference_run(&inference, model))
        fail_msg("%s", inference.error.message);
    assert_memory_equal(inference.outputs->data, wanted, 3 * sizeof *wanted);
    inference_free(&inference);
    model_destroy(model);
    script_free(&script);
}

TEST(initializers_may_be_bfloat16_or_have_4_bits) {
    enum { BFLOAT16 = 16, UINT4 = 21, INT4 = 22 };
    expect_widened("const w int16[3] {16256, -16384, 16416}; y = Cast(w) to=float32; output y",
                   BFLOAT16, (float[]){1, -2, 2.5F});
    const char *text = "const w int8[2] {47, 8}; const s float32[] {2}\n"
                       "y = DequantizeLinear(w, s); output y";
    expect_widened(text, UINT4, (float[]){30, 4, 16});
    expect_widened(text, INT4, (float[]){-2, 4, -16});
    expect_widened(
        "input x float32[3] {99, -99, 1}; typed z int8[2] {0, 0}; const s float32[3] "
        "{1, 1, 1}\nq = QuantizeLinear(x, s, z) axis=0; y = Cast(q) to=float32; output y",
        INT4, (float[]){7, -8, 1});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_residual_network_stays_in_bytes),
        cmocka_unit_test(an_activation_of_signed_bytes_is_a_table_that_writes_into_a_concat),
        cmocka_unit_test(an_inverted_residual_takes_and_gives_bytes),
        cmocka_unit_test(a_dynamic_layer_is_a_range_and_a_product),
        cmocka_unit_test(weights_stay_as_small_as_in_the_file),
        cmocka_unit_test(initializers_may_be_bfloat16_or_have_4_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
