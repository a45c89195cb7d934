/* Recognises layer norm and RMS norm that are written out in primitives:
 *
 *     d / sqrt(mean(d²) + eps),   where for layer norm d = x - mean(x)
 *
 * Without an eps the quotient may be a whole number, which the division alone is sure to give. The
 * weight and the bias that follow are left to the epilogue pass. */
#include "graph/passes/expressions.h"

/* The axes that a mean reduces and keeps, as bits; 0 for any other node. */
static unsigned mean_axes(const struct node *node) {
    if (!node_is(node, OP_mean) || !node->origin.relaxed_order ||
        node_number(node, "keepdims") != 1)
        return 0;
    unsigned axes = 0;
    const td_tensor *x = &node->inputs[0]->tensor;
    for (int axis = 0; axis < x->rank; axis++)
        axes |= (unsigned)(x->shape[axis] != node->results[0]->tensor.shape[axis]) << axis;
    return axes;
}

static bool is_power(const struct node *node, double exponent) {
    double given;
    return node_is(node, OP_pow) && read_scalar(node->inputs[1], &given) && given == exponent;
}

static bool is_square_of(const struct value *value, const struct value *d) {
    const struct node *node = value->node;
    return (is_power(node, 2) || (node_is(node, OP_mul) && node->inputs[1] == d)) &&
           node->inputs[0] == d;
}

/* What is under the root of 1 / sqrt(v); NULL for anything else. */
static struct value *under_inverse_root(const struct value *value) {
    const struct node *node = value->node;
    double one;
    if (is_power(node, -0.5))
        return node->inputs[0];
    bool divides = node_is(node, OP_div) && read_scalar(node->inputs[0], &one) && one == 1;
    const struct node *root =
        divides || node_is(node, OP_reciprocal) ? producer(node->inputs[divides], OP_sqrt) : NULL;
    return root ? root->inputs[0] : NULL;
}

static struct value *normalize(struct graph *graph, operator_id op, struct value *x, unsigned axes,
                               double eps) {
    /* The operators take the last axes, so any others are moved there by views. */
    integers order = {0};
    for (unsigned last = 0; last < 2; last++) {
        for (int axis = 0; axis < x->tensor.rank; axis++) {
            if ((axes >> axis & 1) == last)
                order.items[order.count++] = axis;
        }
    }
    struct value *y =
        emit_op(graph, op,
                ARGS(WITH_VALUE("x", emit_permute(graph, x, order)),
                     WITH_INTEGER("axis", -__builtin_popcount(axes)), WITH_NUMBER("eps", eps)));
    return emit_permute(graph, y, inverse_permutation(order));
}

static struct value *match_norm(struct graph *graph, struct value *d, struct value *under_root) {
    if (!under_root)
        return NULL;
    affine variance = strip_affine(under_root);
    unsigned axes = mean_axes(variance.x->node);
    if (!axes || variance.scale != 1 || variance.shift <= 0 ||
        !is_square_of(variance.x->node->inputs[0], d))
        return NULL;
    const struct node *sub = producer(d, OP_sub), *mean = sub ? sub->inputs[1]->node : NULL;
    bool is_centred = mean && mean_axes(mean) == axes && mean->inputs[0] == sub->inputs[0];
    return is_centred ? normalize(graph, OP_layer_norm, sub->inputs[0], axes, variance.shift)
                      : normalize(graph, OP_rms_norm, d, axes, variance.shift);
}

void norms_pass(struct graph *graph, struct node *node) {
    bool divides = node_is(node, OP_div);
    if (!(divides || node_is(node, OP_mul)) || !node->origin.relaxed_order ||
        node->dtype != TD_FLOAT32)
        return;
    const struct node *root = divides ? producer(node->inputs[1], OP_sqrt) : NULL;
    struct value *fresh = root ? match_norm(graph, node->inputs[0], root->inputs[0]) : NULL;
    for (int i = 0; i < 2 && !divides && !fresh; i++)
        fresh = match_norm(graph, node->inputs[i], under_inverse_root(node->inputs[!i]));
    if (fresh && td_same_shape(&fresh->tensor, &node->results[0]->tensor))
        replace_value(graph, node->results[0], fresh);
    else
        discard_value(graph, fresh);
}
