/* Puts Casts around the nodes that compute in a dtype which the kernels lack.
 *
 * A narrow integer is cast back after each node, so that it wraps. A float16 stays float32 until
 * the file casts it, or it is an output. */
#include "graph/onnx/operators/operator.h"
#include "graph/onnx/rewrite.h"
#include "graph/onnx/stages.h"

td_dtype onnx_computed_dtype(const struct onnx_operator *op, td_dtype dtype) {
    if (op->dtypes == ANY_DTYPE || op->dtypes & DTYPE_BIT(dtype))
        return dtype;
    if (dtype == TD_FLOAT16)
        return TD_FLOAT32;
    if (!(DTYPE_BIT(dtype) & NARROW_INTEGER_DTYPES))
        return dtype;
    /* The maximum of nothing is then an infinity, which a Cast makes the dtype's own limit. */
    bool picks = op->kernel == OP_amax || op->kernel == OP_amin || op->kernel == OP_max_pool;
    return picks ? TD_FLOAT32 : TD_INT32;
}

/* Such a node keeps its float16, so that a Gather does not widen a whole table of embeddings. */
static bool only_moves_halves(const struct onnx_node *node) {
    for (size_t i = 0; node->op->moves && i < node->input_count; i++) {
        if (node->inputs[i] && input_role(node, i) == DATA &&
            node->inputs[i]->tensor.dtype != TD_FLOAT16)
            return false;
    }
    return node->op->moves;
}

static void widen_node(struct rewriter *rewriter, struct onnx_node *node) {
    if (node->op->kernel == OP_cast || only_moves_halves(node))
        return;
    td_dtype dtype = node->dtype, wide = onnx_computed_dtype(node->op, dtype);
    for (size_t i = 0; i < node->input_count; i++) {
        struct symbol *input = node->inputs[i];
        int role = input_role(node, i);
        if (input && input->tensor.dtype == TD_FLOAT16 && role != TABLE)
            node->inputs[i] = rewrite_cast(rewriter, input, TD_FLOAT32);
        else if (input && input->tensor.dtype == dtype && wide != dtype &&
                 (role == DATA || role == SETTING))
            node->inputs[i] = rewrite_cast(rewriter, input, wide);
    }
    node->dtype = 0;
    if (rewriter->loader->error->code != TD_OK || !onnx_check_node(rewriter->loader, node))
        return;
    rewrite_behind(rewriter);
    for (size_t i = 0; wide != dtype && dtype != TD_FLOAT16 && i < node->output_count; i++) {
        if (node->outputs[i] && role_at(node->op->outputs, i) == DATA)
            node->outputs[i]->alias = rewrite_cast(rewriter, node->outputs[i], dtype);
    }
}

bool onnx_widen(struct loader *loader) {
    struct model *model = loader->model;
    struct rewriter rewriter = {loader};
    for (struct onnx_node *node; (node = rewrite_next(&rewriter));)
        widen_node(&rewriter, node);
    for (size_t i = 0; i < model->description.output_count; i++)
        model->outputs[i] =
            rewrite_cast(&rewriter, model->outputs[i], model->description.outputs[i].dtype);
    return rewrite_finish(&rewriter);
}
