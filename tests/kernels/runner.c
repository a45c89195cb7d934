#include "tests/kernels/runner.h"

#include "graph/emit.h"
#include "graph/execution.h"
#include "graph/step.h"
#include "tests/kernels/guarded.h"
#include "tests/kernels/layouts.h"
#include "tests/kernels/tensors.h"

#include <string.h>

enum { MOST_CALLS = 128, MOST_INPUTS = 1024 };

struct trial {
    run_manner manner;
    const void *inputs[MOST_INPUTS];
    void *outputs[MAX_RESULTS];
    packing_buffer packings[MOST_CALLS];
    struct execution execution;
    void *scratch;
};

static void *guarded(const struct trial *trial, size_t bytes, size_t alignment) {
    return take_guarded(bytes, alignment,
                        trial->manner == RUN_SCATTERED  ? AT_END
                        : trial->manner == RUN_STREAMED ? MISALIGNED
                                                        : AT_START);
}

/* Returns the address of the first element. */
static void *guarded_view(const struct trial *trial, const view *layout) {
    range extent = view_extent(layout);
    int64_t size = (int64_t)td_dtype_size(layout->tensor.dtype);
    return (char *)guarded(trial, (size_t)(length_of(extent) * size), 1) - extent.first * size;
}

static struct value *make_input(struct graph *graph, const td_tensor *tensor,
                                const int64_t *strides, void *context) {
    struct trial *trial = context;
    view given = view_row_major(tensor);
    if (strides)
        memcpy(given.strides, strides, (size_t)tensor->rank * sizeof *strides);
    view layout = trial->manner == RUN_STRIDED         ? random_layout(tensor)
                  : trial->manner == RUN_CHANNELS_LAST ? random_channels_last(tensor)
                                                       : given;
    void *data = tensor->data ? guarded_view(trial, &layout) : NULL;
    if (data)
        copy_view(data, &layout, tensor->data, &given);
    if (trial->manner == RUN_CONSTANT && data && !strides) {
        struct constant *constant = constant_borrow(&heap_allocator, data, td_tensor_bytes(tensor));
        struct value *value = graph_constant(graph, tensor, constant);
        constant_release(constant);
        return value;
    }
    assert_true(graph->input_count < MOST_INPUTS);
    trial->inputs[graph->input_count] = data;
    return graph_input(graph, tensor, layout.strides);
}

/* Has the value written among other channels, and cuts it out again. */
static struct value *through_concat(struct graph *graph, struct trial *trial, struct value *value) {
    integers shape = shape_of(value->tensor);
    int64_t channels = shape.items[1], before = shape.items[1] = random_between(1, 5);
    td_tensor other = zeros(value->tensor.dtype, shape);
    struct value *joined = emit_op(graph, OP_concat,
                                   ARGS(WITH_VALUE("a", make_input(graph, &other, NULL, trial)),
                                        WITH_VALUE("b", value), WITH_INTEGER("axis", 1)));
    return emit_op(graph, OP_slice,
                   ARGS(WITH_VALUE("x", joined), WITH_INTEGER("axis", 1),
                        WITH_INTEGER("start", before), WITH_INTEGER("stop", before + channels)));
}

/* Without a trial, tensors are plain inputs. */
static struct plan *compile_calls(const call *calls, size_t count, isa set, struct trial *trial,
                                  compile_options options, td_error *error) {
    assert_true(count > 0 && count <= MOST_CALLS);
    struct graph graph;
    graph_init(&graph, &heap_allocator, set);
    if (trial && (trial->manner == RUN_SCATTERED || trial->manner == RUN_STREAMED))
        graph.origin.threads = (int)random_between(2, 64);
    struct value *results[MOST_CALLS] = {0};
    struct node *node = NULL;
    for (size_t i = 0; i < count; i++) {
        if ((node = add_call(&graph, &calls[i], results, trial ? make_input : NULL, trial)))
            results[i] = node->results[0];
    }
    if (node) {
        struct value *outputs[MAX_RESULTS];
        memcpy(outputs, node->results, node->result_count * sizeof(struct value *));
        if (trial && trial->manner == RUN_CHANNELS_LAST && node->origin.relaxed_order &&
            outputs[0]->tensor.rank == 4 && random_chance(0.7))
            outputs[0] = through_concat(&graph, trial, outputs[0]);
        graph_set_outputs(&graph, outputs, node->result_count);
    }
    struct plan *plan = graph_compile(&graph, options);
    *error = graph.error;
    graph_destroy(&graph);
    return plan;
}

struct plan *plan_calls(const call *calls, size_t count, compile_options options) {
    td_error error;
    struct plan *plan = compile_calls(calls, count, isa_best(), NULL, options, &error);
    if (!plan)
        fail_msg("%s: %s", describe_call(&calls[count - 1]), error.message);
    return plan;
}

