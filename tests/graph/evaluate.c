#include "tests/graph/evaluate.h"

#include "graph/execution.h"
#include "tests/kernels/guarded.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_INPUTS = 64, MOST_PACKINGS = 16 };

static const void *inputs[MOST_INPUTS];
static char steps[4096];

struct value *input(struct graph *graph, integers shape) {
    td_tensor tensor = random_tensor(TD_FLOAT32, shape);
    assert_true(graph->input_count < MOST_INPUTS);
    inputs[graph->input_count] = tensor.data;
    return graph_input(graph, &tensor, NULL);
}

struct value *weight(struct graph *graph, integers shape) {
    td_tensor tensor = random_tensor(TD_FLOAT32, shape);
    return graph_literal(graph, &tensor);
}

struct value *unary(struct graph *graph, operator_id op, struct value *x) {
    return emit_op(graph, op, ARGS(WITH_VALUE("x", x)));
}

struct value *binary(struct graph *graph, operator_id op, struct value *a, struct value *b) {
    return emit_op(graph, op, ARGS(WITH_VALUE("a", a), WITH_VALUE("b", b)));
}

struct value *scalar(struct graph *graph, double number) {
    return graph_literal(graph, &(td_tensor){TD_FLOAT32, .data = &(float){(float)number}});
}

struct value *permute(struct graph *graph, struct value *x, integers axes) {
    return emit_op(
        graph, OP_permute,
        ARGS(WITH_VALUE("x", x), with_integers(graph, "axes", axes.items, (size_t)axes.count)));
}

struct value *reshape(struct graph *graph, struct value *x, integers shape) {
    return emit_op(
        graph, OP_reshape,
        ARGS(WITH_VALUE("x", x), with_integers(graph, "shape", shape.items, (size_t)shape.count)));
}

/* Small enough that a sum of `terms` products is about as large as its inputs. */
static struct value *scaled_weight(struct graph *graph, integers shape, int64_t terms) {
    return binary(graph, OP_mul, weight(graph, shape), scalar(graph, 1 / sqrt((double)terms)));
}

struct value *linear(struct graph *graph, struct value *x, int64_t columns) {
    int64_t depth = x->tensor.shape[x->tensor.rank - 1];
    struct value *b = scaled_weight(graph, SHAPE(depth, columns), depth);
    return emit_op(
        graph, OP_linear,
        ARGS(WITH_VALUE("x", x),
             WITH_VALUE("weight", emit_op(graph, OP_pack_matrix, ARGS(WITH_VALUE("b", b)))),
             WITH_INTEGER("columns", columns)));
}

struct value *conv(struct graph *graph, struct value *x, int64_t filters, int64_t side) {
    int64_t channels = x->tensor.shape[1];
    struct value *plain =
        scaled_weight(graph, SHAPE(filters, channels, side, side), channels * side * side);
    return emit_op(graph, OP_conv_nhwc,
                   ARGS(WITH_VALUE("x", x),
                        WITH_VALUE("weight", emit_op(graph, OP_pack_filters,
                                                     ARGS(WITH_VALUE("weight", plain)))),
                        WITH_INTEGER("filters", filters), WITH_INTEGER("kernel", side),
                        WITH_INTEGER("pads", side / 2)));
}

static void list_steps(const struct plan *plan) {
    size_t length = 0;
    *steps = '\0';
    for (size_t i = 0; i < plan->step_count && length < sizeof steps; i++)
        length += (size_t)snprintf(steps + length, sizeof steps - length, "%s%s", i ? " " : "",
                                   plan->summaries[i].op);
}

static td_tensor evaluate(graph_builder *build, uint64_t seed, unsigned disabled_passes) {
    struct graph graph;
    graph_init(&graph, &heap_allocator, isa_best());
    graph.origin.relaxed_order = true;
    random_restart(seed);
    struct value *output = build(&graph);
    if (output)
        graph_set_outputs(&graph, &output, 1);
    struct plan *plan =
        graph_compile(&graph, (compile_options){.disabled_passes = disabled_passes});
    if (!plan) {
        fail_msg("%s", graph.error.message);
        return (td_tensor){0};
    }
    graph_destroy(&graph);
    list_steps(plan);

    release_guarded();
    packing_buffer packings[MOST_PACKINGS];
    assert_true(plan->packing_count <= MOST_PACKINGS);
    for (size_t i = 0; i < plan->packing_count; i++)
        packings[i] =
            (packing_buffer){take_guarded(plan->packings[i].bytes, BLOCK_ALIGNMENT, AT_END)};
    td_tensor result = zeros(plan->outputs[0].dtype, shape_of(plan->outputs[0]));
    struct execution execution = {plan, inputs, &result.data,
                                  take_guarded(plan->arena_bytes, BLOCK_ALIGNMENT, AT_END),
                                  packings};
    td_error error;
    assert_true(execution_run_all(&execution, guarded_scratch(), &error));
    plan_destroy(plan);
    return result;
}

static void expect_close(td_tensor got, td_tensor wanted, const char *left_out) {
    assert_true(td_same_shape(&got, &wanted));
    double largest = 1;
    for (int64_t i = 0; i < td_tensor_count(&got); i++)
        largest = fmax(largest, fabs(get_element(wanted, i)));
    for (int64_t i = 0; i < td_tensor_count(&got); i++) {
        if (!(fabs(get_element(got, i) - get_element(wanted, i)) <= 2e-4 * largest))
            fail_msg("%s, without %s: got %g, wanted %g", steps, left_out, get_element(got, i),
                     get_element(wanted, i));
    }
}

const char *steps_after_passes(graph_builder *build) {
    uint64_t seed = (uint64_t)random_between(0, INT32_MAX);
    td_tensor wanted = evaluate(build, seed, ~0U);
    for (unsigned i = 0; pass_names[i]; i++)
        expect_close(evaluate(build, seed, 1U << i), wanted, pass_names[i]);
    expect_close(evaluate(build, seed, 0), wanted, "nothing");
    free_tensors();
    return steps;
}
