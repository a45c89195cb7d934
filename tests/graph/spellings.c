#include "tests/graph/spellings.h"

#include <float.h>
#include <math.h>

/* The operands come in either order. */
static struct value *commuted(struct graph *graph, operator_id op, struct value *a,
                              struct value *b) {
    return random_chance(0.5) ? binary(graph, op, a, b) : binary(graph, op, b, a);
}

static struct value *times(struct graph *graph, struct value *x, double factor) {
    if (random_chance(0.5))
        return binary(graph, OP_div, x, scalar(graph, 1 / factor));
    return commuted(graph, OP_mul, x, scalar(graph, factor));
}

static struct value *plus(struct graph *graph, struct value *x, double addend) {
    return commuted(graph, OP_add, x, scalar(graph, addend));
}

static struct value *gated(struct graph *graph, struct value *x, struct value *gate,
                           double factor) {
    switch (random_between(0, 2)) {
    case 0:
        return commuted(graph, OP_mul, times(graph, x, factor), gate);
    case 1:
        return commuted(graph, OP_mul, x, times(graph, gate, factor));
    default:
        return times(graph, commuted(graph, OP_mul, x, gate), factor);
    }
}

static struct value *power(struct graph *graph, struct value *x, int exponent) {
    if (random_chance(0.5))
        return binary(graph, OP_pow, x, scalar(graph, exponent));
    struct value *square = binary(graph, OP_mul, x, x);
    return exponent == 2 ? square : commuted(graph, OP_mul, square, x);
}

struct value *spelled_gelu(struct graph *graph, struct value *x) {
    return gated(graph, x, plus(graph, unary(graph, OP_erf, times(graph, x, M_SQRT1_2)), 1), 0.5);
}

struct value *spelled_gelu_tanh(struct graph *graph, struct value *x) {
    struct value *cubic = commuted(graph, OP_add, x, times(graph, power(graph, x, 3), 0.044715));
    return gated(graph, x,
                 plus(graph, unary(graph, OP_tanh, times(graph, cubic, sqrt(2 / M_PI))), 1), 0.5);
}

struct value *spelled_silu(struct graph *graph, struct value *x) {
    return commuted(graph, OP_mul, x, unary(graph, OP_sigmoid, x));
}

struct value *spelled_swish(struct graph *graph, struct value *x) {
    return commuted(graph, OP_mul, x, unary(graph, OP_sigmoid, times(graph, x, 1.702)));
}

struct value *spelled_hard_swish(struct graph *graph, struct value *x) {
    if (random_chance(0.3))
        return commuted(graph, OP_mul, x,
                        emit_op(graph, OP_hard_sigmoid,
                                ARGS(WITH_VALUE("x", x), WITH_NUMBER("alpha", 1.0F / 6),
                                     WITH_NUMBER("beta", 0.5))));
    struct value *clipped = emit_op(
        graph, OP_clip,
        ARGS(WITH_VALUE("x", plus(graph, x, 3)), WITH_NUMBER("min", 0), WITH_NUMBER("max", 6)));
    return gated(graph, x, clipped, 1.0 / 6);
}

struct value *spelled_mish(struct graph *graph, struct value *x) {
    return commuted(graph, OP_mul, x, unary(graph, OP_tanh, unary(graph, OP_softplus, x)));
}

static struct value *mean(struct graph *graph, struct value *x, int axis) {
    return emit_op(graph, OP_mean,
                   ARGS(WITH_VALUE("x", x), WITH_LIST("axes", axis), WITH_BOOL("keepdims", true)));
}

/* `twin` has the same elements as `d`. */
static struct value *over_root_mean_square(struct graph *graph, struct value *d, struct value *twin,
                                           int axis) {
    struct value *root =
        unary(graph, OP_sqrt, plus(graph, mean(graph, power(graph, twin, 2), axis), 0.1));
    if (random_chance(0.5))
        return binary(graph, OP_div, d, root);
    return commuted(graph, OP_mul, d,
                    random_chance(0.5) ? unary(graph, OP_reciprocal, root)
                                       : binary(graph, OP_div, scalar(graph, 1), root));
}

