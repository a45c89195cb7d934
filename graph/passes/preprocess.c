/* Fuses what prepares a uint8 picture for a model into one `preprocess` node:
 *
 *     yuv_to_rgb -> resize -> pad -> normalize
 *
 * Any of them may be missing. A `normalize` of a batch that `concat` has made is moved to each of
 * its parts. No bit changes, so this applies outside models too. */
#include "graph/passes/pass.h"

typedef enum { NO_STAGE, CONVERTING, RESIZING, PADDING, NORMALIZING } stage;

static bool pads_with_constant(const struct node *pad) {
    return td_text_is(node_attribute(pad, "mode").text, "constant");
}

/* The last stage that a node does. */
static stage stage_of(const struct node *node) {
    if (!node || node->dtype != TD_UINT8)
        return NO_STAGE;
    if (node_is(node, OP_preprocess))
        return node_has(node, "std") ? NORMALIZING : node_has(node, "pads") ? PADDING : RESIZING;
    if (node_is(node, OP_yuv_to_rgb))
        return CONVERTING;
    if (node_is(node, OP_resize))
        return node_has(node, "coordinates") || node_has(node, "scales") ? NO_STAGE : RESIZING;
    if (node_is(node, OP_pad))
        return pads_with_constant(node) ? PADDING : NO_STAGE;
    return node_is(node, OP_normalize) ? NORMALIZING : NO_STAGE;
}

/* Padding and normalising planes is as quick without this pass. */
static bool is_planar_padding(const struct node *node) {
    if (!node_is(node, OP_pad))
        return false;
    const struct value *x = node_input(node, "x");
    return !x->strides || x->strides[x->tensor.rank - 1] == 1;
}

/* Lists the public arguments that a node was given, but for a pad's mode. Those of normalize are
 * always listed, since they are what asks for it. */
static size_t list_args(const struct node *node, bool with_inputs, node_arg *args) {
    const schema *known = operator_schema(node->op);
    size_t count = 0;
    for (const arg_spec *spec = known->args; spec < known->args + known->count; spec++) {
        bool is_pad_mode = node_is(node, OP_pad) && spec->type == ARG_CHOICE;
        if (spec->type == ARG_TENSOR && with_inputs && node_has(node, spec->name))
            args[count++] = WITH_VALUE(spec->name, node_input(node, spec->name));
        else if (spec->type != ARG_TENSOR && !spec->internal && !is_pad_mode &&
                 (node_has(node, spec->name) || node_is(node, OP_normalize)))
            args[count++] = (node_arg){td_text_of(spec->name), node_attribute(node, spec->name)};
    }
    return count;
}

/* Does what `node` does to `x`, within the node that gives `x`. NULL if that cannot be. */
static struct value *fuse(struct graph *graph, const struct value *x, const struct node *node) {
    stage before = stage_of(x->node);
    if (before == NO_STAGE || before >= stage_of(node) || x->uses != 1 ||
        is_planar_padding(x->node))
        return NULL;
    node_arg args[2 * MAX_ARGS];
    size_t count = list_args(x->node, true, args);
    count += list_args(node, false, args + count);
    return try_op(graph, OP_preprocess, args, count);
}

static struct value *normalize_parts(struct graph *graph, const struct node *concat,
                                     const struct node *normalize) {
    struct value **parts = graph_take(graph, concat->input_count, sizeof(struct value *));
    size_t count = 0;
    for (size_t i = 0; parts && i < concat->input_count; i++) {
        struct value *part = concat->inputs[i], *fused = part ? fuse(graph, part, normalize) : NULL;
        if (part)
            parts[count++] =
                fused ? fused : amend_node(graph, normalize, ARGS(WITH_VALUE("x", part)));
    }
    return parts ? emit_concat(graph, parts, count, concat->concat_axis) : NULL;
}

void preprocess_pass(struct graph *graph, struct node *node) {
    stage own = stage_of(node);
    if (own <= CONVERTING || node_is(node, OP_preprocess))
        return;
    struct value *x = node_input(node, "x");
    struct node *concat = own == NORMALIZING && x->uses == 1 ? producer(x, OP_concat) : NULL;
    replace_value(graph, node->results[0],
                  concat && concat->concat_axis < x->tensor.rank - 3
                      ? normalize_parts(graph, concat, node)
                      : fuse(graph, x, node));
}
