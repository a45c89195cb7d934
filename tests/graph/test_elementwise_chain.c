/* A chain gives the bits of its separate operators, and is made only where it saves work. */
#include "kernels/elementwise/chain.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/reference_broadcast.h"
#include "tests/kernels/runner.h"

#include <math.h>
#include <string.h>

enum { MOST_CALLS = 60 };

static unsigned chain_pass_bit(void) {
    unsigned place = 0;
    while (strcmp(pass_names[place], "elementwise_chain") != 0)
        place++;
    return 1U << place;
}

/* Mostly the result before, so that chains grow long. */
static argument random_operand(const char *name, size_t step, integers shape) {
    if (step > 0 && random_chance(0.6))
        return result_arg(name, random_chance(0.7) ? step - 1
                                                   : (size_t)random_between(0, (int64_t)step - 1));
    if (step > 0 && random_chance(0.3))
        return number_arg(name, (double)random_between(-6, 6) / 2);
    integers own = random_chance(0.5) ? shape : random_broadcastable(shape);
    return tensor_arg(name, random_tensor(TD_FLOAT32, own));
}

static const char *const binary_names[] = {
#define BINARY(name, ...) #name,
#define COMPARISON(...)
#include "kernels/elementwise/binary.def"
};

/* Chains are of float32, which the bitwise functions do not take. */
static const char *random_binary(void) {
    const char *name;
    do
        name = binary_names[random_between(0, BINARY_COUNT - 1)];
    while (!operator_find(td_text_of(name))->builds[ISA_BASELINE][TD_FLOAT32]);
    return name;
}

static call random_call(size_t step, integers shape) {
    call made;
    if (step > 0 && random_chance(0.4))
        made = CALL(unary_names[random_between(1, UNARY_COUNT - 1)], result_arg("x", step - 1));
    else
        made = CALL(random_binary(), random_operand("a", step, shape),
                    random_operand("b", step, shape));
    const schema *known = operator_schema(operator_find(td_text_of(made.op)));
    for (size_t i = 0; i < known->count; i++) {
        if (known->args[i].type == ARG_FLOAT && random_chance(0.5))
            made = with_arg(made, number_arg(known->args[i].name, 2 * random_fraction() - 1));
    }
    return made;
}

/* The other passes are off, as some change bits within a model. */
static void expect_same_bits(const call *calls, size_t count) {
    td_tensor apart[MAX_RESULTS] = {0}, joined[MAX_RESULTS] = {0};
    td_error error;
    for (isa set = ISA_BASELINE; set < ISA_COUNT; set++) {
        if (!isa_available(set))
            continue;
        run_options options = {set, (run_manner)random_between(0, RUN_MANNERS - 1),
                               ~chain_pass_bit()};
        if (!run_graph(calls, count, (run_options){set, RUN_WHOLE, ~0U}, apart, &error) ||
            !run_graph(calls, count, options, joined, &error))
            fail_msg("%s", error.message);
        assert_true(td_same_shape(apart, joined));
        assert_memory_equal(apart->data, joined->data, td_tensor_bytes(apart));
    }
}

TEST(random_graphs_keep_their_bits) {
    static call calls[MOST_CALLS];
    for (int round = 0; round < 300; round++) {
        integers shape = round % 10 ? random_shape() : SHAPE(2, random_between(500, 1500));
        size_t count = (size_t)random_between(2, round % 8 ? 8 : MOST_CALLS);
        for (size_t step = 0; step < count; step++) {
            calls[step] = random_call(step, shape);
            calls[step].in_model = round % 3;
        }
        expect_same_bits(calls, count);
        free_tensors();
    }
}

static size_t count_steps(const call *calls, size_t count) {
    struct plan *plan = plan_calls(calls, count, (compile_options){false, ~chain_pass_bit()});
    size_t steps = plan->step_count;
    plan_destroy(plan);
    return steps;
}

TEST(a_value_that_is_used_twice_within_the_chain_joins_it) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(2, 5, 3, 7));
    td_tensor bias = random_tensor(TD_FLOAT32, SHAPE(5, 1, 1));
    const call calls[] = {
        in_model(CALL("bias_add", tensor_arg("x", x), tensor_arg("bias", bias))),
        in_model(CALL("tanh", result_arg("x", 0))),
        in_model(CALL("sub", number_arg("a", 1), result_arg("b", 1))),
        in_model(CALL("mul", result_arg("a", 0), result_arg("b", 2))),
    };
    assert_int_equal(count_steps(calls, COUNT_OF(calls)), 1);
    expect_same_bits(calls, COUNT_OF(calls));
}

