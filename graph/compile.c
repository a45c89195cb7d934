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

struct plan *graph_compile(struct graph *graph, compile_options options) {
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
