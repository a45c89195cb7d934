/* Moves elementwise nodes into the epilogue of the GEMM, convolution or norm before them:
 *
 *     activation(sum * scale + bias + residual) * post_scale + post_shift
 *
 * Permutes and reshapes may lie between the two. A node moves into the place that keeps the order
 * of the arithmetic, and so the bits. Within a model, trained constants are merged too, which is
 * how a batch norm disappears. */
#include "graph/passes/channel_vector.h"
#include "graph/passes/expressions.h"

#include <math.h>

enum { MOST_VIEWS = 4 };

/* The operators that have an epilogue, with their channel axis counted from the end. */
static const struct host_row {
    const char *op, *scale;
    int axis;
} hosts[] = {
    {"linear", "scale", -1},    {"matmul", "scale", -1},      {"conv", "scale", -3},
    {"conv_nhwc", "scale", -3}, {"layer_norm", "weight", -1}, {"rms_norm", "weight", -1},
};

/* A node with an epilogue, and the views that lead from it to the node that is shown. */
struct host {
    const struct node *node, *views[MOST_VIEWS]; /* the last view comes first */
    int view_count, axis;
    const char *scale; /* the name of that argument */
    bool may_reorder;
};

static bool find_host(const struct value *value, const struct node *shown, struct host *host) {
    *host = (struct host){.may_reorder = shown->origin.in_model};
    for (; value->uses == 1 && value->node; value = value->node->inputs[0]) {
        const struct node *node = value->node;
        /* A model has the same bits alone and as a step, so nothing crosses its edge. */
        if (node->origin.in_model != shown->origin.in_model)
            return false;
        for (size_t i = 0; i < sizeof hosts / sizeof *hosts; i++) {
            if (!node_is(node, hosts[i].op))
                continue;
            host->node = node;
            host->scale = hosts[i].scale;
            host->axis = value->tensor.rank + hosts[i].axis;
            return node_takes(node, "activation") ||
                   (host->may_reorder && node_axis(node, "axis") == host->axis);
        }
        if (host->view_count == MOST_VIEWS ||
            !(node_is(node, "permute") || node_is(node, "reshape")))
            return false;
        host->views[host->view_count++] = node;
    }
    return false;
}

static bool has_residual_last(const struct host *host) {
    return node_number(host->node, "residual_last") == 1;
}

static struct value *fuse_activation(struct graph *graph, const struct host *host,
                                     const struct node *node) {
    if (node_has(host->node, "activation"))
        return NULL;
    size_t count = operator_schema(node->op)->count;
    node_arg alpha = {td_text_of("alpha"), count > 1 ? node->attributes[1] : (attribute){0}};
    node_arg beta = {td_text_of("beta"), count > 2 ? node->attributes[2] : (attribute){0}};
    return amend_node(graph, host->node,
                      ARGS(WITH_TEXT("activation", node->op->name), alpha, beta));
}

static struct value *fuse_residual(struct graph *graph, const struct host *host,
                                   struct value *residual) {
    if (!node_takes(host->node, "residual") || node_has(host->node, "residual"))
        return NULL;
    for (int i = 0; i < host->view_count; i++) {
        const struct node *node = host->views[i];
        residual = node_is(node, "permute")
                       ? permuted(graph, residual, inverse_permutation(permutation_of(node)))
                       : reshaped(graph, residual, &node->inputs[0]->tensor);
    }
    struct value *fresh =
        amend_node(graph, host->node,
                   ARGS(WITH_VALUE("residual", residual),
                        WITH_BOOL("residual_last", node_has(host->node, "activation"))));
    if (!fresh)
        discard_value(graph, residual);
    return fresh;
}

