/* The passes find what they should, and no pass changes a result by more than rounding. */
#include "tests/graph/spellings.h"

#include <string.h>

enum { SPELLINGS = 24 };

static layer *const activations[] = {spelled_gelu,  spelled_gelu_tanh,  spelled_silu,
                                     spelled_swish, spelled_hard_swish, spelled_mish};

static struct value *any_activation(struct graph *graph, struct value *x) {
    return activations[random_between(0, COUNT_OF(activations) - 1)](graph, x);
}

static void expect_steps(graph_builder *build, const char *wanted) {
    for (int i = 0; i < SPELLINGS; i++)
        assert_string_equal(steps_after_passes(build), wanted);
}

static struct value *feed_forward(struct graph *graph) {
    struct value *x = input(graph, SHAPE(2, 5, 12));
    struct value *wide = linear(graph, x, 20);
    wide = any_activation(graph, binary(graph, OP_add, weight(graph, SHAPE(20)), wide));
    return spelled_layer_norm(graph, binary(graph, OP_add, linear(graph, wide, 12), x), 2);
}

TEST(a_feed_forward_block_is_two_gemms_and_a_norm) {
    for (size_t i = 0; i < COUNT_OF(activations); i++)
        expect_steps(feed_forward, "linear linear layer_norm");
}

static struct value *rms_norm(struct graph *graph) {
    return spelled_rms_norm(graph, input(graph, SHAPE(3, 21)));
}

TEST(rms_norm_is_one_step) {
    expect_steps(rms_norm, "rms_norm");
}

static struct value *attention(struct graph *graph) {
    return spelled_attention(graph, input(graph, SHAPE(2, 7, 12)));
}

TEST(attention_writes_no_scores) {
    for (int i = 0; i < 4 * SPELLINGS; i++) {
        const char *steps = steps_after_passes(attention);
        assert_contains(steps, "attention");
        assert_true(!strstr(steps, "softmax") && !strstr(steps, "matmul"));
    }
}

static struct value *pooled(struct graph *graph, struct value *x) {
    return emit_op(graph, OP_mean, ARGS(WITH_VALUE("x", x), WITH_LIST("axes", 2, 3)));
}

static struct value *residual_block(struct graph *graph) {
    struct value *x = conv(graph, input(graph, SHAPE(2, 3, 6, 5)), 8, 3);
    struct value *y = any_activation(graph, spelled_batch_norm(graph, conv(graph, x, 16, 1)));
    y = binary(graph, OP_add, binary(graph, OP_mul, y, scalar(graph, 0.7)), scalar(graph, 0.2));
    y = binary(graph, OP_add, x, spelled_batch_norm(graph, conv(graph, y, 8, 3)));
    return pooled(graph, unary(graph, OP_relu, y));
}

TEST(batch_norms_residuals_and_activations_are_epilogues) {
    expect_steps(residual_block, "conv_nhwc conv_nhwc conv_nhwc mean");
}

static struct value *channels_last_block(struct graph *graph) {
    struct value *x = conv(graph, input(graph, SHAPE(2, 3, 6, 5)), 8, 3);
    struct value *y = permute(graph, spelled_layer_norm(graph, x, 1), SHAPE(0, 2, 3, 1));
    y = permute(graph, linear(graph, y, 8), SHAPE(0, 3, 1, 2));
    return pooled(graph, binary(graph, OP_add, spelled_batch_norm(graph, y), x));
}

TEST(epilogues_reach_through_permutes) {
    expect_steps(channels_last_block, "conv_nhwc layer_norm linear mean");
}

static struct value *depth_to_space_block(struct graph *graph) {
    struct value *y = conv(graph, input(graph, SHAPE(1, 3, 6, 5)), 12, 1);
    y = permute(graph, reshape(graph, y, SHAPE(1, 3, 2, 2, 6, 5)), SHAPE(0, 1, 4, 2, 5, 3));
    return unary(graph, OP_relu, spelled_batch_norm(graph, reshape(graph, y, SHAPE(1, 3, 12, 10))));
}

TEST(epilogues_reach_through_reshapes) {
    expect_steps(depth_to_space_block, "conv_nhwc copy");
}

