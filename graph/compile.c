#include "graph/compile.h"

#include "graph/passes/pass.h"
#include "graph/planner/planner.h"

#define PASS(name) #name,
const char *const pass_names[] = {
#include "graph/passes/passes.def"
    NULL};
#undef PASS

#define PASS(name) name##_pass,
static pass_function *const passes[] = {
#include "graph/passes/passes.def"
};
#undef PASS

/* Any byte but 0 is true in an input, and moving it keeps it. An output holds 0 or 1. */
static void normalize_bool_outputs(struct graph *graph) {
    for (size_t i = 0; i < graph->output_count && !graph_failed(graph); i++) {
        struct value *value = graph->outputs[i];
        if (value->tensor.dtype != TD_BOOL8 || (value->node && value->node->dtype != TD_BOOL8))
            continue;
        graph->origin = value->node ? value->node->origin : (node_origin){0};
        struct value *cast =
            emit_op(graph, OP_cast, ARGS(WITH_VALUE("x", value), WITH_TEXT("dtype", "bool")));
        if (!cast)
            return;
        value->uses--;
        cast->uses++;
        graph->outputs[i] = cast;
    }
}

struct plan *graph_compile(struct graph *graph, compile_options options) {
    graph->is_optimizing = true;
    normalize_bool_outputs(graph);
    for (unsigned i = 0; pass_names[i]; i++) {
        if (!(options.disabled_passes >> i & 1))
            run_pass(graph, passes[i]);
    }
    /* A pass may leave nodes behind that it added for a pattern which then did not match. */
    if (!(options.disabled_passes & 1))
        run_pass(graph, prune_pass);
    return plan_nodes(graph, graph->first, NULL, graph->outputs, graph->output_count,
                      options.streamed);
}
