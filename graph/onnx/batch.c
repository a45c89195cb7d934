/* Importing a model whose requests may be merged into batches.
 *
 * Whatever the batch, the model is also imported for one sample and for a few. Their graphs never
 * run. graph/samples.h follows the samples through the second, and comparing the two shows which
 * constants depend on the batch. */
#include "graph/onnx/import.h"
#include "graph/samples.h"

/* An import that is only looked at. */
struct probe {
    struct graph graph;
    struct import import;
};

struct batch {
    const struct import *real;
    struct probe alone, few; /* for one sample, and for `few_samples` */
    int64_t samples, few_samples;
    bool *varies; /* for each symbol: it follows from the batch's size or a sample's place in it */
};

static bool start_probe(struct probe *probe, const struct import *real, struct value *const *inputs,
                        int64_t samples) {
    struct graph *graph = &probe->graph;
    size_t count = real->model->description.input_count;
    graph_init(graph, real->graph->arena.allocator, real->graph->isa);
    graph->origin = real->graph->origin;
    graph->limits = real->graph->limits;
    probe->import = (struct import){real->model, graph, real->needed};
    struct value **resized = graph_take(graph, count, sizeof(struct value *));
    for (size_t i = 0; resized && i < count; i++) {
        td_tensor tensor = inputs[i]->tensor;
        tensor.shape[0] = samples;
        if (!td_tensor_check(&tensor, &graph->error) ||
            !(resized[i] = graph_input(graph, &tensor, NULL)))
            return false;
        resized[i]->samples.run = td_tensor_count(&tensor) > 0;
    }
    return resized && import_inputs(&probe->import, resized);
}

/* Whether each `block` bytes of `alone` come `copies` times over in `few`. */
static bool repeats_blocks(const td_tensor *alone, const char *few, size_t block, size_t copies) {
    for (size_t i = 0; i * block < td_tensor_bytes(alone) * copies; i++) {
        if (memcmp(few + i * block, (const char *)alone->data + i / copies * block, block) != 0)
            return false;
    }
    return true;
}

/* Whether every sample meets the same elements of a constant. */
static bool is_uniform(const td_tensor *alone, const td_tensor *few, int64_t samples) {
    int axis = sample_axis(few, samples);
    size_t copies = axis < 0 ? 1 : (size_t)samples;
    size_t row = (size_t)td_axes_count(few, axis + 1, few->rank) * td_dtype_size(few->dtype);
    return td_tensor_bytes(few) == td_tensor_bytes(alone) * copies &&
           (repeats_blocks(alone, few->data, row, copies) ||
            (axis >= 0 &&
             repeats_blocks(alone, few->data, row * (size_t)few->shape[axis] / copies, copies)));
}

/* Settings and shapes do not count, and nor do indices that pick each sample's own elements. */
static bool reads_what_varies(const struct batch *batch, const struct onnx_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        int role = input_role(node, i);
        const struct symbol *input = node->inputs[i];
        if (input && batch->varies[input->index] && role != SETTING && role != SHAPE_ONLY &&
            !(role == INDICES && batch->few.import.values[input->index]->samples.run))
            return true;
    }
    return false;
}

/* MaxPool's indices count the elements of the samples before theirs too. */
static bool counts_other_samples(const struct batch *batch, const struct onnx_node *node,
                                 size_t output) {
    return node->op->kernel == OP_max_pool && output == 1 &&
           batch->real->needed[node->outputs[output]->index];
}

/* Imports the node into the graph for a few samples, and marks the outputs that vary. It mixes
 * samples if such an output holds some, or if an output does not grow in step with them. */
static sample_verdict judge_node(struct batch *batch, const struct onnx_node *node) {
    struct graph *graph = &batch->few.graph;
    struct node *last = graph->last;
    sample_verdict verdict = SAMPLES_APART;
    import_node(&batch->few.import, node);
    for (struct node *added = last ? last->next : graph->first; added; added = added->next)
        verdict = (sample_verdict)larger(verdict, trace_samples(added, batch->few_samples));
    for (size_t i = 0; i < node->output_count && !graph_failed(graph); i++) {
        const struct symbol *output = node->outputs[i];
        const struct value *few = output ? batch->few.import.values[output->index] : NULL;
        if (!few)
            continue;
        const struct value *alone = batch->alone.import.values[output->index];
        bool varies = !alone || counts_other_samples(batch, node, i) ||
                      (alone->constant && few->constant
                           ? !is_uniform(&alone->tensor, &few->tensor, batch->few_samples)
                           : reads_what_varies(batch, node));
        batch->varies[output->index] = varies;
        if (few->samples.run &&
            (varies ||
             td_tensor_count(&few->tensor) != td_tensor_count(&alone->tensor) * batch->few_samples))
            verdict = SAMPLES_MIXED;
    }
    return verdict;
}