static struct value *joined(struct graph *graph, struct value *const *values, size_t count) {
    return emit_op(graph, OP_concat,
                   ARGS(WITH_VALUES("tensors", values, count), WITH_INTEGER("axis", 1)));
}

static struct value *dense_block(struct graph *graph) {
    struct value *features[4] = {conv(graph, input(graph, SHAPE(2, 3, 6, 5)), 8, 3)};
    for (size_t i = 1; i < COUNT_OF(features); i++)
        features[i] = conv(graph, joined(graph, features, i), 8, 1);
    return pooled(graph, joined(graph, features, COUNT_OF(features)));
}

static struct value *channels(struct graph *graph, struct value *x, int64_t start, int64_t stop) {
    return emit_op(graph, OP_slice,
                   ARGS(WITH_VALUE("x", x), WITH_INTEGER("axis", 1), WITH_INTEGER("start", start),
                        WITH_INTEGER("stop", stop)));
}

static struct value *split_block(struct graph *graph) {
    struct value *x = conv(graph, input(graph, SHAPE(2, 3, 6, 5)), 16, 3);
    struct value *parts[3] = {channels(graph, x, 0, 8), channels(graph, x, 8, 16)};
    parts[2] = conv(graph, parts[1], 8, 3);
    return pooled(graph, joined(graph, parts, COUNT_OF(parts)));
}

static struct value *shuffled_block(struct graph *graph) {
    struct value *x = conv(graph, input(graph, SHAPE(2, 3, 6, 5)), 16, 3);
    x = permute(graph, reshape(graph, x, SHAPE(2, 2, 8, 6, 5)), SHAPE(0, 2, 1, 3, 4));
    return pooled(graph, conv(graph, reshape(graph, x, SHAPE(2, 16, 6, 5)), 8, 1));
}

TEST(a_shuffle_of_channels_is_one_copy) {
    assert_string_equal(steps_after_passes(shuffled_block), "conv_nhwc copy conv_nhwc mean");
}

TEST(splits_and_concats_of_channels_copy_nothing) {
    assert_string_equal(steps_after_passes(dense_block),
                        "conv_nhwc conv_nhwc conv_nhwc conv_nhwc mean");
    assert_string_equal(steps_after_passes(split_block), "conv_nhwc conv_nhwc mean");
}

static int64_t samples;

static struct value *expanded_like(struct graph *graph, struct value *x, const struct value *like) {
    return emit_op(graph, OP_expand,
                   ARGS(WITH_VALUE("x", x), with_integers(graph, "shape", like->tensor.shape,
                                                          (size_t)like->tensor.rank)));
}

static struct value *expanded_constants(struct graph *graph) {
    graph->origin.batch_invariant = true;
    struct value *y = linear(graph, input(graph, SHAPE(samples, 4)), 512);
    y = binary(graph, OP_add, y, expanded_like(graph, weight(graph, SHAPE(512)), y));
    y = binary(graph, OP_mul, expanded_like(graph, weight(graph, SHAPE(1, 512)), y), y);
    y = unary(graph, OP_relu, y);
    return binary(graph, OP_div, y, expanded_like(graph, scalar(graph, 4), y));
}

TEST(constants_that_are_expanded_to_the_batch_are_fused_alike_at_every_size) {
    /* The last expansions are too large to fold. */
    const int64_t sizes[] = {1, 5, 600};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        samples = sizes[i];
        assert_string_equal(steps_after_passes(expanded_constants), "linear");
    }
}

static struct value *nearly_gelu(struct graph *graph) {
    struct value *x = input(graph, SHAPE(40));
    struct value *gate = unary(graph, OP_erf, binary(graph, OP_mul, x, scalar(graph, 0.71)));
    return binary(graph, OP_mul, x, binary(graph, OP_add, gate, scalar(graph, 1)));
}

TEST(another_constant_is_another_function) {
    assert_null(strstr(steps_after_passes(nearly_gelu), "gelu"));
}

