/* Fuses a depthwise convolution with the 1x1 convolutions around it, so that the wide tensors
 * between them stay in one core's L2. It changes no bit, so it may depend on the batch size and
 * the threads. */
#include "graph/passes/pass.h"

#include <math.h>
#include <string.h>

enum {
    MIN_BYTES = 128 << 10,
    MIN_ROWS = 6, /* for each thread, which repeats those at the edges of its share */
    MAX_WEIGHT_BYTES = 384 << 10, /* of a 1x1 convolution, since each band reads them all */
};

static const char *const epilogue_names[] = {"bias",       "scale",      "residual",
                                             "activation", "alpha",      "beta",
                                             "post_scale", "post_shift", "residual_last"};

/* Whether each number of an argument, or of its default, is `number`. */
static bool is_all(const struct node *node, const char *name, double number) {
    attribute given = node_attribute(node, name);
    if (given.kind != ATTRIBUTE_LIST)
        return node_number(node, name) == number;
    for (size_t i = 0; i < given.list.count; i++) {
        if (given.list.items[i] != number)
            return false;
    }
    return true;
}

static bool is_small_pointwise(const struct node *node) {
    return node_is(node, OP_conv_nhwc) && is_all(node, "kernel", 1) &&
           td_tensor_bytes(&node_input(node, "weight")->tensor) <= MAX_WEIGHT_BYTES &&
           is_all(node, "stride", 1) && is_all(node, "pads", 0) && is_all(node, "groups", 1);
}

static bool is_depthwise(const struct node *node) {
    if (!node_is(node, OP_conv_nhwc))
        return false;
    double channels = (double)node->inputs[0]->tensor.shape[1];
    return is_all(node, "groups", channels) && is_all(node, "filters", channels) &&
           is_all(node, "dilation", 1);
}

static bool is_large(struct graph *graph, const struct node *depthwise) {
    graph->goes_by_sizes = true;
    const td_tensor *result = &depthwise->results[0]->tensor;
    return td_tensor_bytes(&depthwise->inputs[0]->tensor) >= MIN_BYTES &&
           result->shape[0] * result->shape[2] >= MIN_ROWS * larger(depthwise->origin.threads, 2);
}

/* Whether its epilogue is a bias and an activation at most. */
static bool has_short_epilogue(const struct node *node) {
    return !node_input(node, "scale") && !node_input(node, "residual") &&
           is_all(node, "post_scale", 1) && is_all(node, "post_shift", 0);
}

static bool same_parameter(double a, double b) {
    return a == b || (isnan(a) && isnan(b));
}

/* Whether a block's last activation is all that follows its expansion. */
static bool has_one_activation(const struct node *block) {
    return is_all(block, "inner_post_scale", 1) && is_all(block, "inner_post_shift", 0) &&
           same_parameter(node_number(block, "alpha"), node_number(block, "inner_alpha")) &&
           same_parameter(node_number(block, "beta"), node_number(block, "inner_beta")) &&
           td_text_compare(node_attribute(block, "activation").text,
                           node_attribute(block, "inner_activation").text) == 0;
}

static node_arg renamed_arg(const struct node *node, const char *name, const char *new_name) {
    node_arg arg = node_argument(node, name);
    arg.name = td_text_of(new_name);
    return arg;
}

/* A block has an inner epilogue already, and a convolution's own becomes one. */
static node_arg inner_arg(const struct node *first, const char *name) {
    return renamed_arg(first, node_takes(first, name) ? name : name + strlen("inner_"), name);
}

/* The nodes that make up a block. `depthwise` may be a block that has no projection yet. */
struct block {
    const struct node *first, *depthwise, *last;
    node_arg expand_weight, expand_bias, inner_bias, project_weight;
    node_arg expand_operands, project_operands, expand_quantization, project_quantization;
};

