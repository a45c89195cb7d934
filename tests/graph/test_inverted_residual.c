/* Depthwise convolutions and gates are fused with their neighbours, and keep their bits. */
#include "tests/kernels/harness.h"
#include "tests/kernels/runner.h"

#include <string.h>

struct chain {
    call calls[8];
    size_t count;
    argument x;
    int64_t channels;
};

static struct chain chain_from(integers shape) {
    return (struct chain){.x = tensor_arg("x", random_tensor(TD_FLOAT32, shape)),
                          .channels = shape.items[1]};
}

static call *add_conv(struct chain *chain, int64_t filters, int64_t side, const char *activation) {
    int64_t groups = side > 1 ? filters : 1;
    td_tensor weight =
        random_tensor(TD_FLOAT32, SHAPE(filters, chain->channels / groups, side, side));
    td_tensor packed =
        compute(CALL("pack_filters", tensor_arg("weight", weight), integer_arg("groups", groups)));
    call *added = &chain->calls[chain->count];
    *added = in_model(CALL("conv_nhwc", chain->x, tensor_arg("weight", packed),
                           integer_arg("filters", filters), integer_arg("kernel", side),
                           integer_arg("pads", side / 2), integer_arg("groups", groups),
                           tensor_arg("bias", random_tensor(TD_FLOAT32, SHAPE(filters))),
                           text_arg("activation", activation)));
    chain->x = result_arg("x", chain->count++);
    chain->channels = filters;
    return added;
}

static void amend(call *made, argument arg) {
    *made = with_arg(*made, arg);
}

/* `steps` counts the convolutions that are left, fused or not. */
static void expect_fusion(const struct chain *chain, size_t steps) {
    struct plan *plan = plan_calls(chain->calls, chain->count, (compile_options){0});
    size_t found = 0;
    for (size_t i = 0; i < plan->step_count; i++)
        found += strcmp(plan->summaries[i].op, "copy") != 0;
    plan_destroy(plan);
    assert_int_equal(found, steps);

    const run_manner manners[] = {RUN_SCATTERED, RUN_CHANNELS_LAST};
    td_tensor apart[MAX_RESULTS], fused[MAX_RESULTS];
    td_error error;
    assert_true(run_graph(chain->calls, chain->count, (run_options){isa_best(), RUN_WHOLE, ~0U},
                          apart, &error));
    for (size_t i = 0; i < COUNT_OF(manners); i++) {
        assert_true(run_graph(chain->calls, chain->count, (run_options){isa_best(), manners[i]},
                              fused, &error));
        assert_true(memcmp(fused[0].data, apart[0].data, td_tensor_bytes(&apart[0])) == 0);
    }
    free_tensors();
}

TEST(fuses_a_whole_block) {
    for (int64_t stride = 1; stride <= 3; stride++) {
        struct chain chain = chain_from(SHAPE(stride, 10, 75 - 10 * stride, 61));
        td_tensor x = chain.x.tensor;
        add_conv(&chain, 104, 1, "silu");
        amend(add_conv(&chain, 104, stride == 2 ? 5 : 3, "silu"), integer_arg("stride", stride));
        call *project = add_conv(&chain, 10, 1, "none");
        if (stride == 1)
            amend(project, tensor_arg("residual", x));
        expect_fusion(&chain, 1);
    }
}

TEST(fuses_wide_blocks_and_rows_of_padding) {
    struct chain chain = chain_from(SHAPE(9, 100, 9, 9));
    add_conv(&chain, 600, 1, "relu");
    amend(add_conv(&chain, 600, 3, "relu"), pads_arg("pads", (sides){12, 9, 0, 1}));
    add_conv(&chain, 97, 1, "none");
    expect_fusion(&chain, 1);
}

TEST(fuses_a_projection_alone) {
    struct chain chain = chain_from(SHAPE(1, 40, 100, 100));
    add_conv(&chain, 40, 3, "relu");
    add_conv(&chain, 16, 1, "hard_swish");
    expect_fusion(&chain, 1);
}

static void add_affine_steps(call *conv, int64_t channels) {
    amend(conv, tensor_arg("scale", random_tensor(TD_FLOAT32, SHAPE(channels))));
    amend(conv, number_arg("post_scale", 1.3));
    amend(conv, number_arg("post_shift", -0.2));
}

/* The expansion in the middle joins the step after it, so only the first is left alone. */
TEST(fuses_pairs_with_scales_and_shifts) {
    struct chain chain = chain_from(SHAPE(1, 16, 90, 90));
    add_affine_steps(add_conv(&chain, 16, 3, "relu"), 16);
    add_affine_steps(add_conv(&chain, 40, 1, "hard_swish"), 40);
    add_affine_steps(add_conv(&chain, 40, 5, "none"), 40);
    add_affine_steps(add_conv(&chain, 40, 3, "hard_swish"), 40);
    add_affine_steps(add_conv(&chain, 24, 1, "relu"), 24);
    expect_fusion(&chain, 3);
}

TEST(leaves_out_a_projection_after_another_activation) {
    struct chain chain = chain_from(SHAPE(1, 8, 100, 100));
    add_conv(&chain, 40, 1, "relu");
    add_conv(&chain, 40, 3, "tanh");
    add_conv(&chain, 8, 1, "none");
    expect_fusion(&chain, 2);
}

TEST(leaves_small_tensors_and_long_rows_apart) {
    const int64_t widths[] = {20, 20000};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        struct chain chain = chain_from(SHAPE(1, 8, 1, widths[i]));
        add_conv(&chain, 32, 1, "relu");
        add_conv(&chain, 32, 3, "relu");
        add_conv(&chain, 8, 1, "none");
        expect_fusion(&chain, 3);
    }
}

static void add_gate(struct chain *chain, integers shape) {
    argument x = chain->x;
    x.name = td_text_of("b");
    chain->calls[chain->count] =
        in_model(CALL("mul", tensor_arg("a", random_tensor(TD_FLOAT32, shape)), x));
    chain->x = result_arg("x", chain->count++);
}

TEST(fuses_a_gate_with_a_projection) {
    const int64_t channels[] = {3, 40, 250}, filters[] = {1, 70, 130};
    for (int64_t i = 0; i < 9; i++) {
        struct chain chain = chain_from(SHAPE(1 + i % 2, channels[i % 3], 1 + 4 * i, 23));
        add_gate(&chain, SHAPE(1 + i % 2, chain.channels, 1, 1));
        add_conv(&chain, filters[i / 3], 1, "silu");
        expect_fusion(&chain, 1);
    }
}

TEST(leaves_other_products_apart) {
    struct chain chain = chain_from(SHAPE(1, 8, 8, 8));
    add_gate(&chain, SHAPE(1, 1, 8, 1));
    add_conv(&chain, 8, 1, "none");
    add_conv(&chain, 8, 1, "relu");
    add_gate(&chain, SHAPE(1, 8, 1, 1));
    add_conv(&chain, 8, 3, "none");
    expect_fusion(&chain, 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fuses_a_whole_block),
        cmocka_unit_test(fuses_wide_blocks_and_rows_of_padding),
        cmocka_unit_test(fuses_a_projection_alone),
        cmocka_unit_test(fuses_pairs_with_scales_and_shifts),
        cmocka_unit_test(leaves_out_a_projection_after_another_activation),
        cmocka_unit_test(fuses_a_gate_with_a_projection),
        cmocka_unit_test(leaves_other_products_apart),
        cmocka_unit_test(leaves_small_tensors_and_long_rows_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
