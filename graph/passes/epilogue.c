/* Moves elementwise nodes into the epilogue of the GEMM, convolution or norm before them:
 *
 *     activation(sum * scale + bias + residual) * post_scale + post_shift
 *
 * Permutes and reshapes may lie between the two. A node moves into the place that keeps the order
 * of the arithmetic, and so the bits. Within a model, trained constants are merged too, which is
 * how a batch norm disappears. */
#include "graph/passes/channel_vector.h"
#include "graph/passes/expressions.h"
#include "kernels/geometry/broadcast.h"

#include <math.h>

enum { MOST_VIEWS = 4 };

/* The fusion anchor: a node with an epilogue, or a norm, whose weight and bias act as one. With it,
 * the views that lead from it to the node that is shown. */
struct anchor {
    const struct node *node, *views[MOST_VIEWS]; /* the last view comes first */
    int view_count, axis;
    const char *scale; /* the name of that argument */
    bool may_reorder;
};

static bool find_anchor(const struct value *value, const struct node *shown,
                        struct anchor *anchor) {
    *anchor = (struct anchor){.may_reorder = shown->origin.relaxed_order};
    for (; value->uses == 1 && value->node; value = value->node->inputs[0]) {
        const struct node *node = value->node;
        /* A model has the same bits alone and as a step, so nothing crosses its edge. */
        if (node->origin.relaxed_order != shown->origin.relaxed_order)
            return false;
        if (node_has_trait(node, HAS_EPILOGUE | TRAILING_NORM)) {
            bool is_norm = node_has_trait(node, TRAILING_NORM);
            anchor->node = node;
            anchor->scale = is_norm ? "weight" : "scale";
            anchor->axis = value->tensor.rank - (node_has_trait(node, CONVOLUTION) ? 3 : 1);
            return !is_norm || (anchor->may_reorder && node_axis(node, "axis") == anchor->axis);
        }
        if (anchor->view_count == MOST_VIEWS ||
            !(node_is(node, OP_permute) || node_is(node, OP_reshape)))
            return false;
        anchor->views[anchor->view_count++] = node;
    }
    return false;
}

/* Whether the anchor has been given an argument, which a norm may not even take. */
static bool anchor_has(const struct anchor *anchor, const char *name) {
    return node_takes(anchor->node, name) && node_has(anchor->node, name);
}

static struct value *fuse_activation(struct graph *graph, const struct anchor *anchor,
                                     const struct node *node) {
    if (!node_has_trait(anchor->node, HAS_EPILOGUE) || node_has(anchor->node, "activation"))
        return NULL;
    size_t count = operator_schema(node->op)->count;
    node_arg alpha = {td_text_of("alpha"), count > 1 ? node->attributes[1] : (attribute){0}};
    node_arg beta = {td_text_of("beta"), count > 2 ? node->attributes[2] : (attribute){0}};
    return amend_node(graph, anchor->node,
                      ARGS(WITH_TEXT("activation", node->op->name), alpha, beta));
}

/* A constant is not folded here, which would tie a template to its length. */
static struct value *undo_view(struct graph *graph, const struct node *node, struct value *x) {
    bool permutes = node_is(node, OP_permute);
    integers list =
        permutes ? inverse_permutation(permutation_of(node)) : lengths_of(&node->inputs[0]->tensor);
    node_arg arg =
        with_integers(graph, permutes ? "axes" : "shape", list.items, (size_t)list.count);
    struct node *undone = graph_add(graph, node->op, ARGS(WITH_VALUE("x", x), arg));
    return undone ? undone->results[0] : NULL;
}

static struct value *fuse_residual(struct graph *graph, const struct anchor *anchor,
                                   struct value *residual) {
    if (!node_has_trait(anchor->node, HAS_EPILOGUE) || node_has(anchor->node, "residual"))
        return NULL;
    for (int i = 0; residual && i < anchor->view_count; i++)
        residual = undo_view(graph, anchor->views[i], residual);
    struct value *fresh =
        amend_node(graph, anchor->node,
                   ARGS(WITH_VALUE("residual", residual),
                        WITH_BOOL("residual_last", node_has(anchor->node, "activation"))));
    if (!fresh)
        discard_value(graph, residual);
    return fresh;
}

