/* Steps that run together give the bits that they give one by one, in far less memory. */
#include "graph/emit.h"
#include "graph/execution.h"
#include "graph/step.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/runner.h"

#include <string.h>

enum { MOST_STEPS = 10, MOST_ELEMENTS = 60000 };

/* Steps that run as one graph, beside the result of each of its steps as a call of its own. */
typedef struct {
    isa set;
    size_t count;
    call steps[MOST_STEPS];
    td_tensor results[MOST_STEPS];
} sequence;

static td_tensor broadcastable(td_tensor x) {
    integers shape = shape_of(x);
    for (int i = 0; i < shape.count; i++)
        shape.items[i] = random_chance(0.5) ? 1 : shape.items[i];
    return random_tensor(x.dtype, shape);
}

static call random_pooling(const char *op, argument x) {
    return CALL(op, x, integer_arg("kernel", random_between(1, 3)),
                integer_arg("stride", random_between(1, 2)),
                integer_arg("pads", random_between(0, 1)));
}

static call random_conv(argument x, td_tensor like) {
    int64_t channels = like.rank >= 3 ? like.shape[like.rank - 3] : 1;
    int64_t side = random_between(1, 3);
    td_tensor weight = random_tensor(like.dtype, SHAPE(random_between(1, 9), channels, side, side));
    return CALL("conv", x, tensor_arg("weight", weight), integer_arg("pads", 1));
}

static integers random_order(int rank) {
    integers order = {rank};
    for (int i = 0; i < rank; i++) {
        int64_t other = random_between(0, i);
        order.items[i] = order.items[other];
        order.items[other] = i;
    }
    return order;
}

static argument named(const char *name, argument arg) {
    arg.name = td_text_of(name);
    return arg;
}

/* A call on `x`, which looks `like` that, and perhaps on `other`. It need not be valid. */
static call random_call(argument x, td_tensor like, argument other) {
    static const char *const modes[] = {"constant", "replicate", "reflect", "circular"};
    argument mode = text_arg("mode", modes[random_between(0, 3)]);
    argument pads = integer_arg("pads", random_between(-1, 3));
    argument grad = named("grad", x), axis = integer_arg("axis", random_between(-3, -1));
    const call choices[] = {
        CALL("pad", x, pads, mode),
        CALL("pad_backward", grad, pads, mode),
        CALL("upsample_nearest", x, integer_arg("scale", random_between(1, 3))),
        CALL("upsample_nearest_backward", grad),
        CALL("bias_add", x, tensor_arg("bias", broadcastable(like))),
        CALL("bias_add", x, named("bias", other)),
        CALL("add", named("a", other), named("b", x)),
        CALL("mul", named("a", x), named("b", x)),
        CALL("relu", x),
        CALL("relu", x),
        CALL("relu_backward", named("x", other), grad),
        CALL("cast", x, text_arg("dtype", td_dtype_name(random_dtype(false)))),
        CALL("softmax", x),
        CALL("permute", x, list_arg("axes", random_order(like.rank))),
        CALL("reshape", x,
             list_arg("shape", SHAPE(random_between(1, 3), -1, random_between(1, 4)))),
        CALL("slice", x, axis, integer_arg("start", random_between(0, 1)),
             integer_arg("stop", random_between(1, 4)), integer_arg("step", random_between(-2, 2))),
        CALL("concat", named("a", x), named("b", other), axis),
        CALL("concat", named("a", other), named("b", x), axis),
        random_pooling("max_pool", x),
        random_pooling("avg_pool", x),
        with_arg(random_pooling("max_pool_backward", named("x", other)), grad),
        random_conv(x, like),
    };
    return choices[random_between(0, COUNT_OF(choices) - 1)];
}

static call on_plain_tensors(const sequence *steps, call linked) {
    for (size_t i = 0; i < linked.count; i++) {
        argument *arg = &linked.args[i];
        if (arg->kind == GIVEN_RESULT)
            *arg = (argument){arg->name, GIVEN_TENSOR, .tensor = steps->results[arg->step]};
    }
    return linked;
}

static argument random_result(const sequence *steps) {
    return result_arg("x", (size_t)random_between(0, (int64_t)steps->count - 1));
}

static void try_another_step(sequence *steps, td_tensor input) {
    argument x = tensor_arg("x", input), other = x;
    if (steps->count > 0) {
        x = random_chance(0.85) ? result_arg("x", steps->count - 1) : random_result(steps);
        other = random_result(steps);
        input = steps->results[x.step];
    }
    call linked = random_call(x, input, other), alone = on_plain_tensors(steps, linked);
    td_tensor *result = &steps->results[steps->count];
    td_error error;
    if (run_calls(&alone, 1, steps->set, RUN_WHOLE, result, &error) &&
        td_tensor_count(result) <= MOST_ELEMENTS)
        steps->steps[steps->count++] = linked;
}

static void expect_same_bits(const sequence *steps, run_manner manner) {
    td_tensor got, wanted = steps->results[steps->count - 1];
    td_error error;
    assert_true(run_calls(steps->steps, steps->count, steps->set, manner, &got, &error));
    if (wanted.data && td_same_shape(&got, &wanted) &&
        memcmp(got.data, wanted.data, td_tensor_bytes(&got)) == 0)
        return;
    for (size_t i = 0; i < steps->count; i++)
        print_error("%zu: %s\n", i, describe_call(&steps->steps[i]));
    fail_msg("differs from its steps on %s, in manner %d", isa_name(steps->set), (int)manner);
}