TEST(a_bias_in_memory_order_stays_outside) {
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(2, 3, 5));
    const call calls[] = {
        in_model(CALL("bias_add", tensor_arg("x", x),
                      tensor_arg("bias", random_tensor(TD_FLOAT32, SHAPE(15))))),
        in_model(CALL("tanh", result_arg("x", 0))),
    };
    assert_int_equal(count_steps(calls, COUNT_OF(calls)), 2);
    expect_same_bits(calls, COUNT_OF(calls));
}

TEST(a_value_that_is_broadcast_is_computed_once) {
    const call calls[] = {
        in_model(CALL("sigmoid", tensor_arg("x", shape_only(TD_FLOAT32, SHAPE(8, 1, 1))))),
        in_model(CALL("mul", tensor_arg("a", shape_only(TD_FLOAT32, SHAPE(8, 9, 9))),
                      result_arg("b", 0))),
    };
    assert_int_equal(count_steps(calls, COUNT_OF(calls)), 2);
}

TEST(long_chains_and_those_with_many_inputs_are_cut) {
    static call calls[MOST_CALLS];
    td_tensor x = random_tensor(TD_FLOAT32, SHAPE(40));
    for (size_t step = 0; step < MOST_CALLS; step++)
        calls[step] = in_model(CALL("sin", step ? result_arg("x", step - 1) : tensor_arg("x", x)));
    assert_int_equal(count_steps(calls, MOST_CALLS), 2);
    for (size_t step = 1; step < 12; step++)
        calls[step] = in_model(CALL("add", result_arg("a", step - 1),
                                    tensor_arg("b", random_tensor(x.dtype, shape_of(x)))));
    assert_int_equal(count_steps(calls, 12), 2);
    expect_same_bits(calls, MOST_CALLS);
}

static size_t arena_of(const call *calls, size_t count) {
    struct plan *plan = plan_calls(calls, count, (compile_options){0});
    size_t bytes = plan->arena_bytes;
    plan_destroy(plan);
    return bytes;
}

TEST(outside_models_neither_long_rows_nor_planes_pass_through_memory) {
    call calls[] = {
        CALL("exp", tensor_arg("x", shape_only(TD_FLOAT32, SHAPE(1 << 24)))),
        CALL("add", result_arg("a", 0), number_arg("b", 1)),
        CALL("log", result_arg("x", 1)),
    };
    assert_int_equal(arena_of(calls, COUNT_OF(calls)), 0);
    calls[0] = CALL("pad", tensor_arg("x", shape_only(TD_FLOAT32, SHAPE(64, 56, 56))),
                    integer_arg("pads", 1));
    assert_int_equal(arena_of(calls, COUNT_OF(calls)), 0);
}

TEST(a_broken_program_is_refused) {
    static const double programs[][INSTRUCTION_NUMBERS] = {
        {UNARY_abs, 1, 1}, {UNARY_abs, -1}, {UNARY_abs, NAN}, {1000}, {CHAIN_CONSTANT}};
    td_tensor x = zeros(TD_FLOAT32, SHAPE(2));
    for (size_t i = 0; i < COUNT_OF(programs); i++)
        expect_refusal(CALL("elementwise_chain", tensors_arg("tensors", &x, 1),
                            numbers_arg("program", programs[i], INSTRUCTION_NUMBERS)),
                       TD_INVALID_ARGUMENT, "program");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_keep_their_bits),
        cmocka_unit_test(a_value_that_is_used_twice_within_the_chain_joins_it),
        cmocka_unit_test(a_bias_in_memory_order_stays_outside),
        cmocka_unit_test(a_value_that_is_broadcast_is_computed_once),
        cmocka_unit_test(long_chains_and_those_with_many_inputs_are_cut),
        cmocka_unit_test(outside_models_neither_long_rows_nor_planes_pass_through_memory),
        cmocka_unit_test(a_broken_program_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