/* `x` has rank 4, and so has the result. `other` is an earlier value. */
static struct value *random_layer(struct graph *graph, struct value *x, struct value *other) {
    static const operator_id binaries[] = {OP_add, OP_add, OP_sub, OP_mul, OP_maximum};
    static const operator_id unaries[] = {OP_relu, OP_tanh,    OP_sigmoid,
                                          OP_abs,  OP_softmax, OP_contiguous};
    operator_id op = binaries[random_between(0, COUNT_OF(binaries) - 1)];
    int64_t axis = random_between(0, 3), *shape = x->tensor.shape;
    integers some = shape_of(x->tensor);
    for (int i = 0; i < 4; i++)
        some.items[i] = i == axis || random_chance(0.15) ? shape[i] : 1;
    if (!td_same_shape(&x->tensor, &other->tensor))
        other = x;
    switch (random_between(0, 13)) {
    case 0:
    case 1:
        return conv(graph, x, random_chance(0.6) ? shape[1] : random_between(1, 20),
                    2 * random_between(0, 1) + 1);
    case 2:
        return linear(graph, x, random_chance(0.6) ? shape[3] : random_between(1, 9));
    case 3:
        return any_activation(graph, x);
    case 4:
        return spelled_layer_norm(graph, x, (int)axis);
    case 5:
        return random_chance(0.5) ? spelled_batch_norm(graph, x) : spelled_rms_norm(graph, x);
    case 6:
        return binary(graph, op, x, random_chance(0.7) ? weight(graph, some) : input(graph, some));
    case 7:
        return binary(graph, op, scalar(graph, random_chance(0.3) ? 1 : 0.75), x);
    case 8:
        return random_chance(0.5) ? binary(graph, op, x, other) : binary(graph, op, other, x);
    case 9:
        return permute(graph, x, random_chance(0.5) ? SHAPE(0, 2, 3, 1) : SHAPE(0, 3, 1, 2));
    case 10:
        return reshape(graph, x,
                       random_chance(0.5) ? SHAPE(shape[0], shape[1], shape[3], shape[2])
                                          : SHAPE(1, -1, shape[2], shape[3]));
    case 11:
        if (td_tensor_count(&x->tensor) < 2000)
            return emit_op(
                graph, OP_concat,
                ARGS(WITH_VALUE("a", other), WITH_VALUE("b", x), WITH_INTEGER("axis", axis | 1)));
        return x;
    case 12:
        return emit_op(graph, OP_slice,
                       ARGS(WITH_VALUE("x", x), WITH_INTEGER("axis", axis),
                            WITH_INTEGER("start", shape[axis] / 3),
                            WITH_INTEGER("stop", shape[axis])));
    default:
        return unary(graph, unaries[random_between(0, COUNT_OF(unaries) - 1)], x);
    }
}

static struct value *random_model(struct graph *graph) {
    enum { MOST_LAYERS = 12 };
    struct value *values[MOST_LAYERS + 1] = {input(graph, SHAPE(random_between(1, 2), 6, 4, 5))};
    int64_t count = random_between(2, MOST_LAYERS);
    for (int64_t i = 0; i < count && values[i]; i++)
        values[i + 1] = random_layer(graph, values[i], values[random_between(larger(i - 3, 0), i)]);
    return values[count];
}

TEST(a_random_model_gives_the_same_with_every_pass_on_and_off) {
    for (int round = 0; round < 500; round++)
        steps_after_passes(random_model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_feed_forward_block_is_two_gemms_and_a_norm),
        cmocka_unit_test(rms_norm_is_one_step),
        cmocka_unit_test(attention_writes_no_scores),
        cmocka_unit_test(batch_norms_residuals_and_activations_are_epilogues),
        cmocka_unit_test(epilogues_reach_through_permutes),
        cmocka_unit_test(epilogues_reach_through_reshapes),
        cmocka_unit_test(splits_and_concats_of_channels_copy_nothing),
        cmocka_unit_test(a_shuffle_of_channels_is_one_copy),
        cmocka_unit_test(constants_that_are_expanded_to_the_batch_are_fused_alike_at_every_size),
        cmocka_unit_test(another_constant_is_another_function),
        cmocka_unit_test(a_random_model_gives_the_same_with_every_pass_on_and_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
