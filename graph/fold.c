#include "graph/fold.h"

#include "graph/execution.h"
#include "graph/planner/planner.h"

#include <pthread.h>

/* Folding cannot be cancelled, so its time must follow its inputs' size. */
#define FOLD_NS 2e7
#define FOLD_NS_PER_BYTE 20.0

/* Once a graph's folding has taken this long, only shape arithmetic and the like is folded. */
#define GRAPH_FOLD_NS 5e9
#define TRIVIAL_FOLD_NS 1e4

/* A shorter phase is not worth starting a thread. */
#define PARALLEL_PHASE_NS 5e4

/* False if an input is no constant. */
static bool count_constant_bytes(const struct node *node, size_t *bytes) {
    *bytes = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !node->inputs[i]->constant)
            return false;
        *bytes += node->inputs[i] ? td_tensor_bytes(&node->inputs[i]->tensor) : 0;
    }
    return true;
}

struct half {
    const struct execution *execution;
    execution_slice slice;
    td_error error;
};

static void *run_half(void *context) {
    struct half *half = context;
    execution_run(half->execution, &half->slice, &half->error);
    return NULL;
}

/* Packing a model's weights is bound by memory, so more than two threads would gain little. */
static void run_halves(struct graph *graph, const struct execution *execution,
                       execution_slice slice) {
    struct allocator *allocator = graph->arena.allocator;
    if (!graph->second_scratch &&
        !(graph->second_scratch = allocator->take(allocator, PLAN_SCRATCH_BYTES))) {
        graph_out_of_memory(graph);
        return;
    }
    struct half second = {execution,
                          {slice.phase, slice.last / 2, slice.last, graph->second_scratch}};
    pthread_t thread;
    bool has_thread = pthread_create(&thread, NULL, run_half, &second) == 0;
    slice.last = has_thread ? second.slice.first : slice.last;
    execution_run(execution, &slice, &graph->error);
    if (has_thread)
        pthread_join(thread, NULL);
    if (!graph_failed(graph))
        graph->error = second.error;
}

static void run_phases(struct graph *graph, const struct execution *execution) {
    for (size_t phase = 0; phase < execution->plan->phase_count && !graph_failed(graph); phase++) {
        execution_slice slice = {phase, 0, execution_items(execution, phase), graph->scratch};
        double ns = (double)slice.last * execution->plan->phases[phase].item_ns;
        if (graph->folds_in_parallel && slice.last > 1 && ns >= PARALLEL_PHASE_NS)
            run_halves(graph, execution, slice);
        else
            execution_run(execution, &slice, &graph->error);
    }
}

static void compute(struct graph *graph, const struct plan *plan, struct value **results) {
    void *outputs[MAX_RESULTS];
    for (size_t i = 0; i < plan->output_count; i++) {
        if (!(results[i] = graph_literal(graph, &plan->outputs[i])))
            return;
        outputs[i] = results[i]->tensor.data;
    }
    struct allocator *allocator = graph->arena.allocator;
    struct execution execution = {plan, .outputs = outputs};
    if (plan->arena_bytes > 0 && !(execution.arena = allocator->take(allocator, plan->arena_bytes)))
        graph_out_of_memory(graph);
    else if (graph_scratch(graph))
        run_phases(graph, &execution);
    if (execution.arena)
        allocator->release(allocator, execution.arena, plan->arena_bytes);
}

/* Replaces `results` by constants, or returns false. */
static bool fold(struct graph *graph, struct node *node, struct value **results) {
    size_t input_bytes, result_bytes = td_tensor_bytes(&results[0]->tensor);
    if (!count_constant_bytes(node, &input_bytes) ||
        (result_bytes > input_bytes && result_bytes > graph->fold_bytes))
        return false;
    if (node->is_reshape) {
        results[0] = graph_constant(graph, &results[0]->tensor, node->inputs[0]->constant);
        return true;
    }
    struct plan *plan = plan_nodes(graph, node, node->next, results, node->result_count, false);
    double allowed_ns = graph->folded_ns < GRAPH_FOLD_NS
                            ? FOLD_NS + FOLD_NS_PER_BYTE * (double)input_bytes
                            : TRIVIAL_FOLD_NS;
    bool is_quick = plan && plan->estimate_ns <= allowed_ns;
    if (is_quick) {
        graph->folded_ns += plan->estimate_ns;
        compute(graph, plan, results);
    }
    plan_destroy(plan);
    return is_quick;
}

bool graph_op_results(struct graph *graph, const char *name, const node_arg *args, size_t count,
                      struct value *results[MAX_RESULTS]) {
    const operator_row *op = operator_find(td_text_of(name));
    struct node *node = op ? graph_add(graph, op, args, count)
                           : graph_fail(graph, TD_UNSUPPORTED, "there is no operator %s", name);
    for (int i = 0; i < MAX_RESULTS; i++)
        results[i] = node ? node->results[i] : NULL;
    if (node && fold(graph, node, results))
        graph_remove(graph, node);
    return !graph_failed(graph);
}

struct value *graph_op(struct graph *graph, const char *name, const node_arg *args, size_t count) {
    struct value *results[MAX_RESULTS];
    return graph_op_results(graph, name, args, count, results) ? results[0] : NULL;
}