/* Steps that are alike share their tiles, so the items are counted once all have been cut. */
static void cut_odd_tiles(struct plan *plan) {
    for (size_t i = 0; i < plan->step_count; i++) {
        tiling *tiles = (tiling *)&plan->steps[i]->plan->tiles;
        int64_t unit = random_chance(0.5) ? tiles->columns : 1;
        int64_t count = tiles->planes * tiles->rows * tiles->columns;
        if (tiles->run)
            tiles->grain = unit * (count / unit / 40 + random_between(1, unit == 1 ? 70 : 3));
    }
    for (plan_phase_info *phase = plan->phases; phase < plan->phases + plan->phase_count; phase++) {
        const struct step *step = plan->steps[phase->step];
        if (phase->number == PHASE_TILES)
            phase->items = divide_up(td_tensor_count(step->plan->results), tile_grain(step));
    }
}

static bool run_slice(const struct trial *trial, execution_slice slice, td_error *error) {
    slice.scratch = trial->scratch;
    if (trial->manner != RUN_SCATTERED)
        return execution_run(&trial->execution, &slice, error);
    for (int64_t first = slice.first, longest = slice.last / 20 + 2; slice.last > first;) {
        slice.first = larger(first, slice.last - random_between(1, longest));
        if (!execution_run(&trial->execution, &slice, error))
            return false;
        slice.last = slice.first;
    }
    return true;
}

/* Each span goes to the same buffer, with bytes on both sides that must stay as they are. */
static bool run_spans(const struct trial *trial, td_error *error) {
    enum { MARGIN = 128 };
    const struct plan *plan = trial->execution.plan;
    size_t phase = plan->phase_count - 1, output = plan->output_count - 1;
    size_t total = td_tensor_bytes(&plan->outputs[output]), done = 0;
    unsigned char *buffer = (unsigned char *)guarded(trial, total + MARGIN + MARGIN, 1) + MARGIN;
    for (int64_t first = 0; first < plan->phases[phase].items;) {
        output_span span = plan_span(plan, first, 0);
        assert_true(span.offset == done && span.last > first && span.bytes <= PLAN_SPAN_BYTES);
        memset(buffer, NOT_A_NUMBER, span.bytes + MARGIN);
        execution_slice slice = {phase, first, span.last, NULL, buffer, span.offset};
        if (!run_slice(trial, slice, error))
            return false;
        for (size_t i = 0; i < MARGIN; i++)
            assert_true(((buffer - MARGIN)[i] & buffer[span.bytes + i]) == NOT_A_NUMBER);
        memcpy((char *)trial->outputs[output] + done, buffer, span.bytes);
        done += span.bytes;
        first = span.last;
    }
    assert_int_equal(done, total);
    return true;
}

static bool run_phases(struct trial *trial, td_error *error) {
    const struct plan *plan = trial->execution.plan;
    trial->execution.arena = guarded(trial, plan->arena_bytes, BLOCK_ALIGNMENT);
    for (size_t i = 0; i < plan->output_count; i++)
        trial->outputs[i] = guarded(trial, td_tensor_bytes(&plan->outputs[i]), 1);
    bool has_spans = plan->streamed && td_tensor_count(&plan->outputs[plan->output_count - 1]) > 0;
    for (size_t phase = 0; phase < plan->phase_count - has_spans; phase++) {
        execution_slice slice = {phase, 0, execution_items(&trial->execution, phase)};
        if (!run_slice(trial, slice, error))
            return false;
    }
    return !has_spans || run_spans(trial, error);
}

static bool run_plan(struct trial *trial, struct plan *plan, td_error *error) {
    trial->execution =
        (struct execution){plan, trial->inputs, trial->outputs, NULL, trial->packings};
    if (trial->manner == RUN_SCATTERED)
        cut_odd_tiles(plan);
    for (size_t i = 0; i < plan->packing_count; i++)
        trial->packings[i].data = guarded(trial, plan->packings[i].bytes, BLOCK_ALIGNMENT);
    if (!run_phases(trial, error))
        return false;
    if (trial->manner != RUN_CACHED || plan->packing_count == 0)
        return true;
    for (size_t i = 0; i < plan->packing_count; i++)
        trial->packings[i].filled = true;
    return run_phases(trial, error);
}

bool run_graph(const call *calls, size_t count, run_options options, td_tensor results[MAX_RESULTS],
               td_error *error) {
    /* How many numbers a run draws depends on the processor. A test's inputs must not. */
    random_position resumed = random_tell();
    release_guarded();
    struct trial trial = {options.manner, .scratch = guarded_scratch()};
    struct plan *plan = compile_calls(
        calls, count, options.set, &trial,
        (compile_options){options.manner == RUN_STREAMED, options.disabled_passes}, error);
    bool has_run = plan && run_plan(&trial, plan, error);
    memset(results, 0, MAX_RESULTS * sizeof *results);
    for (size_t i = 0; has_run && i < plan->output_count; i++) {
        results[i] = zeros(plan->outputs[i].dtype, shape_of(plan->outputs[i]));
        if (trial.outputs[i])
            memcpy(results[i].data, trial.outputs[i], td_tensor_bytes(&results[i]));
    }
    plan_destroy(plan);
    random_seek(resumed);
    return has_run;
}

bool run_calls(const call *calls, size_t count, isa set, run_manner manner, td_tensor *result,
               td_error *error) {
    td_tensor results[MAX_RESULTS];
    bool has_run = run_graph(calls, count, (run_options){set, manner}, results, error);
    *result = results[0];
    return has_run;
}
