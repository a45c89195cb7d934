#include "graph/fold.h"

#include "graph/execution.h"
#include "graph/node.h"
#include "graph/planner/planner.h"

/* Folding cannot be cancelled, so its time must follow its inputs' size. */
#define FOLD_NS 2e7
#define FOLD_NS_PER_BYTE 20.0

/* Once a graph's folding has taken this long, only shape arithmetic and the like is folded. */
#define GRAPH_FOLD_NS 5e9
#define TRIVIAL_FOLD_NS 1e4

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

static bool is_large_fill(const struct graph *graph, const struct node *node) {
    enum { LARGEST_FOLDED_BYTES = 8 << 10 };
    return graph->defers_fills && node->is_view && node->dtype == TD_FLOAT32 &&
           !node->origin.batch_invariant && td_tensor_count(&node->inputs[0]->tensor) == 1 &&
           node_result_bytes(node) > LARGEST_FOLDED_BYTES;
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
        execution_run_all(&execution, graph->scratch, &graph->error);
    if (execution.arena)
        allocator->release(allocator, execution.arena, plan->arena_bytes);
}

bool fold_node(struct graph *graph, struct node *node, struct value **results) {
    size_t input_bytes;
    if ((node->op->traits & STATEFUL) || !count_constant_bytes(node, &input_bytes) ||
        (node_result_bytes(node) > input_bytes && node_result_bytes(node) > graph->fold_bytes) ||
        is_large_fill(graph, node))
        return false;
    for (size_t i = 0; graph->is_optimizing && i < node->input_count; i++)
        read_constant(node->inputs[i]);
    if (node->is_reshape) {
        results[0] = graph_constant(graph, &node->results[0]->tensor, node->inputs[0]->constant);
        return true;
    }
    struct plan *plan =
        plan_nodes(graph, node, node->next, node->results, node->result_count, false);
    double allowed_ns = graph->folded_ns < GRAPH_FOLD_NS
                            ? FOLD_NS + FOLD_NS_PER_BYTE * (double)input_bytes
                            : TRIVIAL_FOLD_NS;
    bool is_quick = plan && plan->estimate_ns <= allowed_ns;
    if (is_quick && graph_has_time(graph, plan->estimate_ns))
        compute(graph, plan, results);
    plan_destroy(plan);
    return is_quick && !graph_failed(graph);
}