TEST(a_random_graph_gives_the_bits_of_its_steps) {
    for (int round = 0; round < 400; round++) {
        sequence steps = {.set = (isa)(round % ISA_COUNT)};
        if (!isa_available(steps.set))
            steps.set = isa_best();
        td_tensor input = random_planes(random_dtype(false));
        for (size_t wanted = (size_t)random_between(2, MOST_STEPS); steps.count < wanted;)
            try_another_step(&steps, input);
        for (run_manner manner = RUN_WHOLE; manner < RUN_MANNERS; manner++)
            expect_same_bits(&steps, manner);
        free_tensors();
    }
}

typedef struct {
    size_t arena_bytes, phases, steps;
} plan_size;

static plan_size size_of_plan(const call *calls, size_t count) {
    struct plan *plan = plan_calls(calls, count, (compile_options){0});
    plan_size size = {plan->arena_bytes, plan->phase_count, plan->step_count};
    plan_destroy(plan);
    return size;
}

TEST(fused_intermediates_take_no_memory) {
    td_tensor x = shape_only(TD_FLOAT32, SHAPE(4096, 8, 8));
    const call calls[] = {
        CALL("upsample_nearest", tensor_arg("x", x), integer_arg("scale", 16)),
        CALL("pad", result_arg("x", 0), integer_arg("pads", 1)),
        CALL("max_pool", result_arg("x", 1), integer_arg("kernel", 16)),
    };
    plan_size size = size_of_plan(calls, COUNT_OF(calls));
    assert_int_equal(size.arena_bytes, 0);
    assert_int_equal(size.phases, 1);
}

TEST(an_output_is_not_fused_away) {
    struct graph graph;
    graph_init(&graph, &heap_allocator, isa_best());
    td_tensor x = shape_only(TD_FLOAT32, SHAPE(4096, 8, 8));
    struct value *outputs[3] = {graph_input(&graph, &x, NULL)};
    for (int i = 1; i < 3; i++)
        outputs[i] = emit_op(&graph, OP_upsample_nearest, ARGS(WITH_VALUE("x", outputs[i - 1])));
    graph_set_outputs(&graph, outputs + 1, 2);
    struct plan *plan = graph_compile(&graph, (compile_options){0});
    assert_int_equal(plan->arena_bytes, 0);
    assert_int_equal(plan->phase_count, 2);
    plan_destroy(plan);
    graph_destroy(&graph);
}

TEST(a_long_chain_needs_two_buffers) {
    static call calls[100];
    td_tensor x = shape_only(TD_FLOAT32, SHAPE(1024, 1024));
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        calls[i] = CALL("softmax", i ? result_arg("x", i - 1) : tensor_arg("x", x));
    assert_int_equal(size_of_plan(calls, COUNT_OF(calls)).arena_bytes, 2 * td_tensor_bytes(&x));
}

TEST(buffers_that_are_free_join_to_hold_a_larger_one) {
    td_tensor x = shape_only(TD_FLOAT32, SHAPE(64, 1024));
    const call calls[] = {
        CALL("softmax", tensor_arg("x", x)),
        CALL("log_softmax", tensor_arg("x", x)),
        CALL("matmul", result_arg("a", 0), result_arg("b", 1), bool_arg("transpose_b", true)),
        CALL("matmul", result_arg("a", 2),
             tensor_arg("b", shape_only(TD_FLOAT32, SHAPE(64, 2048)))),
        CALL("softmax", result_arg("x", 3)),
    };
    assert_true(size_of_plan(calls, COUNT_OF(calls)).arena_bytes < 3 * td_tensor_bytes(&x));
}

TEST(views_and_concats_cost_no_step) {
    td_tensor x = shape_only(TD_FLOAT32, SHAPE(1, 8, 20, 20));
    const call calls[] = {
        CALL("slice", tensor_arg("x", x), integer_arg("axis", 1), integer_arg("start", 2),
             integer_arg("stop", 5)),
        CALL("softmax", result_arg("x", 0)),
        CALL("softmax", tensor_arg("x", x)),
        CALL("concat", result_arg("a", 1), result_arg("b", 2), integer_arg("axis", 1)),
        CALL("reshape", result_arg("x", 3), list_arg("shape", SHAPE(11, 400))),
    };
    plan_size size = size_of_plan(calls, COUNT_OF(calls));
    assert_int_equal(size.arena_bytes, 0);
    assert_int_equal(size.steps, 2);
}

TEST(spans_are_as_long_as_asked_and_leave_no_gap) {
    td_tensor x = shape_only(TD_INT64, SHAPE(3, 1000003));
    struct plan *plan = plan_calls(&CALL("copy", tensor_arg("x", x)), 1, (compile_options){true});
    output_span span = {0};
    while (span.last < plan->phases[0].items) {
        size_t end = span.offset + span.bytes;
        span = plan_span(plan, span.last, 1 << 20);
        assert_true(span.offset == end && span.bytes <= 1 << 20);
        assert_true(span.bytes > 1 << 19 || end + span.bytes == td_tensor_bytes(&x));
    }
    assert_int_equal(span.offset + span.bytes, td_tensor_bytes(&x));
    plan_destroy(plan);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_random_graph_gives_the_bits_of_its_steps),
        cmocka_unit_test(fused_intermediates_take_no_memory),
        cmocka_unit_test(an_output_is_not_fused_away),
        cmocka_unit_test(a_long_chain_needs_two_buffers),
        cmocka_unit_test(buffers_that_are_free_join_to_hold_a_larger_one),
        cmocka_unit_test(views_and_concats_cost_no_step),
        cmocka_unit_test(spans_are_as_long_as_asked_and_leave_no_gap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