/* What the symbol would be if this sample were alone. */
static struct value *emit_sample(const struct batch *batch, const struct symbol *symbol,
                                 int64_t sample) {
    struct graph *graph = batch->real->graph;
    struct value *x = import_value(batch->real, symbol);
    const struct value *alone = x ? batch->alone.import.values[symbol->index] : NULL;
    if (!alone || alone->constant)
        return alone ? graph_constant(graph, &alone->tensor, alone->constant) : NULL;
    int64_t stride = batch->few.import.values[symbol->index]->samples.stride;
    if (stride) {
        x = emit_reshape(graph, x, LIST_OF(-1, batch->samples, stride));
        x = emit_reshape(graph, emit_slice(graph, x, 1, sample, 1, 1), lengths_of(&alone->tensor));
    }
    for (int axis = 0; axis < alone->tensor.rank; axis++)
        x = emit_slice(graph, x, axis, 0, alone->tensor.shape[axis], 1);
    return emit_unary(graph, OP_contiguous, x);
}

/* Lowers the node once for each sample, on row-major copies. */
static void import_per_sample(const struct batch *batch, const struct onnx_node *node) {
    struct graph *graph = batch->real->graph;
    size_t samples = (size_t)batch->samples;
    struct value **parts = graph_take(graph, samples, node->output_count * sizeof(struct value *));
    struct onnx_call call;
    graph->origin = onnx_origin(graph->origin, node);
    graph->import = NULL; /* the number of its nodes follows the batch */
    for (size_t sample = 0; parts && sample < samples && call_start(&call, graph, node); sample++) {
        for (size_t i = 0; i < node->input_count; i++)
            call.inputs[i] = emit_sample(batch, node->inputs[i], (int64_t)sample);
        call_lower(&call);
        for (size_t i = 0; i < node->output_count; i++)
            parts[i * samples + sample] = node->outputs[i] ? call.outputs[i] : NULL;
    }
    for (size_t i = 0; parts && i < node->output_count && !graph_failed(graph); i++) {
        if (!node->outputs[i])
            continue;
        const struct value *few = batch->few.import.values[node->outputs[i]->index];
        struct value **own = parts + i * samples;
        for (size_t sample = 0; sample < samples; sample++)
            own[sample] = emit_reshape(graph, emit_unary(graph, OP_contiguous, own[sample]),
                                       LIST_OF(-1, 1, few->samples.stride));
        integers shape = lengths_of(&few->tensor);
        shape.items[sample_axis(&few->tensor, batch->few_samples)] = -1;
        batch->real->values[node->outputs[i]->index] =
            emit_reshape(graph, emit_concat(graph, own, samples, 1), shape);
    }
}

static void import_judged_nodes(struct batch *batch) {
    const struct model *model = batch->real->model;
    struct graph *graph = batch->real->graph, *few = &batch->few.graph;
    for (struct node *input = few->first; input; input = input->next)
        trace_samples(input, batch->few_samples);
    for (size_t n = 0; n < model->node_count && !graph_failed(graph) && !graph_failed(few); n++) {
        const struct onnx_node *node = model->nodes[n];
        sample_verdict verdict =
            import_needs(&batch->few.import, node) ? judge_node(batch, node) : SAMPLES_APART;
        if (graph_failed(few) || !import_needs(batch->real, node))
            continue;
        if (verdict == SAMPLES_MIXED)
            graph_fail(graph, TD_INVALID_ARGUMENT,
                       "max_batch: %s \"%s\" lets a sample's result depend on the other samples "
                       "along axis 0, or on their number",
                       node->op->name, node->label);
        else if (verdict == SAMPLES_REORDERED && batch->samples > 0)
            import_per_sample(batch, node);
        else
            import_node(batch->real, node);
    }
    for (size_t i = 0; i < model->description.output_count; i++) {
        if (batch->varies[model->outputs[i]->index])
            graph_fail(graph, TD_INVALID_ARGUMENT,
                       "max_batch: the output %s depends on the number of samples",
                       td_quote(td_text_of(model->description.outputs[i].name)).string);
    }
}

static void end_probe(struct probe *probe, struct graph *real, int64_t samples) {
    if (graph_failed(&probe->graph))
        graph_fail(real, probe->graph.error.code, "max_batch: in a batch of %" PRId64 ": %s",
                   samples, probe->graph.error.message);
    graph_destroy(&probe->graph);
}

void import_batch(const struct import *import, struct value *const *inputs) {
    struct batch batch = {import, .samples = inputs[0]->tensor.shape[0]};
    batch.varies = graph_take(import->graph, import->model->symbol_count, sizeof *batch.varies);
    if (batch.varies && start_probe(&batch.alone, import, inputs, 1))
        import_nodes(&batch.alone.import);
    if (!(batch.few_samples = choose_sample_count(&batch.alone.graph)))
        graph_fail(import->graph, TD_UNSUPPORTED, "max_batch: the model has too many lengths");
    if (!graph_failed(import->graph) && !graph_failed(&batch.alone.graph) &&
        start_probe(&batch.few, import, inputs, batch.few_samples))
        import_judged_nodes(&batch);
    end_probe(&batch.alone, import->graph, 1);
    end_probe(&batch.few, import->graph, batch.few_samples);
}