static struct value *add_block(struct graph *graph, const struct block *block) {
    node_arg args[MAX_ARGS] = {
        node_argument(block->first, "x"),
        node_argument(block->depthwise, "weight"),
        node_argument(block->depthwise, "kernel"),
        node_argument(block->depthwise, "stride"),
        node_argument(block->depthwise, "pads"),
        renamed_arg(block->depthwise, "filters", "channels"),
        node_argument(block->last, "filters"),
        inner_arg(block->first, "inner_activation"),
        inner_arg(block->first, "inner_alpha"),
        inner_arg(block->first, "inner_beta"),
        inner_arg(block->first, "inner_post_scale"),
        inner_arg(block->first, "inner_post_shift"),
    };
    size_t count = 0;
    while (args[count].name.length > 0)
        count++;
    const node_arg tensors[] = {block->expand_weight,
                                block->expand_bias,
                                block->inner_bias,
                                block->project_weight,
                                block->expand_quantization,
                                block->project_quantization,
                                inner_arg(block->first, "inner_scale")};
    for (size_t i = 0; i < sizeof tensors / sizeof *tensors; i++) {
        if (tensors[i].value)
            args[count++] = tensors[i];
    }
    if (block->expand_weight.value)
        args[count++] = block->expand_operands;
    if (block->project_weight.value)
        args[count++] = block->project_operands;
    for (size_t i = 0; i < sizeof epilogue_names / sizeof *epilogue_names; i++)
        args[count++] = node_argument(block->last, epilogue_names[i]);
    return try_op(graph, OP_inverted_residual, args, count);
}

static struct value *fuse_expansion(struct graph *graph, const struct node *depthwise) {
    const struct node *expand = sole_producer(depthwise->inputs[0], OP_conv_nhwc);
    if (!is_small_pointwise(expand) || node_input(expand, "residual") ||
        !is_large(graph, depthwise))
        return NULL;
    return add_block(
        graph,
        &(struct block){
            expand, depthwise, depthwise, renamed_arg(expand, "weight", "expand_weight"),
            renamed_arg(expand, "bias", "expand_bias"),
            .expand_operands = renamed_arg(expand, "operands", "expand_operands"),
            .expand_quantization = renamed_arg(expand, "quantization", "expand_quantization")});
}

static struct value *fuse_projection(struct graph *graph, const struct node *project) {
    const struct node *block = sole_producer(project->inputs[0], OP_inverted_residual);
    const struct node *before = block ? block : sole_producer(project->inputs[0], OP_conv_nhwc);
    bool quantizes = node_has(project, "quantization");
    bool suits =
        block ? !node_input(block, "project_weight") && (quantizes || has_one_activation(block))
              : is_depthwise(before);
    if (!suits || node_input(before, "residual") || (quantizes && node_has(before, "activation")) ||
        ((block || quantizes) && !has_short_epilogue(before)) ||
        !(block || is_large(graph, before)))
        return NULL;
    struct block parts = {before,
                          before,
                          project,
                          .inner_bias = renamed_arg(before, "bias", "inner_bias"),
                          .project_weight = renamed_arg(project, "weight", "project_weight"),
                          .project_operands = renamed_arg(project, "operands", "project_operands"),
                          .project_quantization =
                              renamed_arg(project, "quantization", "project_quantization")};
    if (block) {
        parts.expand_weight = node_argument(block, "expand_weight");
        parts.expand_bias = node_argument(block, "expand_bias");
        parts.expand_quantization = node_argument(block, "expand_quantization");
        parts.expand_operands = node_argument(block, "expand_operands");
    }
    return add_block(graph, &parts);
}

/* A 1x1 convolution that widens its input saves more memory by joining the step after it. */
static bool is_expansion(const struct node *node) {
    const struct value *result = node->results[0];
    return result->uses == 1 && is_depthwise(node->next) && node->next->inputs[0] == result &&
           result->tensor.shape[1] > node->inputs[0]->tensor.shape[1];
}

void inverted_residual_pass(struct graph *graph, struct node *node) {
    if (is_depthwise(node))
        replace_value(graph, node->results[0], fuse_expansion(graph, node));
    else if (is_small_pointwise(node) && !is_expansion(node))
        replace_value(graph, node->results[0], fuse_projection(graph, node));
}