static struct value *fuse_after_activation(struct graph *graph, const struct host *host,
                                           affine form) {
    double scale = node_number(host->node, "post_scale");
    /* The epilogue takes a shift of 0 for none, and so would keep a -0. */
    if (has_residual_last(host) || node_number(host->node, "post_shift") != 0 ||
        (scale != 1 && form.scale != 1) || (form.shift == 0 && !signbit(form.shift)))
        return NULL;
    return amend_node(
        graph, host->node,
        ARGS(WITH_NUMBER("post_scale", scale * form.scale), WITH_NUMBER("post_shift", form.shift)));
}

/* Whether it is a float32 constant, and `test` holds for each of its elements. */
static bool all_elements(const struct value *value, bool (*test)(double)) {
    if (!value->constant || value->tensor.dtype != TD_FLOAT32)
        return false;
    const float *numbers = value->tensor.data;
    for (int64_t i = 0, count = td_tensor_count(&value->tensor); i < count; i++) {
        if (!test(numbers[i]))
            return false;
    }
    return true;
}

static bool is_zero(double number) {
    return number == 0;
}

/* Its product with a sum of ordinary size does not overflow. */
static bool is_moderate(double number) {
    return fabs(number) < 0x1p40;
}

static bool is_exact_factor(double number) {
    return is_power_of_two(number) && is_moderate(number) && is_moderate(1 / number);
}

/* Whether the bias or the scale of an epilogue has been trained: most of its elements are long
 * fractions that differ. Each result is then rounded anyway. Round numbers, or one number for all
 * channels, are a formula that somebody wrote, whose results may be exact. */
static bool looks_trained(const struct value *vector) {
    if (!all_elements(vector, is_moderate))
        return false;
    const float *numbers = vector->tensor.data;
    int64_t count = td_tensor_count(&vector->tensor), fractions = 0;
    for (int64_t i = 1; i < count; i++)
        fractions += numbers[i] != numbers[0] && numbers[i] * 256 != truncf(numbers[i] * 256);
    return 2 * fractions >= count;
}

/* Applies `op` to an argument of the host, which may be absent, and a vector. */
static struct value *merged(struct graph *graph, const char *op, struct value *own,
                            struct value *vector) {
    return own ? graph_op(graph, op, ARGS(WITH_VALUE("a", own), WITH_VALUE("b", vector))) : vector;
}

static struct value *fuse_bias(struct graph *graph, const struct host *host, struct value *vector) {
    struct value *bias = node_input(host->node, "bias");
    bool reorders = bias || node_has(host->node, "residual");
    if (!node_takes(host->node, "bias") || (reorders && !host->may_reorder) ||
        (bias && !all_elements(bias, is_zero) && !looks_trained(bias)))
        return NULL;
    return amend_node(graph, host->node,
                      ARGS(WITH_VALUE("bias", merged(graph, "add", bias, vector))));
}

/* (sum * scale + bias) * factor becomes sum * (scale * factor) + bias * factor. */
static bool may_distribute(const struct value *factor, const struct value *scale,
                           const struct value *bias) {
    if ((!scale && !bias) || all_elements(factor, is_exact_factor))
        return true;
    if (!all_elements(factor, is_moderate))
        return false;
    if (bias && !all_elements(bias, is_zero))
        return looks_trained(bias);
    return !scale || all_elements(scale, is_exact_factor) || looks_trained(scale);
}

static struct value *fuse_scale(struct graph *graph, const struct host *host,
                                struct value *vector) {
    struct value *bias = node_input(host->node, "bias"),
                 *scale = node_input(host->node, host->scale);
    if (!host->may_reorder || node_has(host->node, "residual") ||
        !may_distribute(vector, scale, bias))
        return NULL;
    const node_arg args[] = {
        WITH_VALUE(host->scale, merged(graph, "mul", scale, vector)),
        WITH_VALUE("bias", bias ? merged(graph, "mul", bias, vector) : NULL),
    };
    return amend_node(graph, host->node, args, bias ? 2 : 1);
}