static struct value *along(struct graph *graph, const struct value *x, int axis) {
    integers shape = {x->tensor.rank - axis, {1, 1, 1, 1}};
    shape.items[0] = x->tensor.shape[axis];
    return weight(graph, shape);
}

static struct value *scaled_and_shifted(struct graph *graph, struct value *x, int axis) {
    struct value *scaled = commuted(graph, OP_mul, x, along(graph, x, axis));
    return commuted(graph, OP_add, scaled, along(graph, x, axis));
}

struct value *spelled_layer_norm(struct graph *graph, struct value *x, int axis) {
    struct value *centre = mean(graph, x, axis), *d = binary(graph, OP_sub, x, centre);
    struct value *twin = random_chance(0.5) ? d : binary(graph, OP_sub, x, centre);
    return scaled_and_shifted(graph, over_root_mean_square(graph, d, twin, axis), axis);
}

struct value *spelled_rms_norm(struct graph *graph, struct value *x) {
    struct value *normalized = over_root_mean_square(graph, x, x, -1);
    return commuted(graph, OP_mul, normalized, along(graph, x, x->tensor.rank - 1));
}

struct value *spelled_batch_norm(struct graph *graph, struct value *x) {
    if (random_chance(0.5))
        x = binary(graph, OP_sub, x, along(graph, x, 1));
    return scaled_and_shifted(graph, x, 1);
}

static struct value *heads(struct graph *graph, struct value *x) {
    return reshape(graph, linear(graph, x, 16),
                   SHAPE(x->tensor.shape[0], x->tensor.shape[1], 2, 8));
}

static struct value *transposed_keys(struct graph *graph, struct value *x) {
    struct value *keys = heads(graph, x);
    if (random_chance(0.5))
        return permute(graph, keys, SHAPE(0, 2, 3, 1));
    int64_t batch = x->tensor.shape[0], length = x->tensor.shape[1];
    keys = reshape(graph, permute(graph, keys, SHAPE(0, 2, 1, 3)), SHAPE(-1, length, 8));
    return reshape(graph, permute(graph, keys, SHAPE(0, 2, 1)), SHAPE(batch, 2, 8, length));
}

static struct value *masked(struct graph *graph, struct value *scores) {
    integers shape = shape_of(scores->tensor);
    int64_t length = shape.items[3];
    switch (random_between(0, 3)) {
    case 0:
        return commuted(graph, OP_add, scores, input(graph, SHAPE(shape.items[0], 1, 1, length)));
    case 1:
        scores = reshape(graph, scores, SHAPE(-1, length, length));
        return reshape(graph, commuted(graph, OP_add, scores, weight(graph, SHAPE(length, length))),
                       shape);
    case 2: {
        td_tensor ones = filled(TD_BOOL8, SHAPE(length, length), 1);
        struct value *causal = unary(graph, OP_tril, graph_literal(graph, &ones));
        return emit_op(graph, OP_where,
                       ARGS(WITH_VALUE("condition", causal), WITH_VALUE("a", scores),
                            WITH_NUMBER("b", -FLT_MAX)));
    }
    default:
        return scores;
    }
}

struct value *spelled_attention(struct graph *graph, struct value *x) {
    struct value *query = permute(graph, heads(graph, x), SHAPE(0, 2, 1, 3));
    struct value *key = transposed_keys(graph, x);
    bool scales_early = random_chance(0.5);
    if (scales_early) {
        query = times(graph, query, 0.6);
        key = times(graph, key, 0.6);
    }
    struct value *scores = binary(graph, OP_matmul, query, key);
    scores = masked(graph, masked(graph, scales_early ? scores : times(graph, scores, 0.35)));
    struct value *weights = unary(graph, OP_softmax, scores);
    if (random_chance(0.5))
        weights = emit_op(graph, OP_where,
                          ARGS(WITH_VALUE("condition", unary(graph, OP_isnan, weights)),
                               WITH_NUMBER("a", 0), WITH_VALUE("b", weights)));
    struct value *mixed =
        binary(graph, OP_matmul, weights, permute(graph, heads(graph, x), SHAPE(0, 2, 1, 3)));
    return reshape(graph, permute(graph, mixed, SHAPE(0, 2, 1, 3)),
                   SHAPE(x->tensor.shape[0], x->tensor.shape[1], 16));
}
