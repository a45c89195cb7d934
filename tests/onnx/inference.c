#include "tests/onnx/inference.h"

#include "graph/compile.h"
#include "graph/execution.h"

#include <stdalign.h>
#include <stdlib.h>

void *counting_take(struct allocator *allocator, size_t bytes) {
    struct counting_allocator *counter = (struct counting_allocator *)allocator;
    if (++counter->blocks == counter->failing || bytes > counter->limit - counter->bytes)
        return NULL;
    /* Of the exact size, so that a sanitizer sees the first byte after it. */
    void *block;
    if (posix_memalign(&block, BLOCK_ALIGNMENT, bytes ? bytes : 1) != 0)
        abort();
    counter->bytes += bytes;
    if (counter->bytes > counter->peak_bytes)
        counter->peak_bytes = counter->bytes;
    return block;
}

void counting_release(struct allocator *allocator, void *block, size_t bytes) {
    ((struct counting_allocator *)allocator)->bytes -= bytes;
    free(block);
}

struct model *load_script(const struct script *script, struct allocator *allocator,
                          td_error *error) {
    return model_load(&(model_source){script->bytes, script->size}, allocator, isa_best(), error);
}

static struct plan *plan_inference(struct inference *inference, const struct model *model) {
    const model_description *description = model_describe(model);
    struct value *inputs[MAX_SCRIPT_TENSORS], *results[MAX_SCRIPT_TENSORS];
    size_t all[MAX_SCRIPT_TENSORS];
    size_t count = inference->wanted ? inference->wanted_count : description->output_count;
    for (size_t i = 0; i < count; i++)
        all[i] = i;
    struct graph graph;
    graph_init(&graph, inference->allocator, isa_best());
    graph.origin.batch_invariant = inference->batch_invariant;
    for (size_t i = 0; i < description->input_count; i++)
        inputs[i] = graph_input(&graph, &inference->inputs[i], NULL);
    struct plan *plan = NULL;
    if (model_add(model, &graph, inputs, inference->wanted ? inference->wanted : all, count,
                  results) &&
        graph_set_outputs(&graph, results, count))
        plan = graph_compile(&graph, (compile_options){false, inference->disabled_passes});
    inference->error = graph.error;
    if (plan && inference->new_template)
        *inference->new_template = model_template_new(&graph);
    graph_destroy(&graph);
    return plan;
}

static bool take(struct inference *inference, size_t bytes, void **block) {
    *block = inference->allocator->take(inference->allocator, bytes);
    return *block || td_fail(&inference->error, TD_OVERLOADED, "no memory to run the plan");
}

static bool execute(struct inference *inference, const struct plan *plan) {
    static alignas(BLOCK_ALIGNMENT) char scratch[PLAN_SCRATCH_BYTES];
    const void *inputs[MAX_SCRIPT_TENSORS];
    void *outputs[MAX_SCRIPT_TENSORS];
    for (size_t i = 0; i < plan->input_count; i++)
        inputs[i] = inference->inputs[i].data;
    for (size_t i = 0; i < plan->output_count; i++) {
        if (!take(inference, td_tensor_bytes(&plan->outputs[i]), &outputs[i]))
            return false;
        inference->outputs[inference->output_count++] = plan->outputs[i];
        inference->outputs[i].data = outputs[i];
    }
    /* All packings share the end of the arena. */
    size_t start = (plan->arena_bytes / BLOCK_ALIGNMENT + 1) * BLOCK_ALIGNMENT;
    size_t bytes = plan->arena_bytes;
    for (size_t i = 0; i < plan->packing_count; i++)
        bytes = start + plan->packings[i].bytes > bytes ? start + plan->packings[i].bytes : bytes;
    struct execution execution = {plan, inputs, outputs};
    if (!take(inference, bytes, &execution.arena))
        return false;
    packing_buffer packings[plan->packing_count + 1];
    for (size_t i = 0; i < plan->packing_count; i++)
        packings[i] = (packing_buffer){(char *)execution.arena + start};
    execution.packings = packings;
    bool ran = execution_run_all(&execution, scratch, &inference->error);
    inference->allocator->release(inference->allocator, execution.arena, bytes);
    return ran;
}

bool inference_run(struct inference *inference, const struct model *model) {
    inference->output_count = 0;
    inference->steps = (td_phrase){""};
    struct plan *plan = inference->template
                            ? model_template_plan(inference->template, inference->inputs,
                                                  inference->allocator, (planning_limits){0})
                            : plan_inference(inference, model);
    if (!plan)
        return inference->template && td_fail(&inference->error, TD_NOT_FOUND, "it does not serve");
    for (size_t i = 0; i < plan->step_count; i++)
        td_list_append(&inference->steps, plan->summaries[i].op);
    bool ran = inference->longest_ns > 0 && plan->estimate_ns > inference->longest_ns
                   ? td_fail(&inference->error, TD_TOO_LARGE, "it would take too long")
                   : execute(inference, plan);
    plan_destroy(plan);
    return ran;
}

void inference_free(struct inference *inference) {
    for (size_t i = 0; i < inference->output_count; i++)
        inference->allocator->release(inference->allocator, inference->outputs[i].data,
                                      td_tensor_bytes(&inference->outputs[i]));
    inference->output_count = 0;
}