/* The operand with one element for each of the host's channels, or NULL if it is not like that. */
static struct value *per_channel(struct graph *graph, const struct host *host,
                                 struct value *operand, const td_tensor *result) {
    struct channel_vector vector;
    if (!read_channel_vector(operand, result, &vector))
        return NULL;
    for (int i = 0; i < host->view_count; i++) {
        if (!move_before_view(&vector, host->views[i]))
            return NULL;
    }
    return vector.axis < 0 || vector.axis == host->axis
               ? channel_values(graph, &vector, host->node->results[0]->tensor.shape[host->axis])
               : NULL;
}

/* `node` has the host's result as input number `side`, and `operand` as the other. */
static struct value *fuse_vector(struct graph *graph, const struct host *host,
                                 const struct node *node, int side) {
    bool adds = is_plain_add(node) || node_is(node, "bias_add");
    bool inverts = side == 0 && host->may_reorder && node->inputs[1]->constant &&
                   (node_is(node, "sub") ||
                    (node_is(node, "div") && all_elements(node->inputs[1], is_exact_factor)));
    if (node_has(host->node, "activation") || !(adds || inverts || node_is(node, "mul")))
        return NULL;
    struct value *vector = per_channel(graph, host, node->inputs[!side], &node->results[0]->tensor);
    if (vector && inverts)
        vector = graph_op(graph, node_is(node, "sub") ? "neg" : "reciprocal",
                          ARGS(WITH_VALUE("x", vector)));
    struct value *fresh = !vector                        ? NULL
                          : adds || node_is(node, "sub") ? fuse_bias(graph, host, vector)
                                                         : fuse_scale(graph, host, vector);
    if (!fresh)
        discard_value(graph, vector);
    return fresh;
}

static bool broadcasts_to(const td_tensor *operand, const td_tensor *result) {
    for (int axis = 0; axis < operand->rank; axis++) {
        int place = axis + result->rank - operand->rank;
        if (place < 0 ||
            (operand->shape[axis] != 1 && operand->shape[axis] != result->shape[place]))
            return false;
    }
    return true;
}

static struct value *fuse(struct graph *graph, const struct host *host, const struct node *node,
                          int side) {
    if (node->op->traits & ACTIVATION)
        return fuse_activation(graph, host, node);
    struct value *operand = node->inputs[!side];
    const td_tensor *result = &node->results[0]->tensor;
    affine form;
    if (!td_same_shape(&node->inputs[side]->tensor, result) ||
        !broadcasts_to(&operand->tensor, result))
        return NULL;
    if (node_has(host->node, "activation") && read_exact_affine(node, &form))
        return fuse_after_activation(graph, host, form);
    /* For one sample, a variable may have the shape of a bias, and a constant that of the result.
     * Neither has in a batch, which must be fused alike to have the same bits. */
    bool is_constant = operand->constant, any_role = !node->origin.batch_invariant;
    struct value *fresh = any_role || is_constant ? fuse_vector(graph, host, node, side) : NULL;
    bool adds_tensor = (any_role || !is_constant) &&
                       (is_plain_add(node) || node_is(node, "bias_add")) &&
                       td_same_shape(&operand->tensor, result);
    return !fresh && adds_tensor ? fuse_residual(graph, host, operand) : fresh;
}

void epilogue_pass(struct graph *graph, struct node *node) {
    bool is_binary = node_is(node, "add") || node_is(node, "sub") || node_is(node, "mul") ||
                     node_is(node, "div") || node_is(node, "bias_add");
    int operands = is_binary ? 2 : (node->op->traits & ACTIVATION) != 0;
    for (int side = 0; side < operands && td_tensor_count(&node->results[0]->tensor) > 0; side++) {
        struct host host;
        struct value *fresh =
            find_host(node->inputs[side], node, &host) ? fuse(graph, &host, node, side) : NULL;
        for (int i = host.view_count - 1; fresh && i >= 0; i--)
            fresh = amend_node(graph, host.views[i], ARGS(WITH_VALUE("x", fresh)));
        if (fresh) {
            replace_value(graph, node->results[0], fresh);
            return;
        }
    }
}