static struct value *fuse_after_activation(struct graph *graph, const struct anchor *anchor,
                                           affine form) {
    double scale = node_number(anchor->node, "post_scale");
    /* The epilogue takes a shift of 0 for none, and so would keep a -0. */
    if (node_number(anchor->node, "residual_last") == 1 ||
        node_number(anchor->node, "post_shift") != 0 || (scale != 1 && form.scale != 1) ||
        (form.shift == 0 && !signbit(form.shift)))
        return NULL;
    return amend_node(
        graph, anchor->node,
        ARGS(WITH_NUMBER("post_scale", scale * form.scale), WITH_NUMBER("post_shift", form.shift)));
}

/* Whether it is a float32 constant, and `test` holds for each of its elements. */
static bool all_elements(struct value *value, bool (*test)(double)) {
    if (!value->constant || value->tensor.dtype != TD_FLOAT32)
        return false;
    const float *numbers = read_constant(value);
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
static bool looks_trained(struct value *vector) {
    if (!all_elements(vector, is_moderate))
        return false;
    const float *numbers = read_constant(vector);
    int64_t count = td_tensor_count(&vector->tensor), fractions = 0;
    for (int64_t i = 1; i < count; i++)
        fractions += numbers[i] != numbers[0] && numbers[i] * 256 != truncf(numbers[i] * 256);
    return 2 * fractions >= count;
}

/* Applies `op` to an argument of the anchor, which may be absent, and a vector. */
static struct value *merged(struct graph *graph, operator_id op, struct value *own,
                            struct value *vector) {
    return own ? emit_op(graph, op, ARGS(WITH_VALUE("a", own), WITH_VALUE("b", vector))) : vector;
}

static struct value *bias_of(const struct anchor *anchor) {
    return anchor_has(anchor, "bias") ? node_input(anchor->node, "bias") : NULL;
}

static struct value *fuse_bias(struct graph *graph, const struct anchor *anchor,
                               struct value *vector) {
    struct value *bias = bias_of(anchor);
    bool reorders = bias || anchor_has(anchor, "residual");
    if (!node_takes(anchor->node, "bias") || (reorders && !anchor->may_reorder) ||
        (bias && !(vector->constant && (all_elements(bias, is_zero) || looks_trained(bias)))))
        return NULL;
    return amend_node(graph, anchor->node,
                      ARGS(WITH_VALUE("bias", merged(graph, OP_add, bias, vector))));
}

/* (sum * scale + bias) * factor becomes sum * (scale * factor) + bias * factor. */
static bool may_distribute(struct value *factor, struct value *scale, struct value *bias) {
    if ((!scale && !bias) || all_elements(factor, is_exact_factor))
        return true;
    if (!all_elements(factor, is_moderate))
        return false;
    if (bias && !all_elements(bias, is_zero))
        return looks_trained(bias);
    return !scale || all_elements(scale, is_exact_factor) || looks_trained(scale);
}

static struct value *fuse_scale(struct graph *graph, const struct anchor *anchor,
                                struct value *vector) {
    struct value *bias = bias_of(anchor), *scale = node_input(anchor->node, anchor->scale);
    if (!anchor->may_reorder || anchor_has(anchor, "residual") ||
        !may_distribute(vector, scale, bias))
        return NULL;
    const node_arg args[] = {
        WITH_VALUE(anchor->scale, merged(graph, OP_mul, scale, vector)),
        WITH_VALUE("bias", bias ? merged(graph, OP_mul, bias, vector) : NULL),
    };
    return amend_node(graph, anchor->node, args, bias ? 2 : 1);
}

/* The operand with one element for each of the anchor's channels, or NULL if it is not like that.
 */
static struct value *per_channel(struct graph *graph, const struct anchor *anchor,
                                 struct value *operand, const td_tensor *result) {
    struct channel_vector vector;
    if (!read_channel_vector(operand, result, &vector))
        return NULL;
    for (int i = 0; i < anchor->view_count; i++) {
        if (!move_before_view(&vector, anchor->views[i]))
            return NULL;
    }
    return vector.axis < 0 || vector.axis == anchor->axis
               ? channel_values(graph, &vector,
                                anchor->node->results[0]->tensor.shape[anchor->axis])
               : NULL;
}

/* `node` has the anchor's result as input number `side`, and `operand` as the other. */
static struct value *fuse_vector(struct graph *graph, const struct anchor *anchor,
                                 const struct node *node, int side) {
    bool adds = is_plain_add(node) || node_is(node, OP_bias_add);
    bool inverts = side == 0 && anchor->may_reorder && node->inputs[1]->constant &&
                   (node_is(node, OP_sub) ||
                    (node_is(node, OP_div) && all_elements(node->inputs[1], is_exact_factor)));
    if (anchor_has(anchor, "activation") || !(adds || inverts || node_is(node, OP_mul)))
        return NULL;
    struct value *vector =
        per_channel(graph, anchor, node->inputs[!side], &node->results[0]->tensor);
    if (vector && inverts)
        vector = emit_op(graph, node_is(node, OP_sub) ? OP_neg : OP_reciprocal,
                         ARGS(WITH_VALUE("x", vector)));
    struct value *fresh = !vector                         ? NULL
                          : adds || node_is(node, OP_sub) ? fuse_bias(graph, anchor, vector)
                                                          : fuse_scale(graph, anchor, vector);
    if (!fresh)
        discard_value(graph, vector);
    return fresh;
}

static struct value *fuse(struct graph *graph, const struct anchor *anchor, const struct node *node,
                          int side) {
    if (node_has_trait(node, ACTIVATION))
        return fuse_activation(graph, anchor, node);
    struct value *operand = node->inputs[!side];
    const td_tensor *result = &node->results[0]->tensor;
    affine form;
    if (!td_same_shape(&node->inputs[side]->tensor, result) ||
        !broadcasts_to(&operand->tensor, result))
        return NULL;
    if (anchor_has(anchor, "activation") && read_exact_affine(node, &form))
        return fuse_after_activation(graph, anchor, form);
    /* For one sample, a variable may have the shape of a bias, and a constant that of the result.
     * Neither has in a batch, which must be fused alike to have the same bits. */
    bool is_constant = operand->constant, any_role = !node->origin.batch_invariant;
    struct value *fresh = any_role || is_constant ? fuse_vector(graph, anchor, node, side) : NULL;
    bool adds_tensor = (any_role || !is_constant) &&
                       (is_plain_add(node) || node_is(node, OP_bias_add)) &&
                       td_same_shape(&operand->tensor, result);
    return !fresh && adds_tensor ? fuse_residual(graph, anchor, operand) : fresh;
}

void epilogue_pass(struct graph *graph, struct node *node) {
    bool is_binary = node_is(node, OP_add) || node_is(node, OP_sub) || node_is(node, OP_mul) ||
                     node_is(node, OP_div) || node_is(node, OP_bias_add);
    int operands = is_binary ? 2 : node_has_trait(node, ACTIVATION);
    for (int side = 0; side < operands && td_tensor_count(&node->results[0]->tensor) > 0; side++) {
        struct anchor anchor;
        struct value *fresh = find_anchor(node->inputs[side], node, &anchor)
                                  ? fuse(graph, &anchor, node, side)
                                  : NULL;
        for (int i = anchor.view_count - 1; fresh && i >= 0; i--)
            fresh = amend_node(graph, anchor.views[i], ARGS(WITH_VALUE("x", fresh)));
        if (fresh) {
            replace_value(graph, node->results[0], fresh);
            return;
        }
    }
}
