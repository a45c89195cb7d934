/* Recognises attention, softmax(scale * Q Kᵀ + mask) V, so that its scores are never written out.
 *
 * The scale may be on Q, on K or on the scores. Masks may be added, or put in by `where`; there may
 * be several, with reshapes between them. The softmax may be guarded against rows of NaN. */
#include "graph/passes/expressions.h"

enum { MOST_LINKS = 8 };

/* The way from the softmax back to the product of Q and K. Each link has the scores as one input.
 */
struct scores {
    struct {
        const struct node *node;
        int input;
    } links[MOST_LINKS];
    int count;
    const struct node *product;
};

static bool is_plain_matmul(const struct node *node) {
    return node_is(node, OP_matmul) && node->origin.relaxed_order && node->dtype == TD_FLOAT32 &&
           node_number(node, "transpose_a") == 0;
}

static bool passes_scores(const struct node *node, int input) {
    const td_tensor *from = &node->inputs[input]->tensor, *to = &node->results[0]->tensor;
    affine form;
    double fill;
    if (node_is(node, OP_reshape))
        return keeps_last_axes(node);
    if (read_affine(node, &form))
        return form.x == node->inputs[input] && form.shift == 0 && form.scale > 0;
    if (node_is(node, OP_where))
        return input > 0 && read_scalar(node->inputs[3 - input], &fill) && fill < -1 &&
               td_same_shape(from, to);
    return is_plain_add(node) && td_same_shape(from, to);
}

static bool trace_scores(const struct value *value, struct scores *scores) {
    const struct node *node = value->node;
    if (!node || value->uses > 1 || !node->origin.relaxed_order)
        return false;
    if (is_plain_matmul(node))
        return (scores->product = node) != NULL;
    int link = scores->count;
    for (int input = 0; link < MOST_LINKS && input < (int)node->input_count && input < 3; input++) {
        if (!node->inputs[input] || !passes_scores(node, input))
            continue;
        scores->links[link].node = node;
        scores->links[link].input = input;
        scores->count = link + 1;
        if (trace_scores(node->inputs[input], scores))
            return true;
    }
    return false;
}

/* What the links so far make of the product: where(fill != 0, fill, scale * product) + mask. Each
 * tensor is NULL, or broadcasts to the scores. */
struct masking {
    double scale;
    struct value *fill, *mask;
};

static struct value *scaled(struct graph *graph, struct value *x, double scale) {
    return x ? emit_op(graph, OP_mul, ARGS(WITH_VALUE("a", x), WITH_NUMBER("b", scale))) : NULL;
}

static struct value *reshaped_as(struct graph *graph, struct value *x, const struct node *reshape) {
    const td_tensor *before = &reshape->inputs[0]->tensor;
    if (x)
        x = emit_op(graph, OP_expand,
                    ARGS(WITH_VALUE("x", x),
                         with_integers(graph, "shape", before->shape, (size_t)before->rank)));
    return emit_reshape(graph, x, lengths_of(&reshape->results[0]->tensor));
}

static struct masking apply_where(struct graph *graph, const struct node *where, int input,
                                  struct masking so_far) {
    const char *shown = input == 1 ? "a" : "b", *hidden = input == 1 ? "b" : "a";
    node_arg fill = so_far.fill ? WITH_VALUE(shown, so_far.fill) : WITH_NUMBER(shown, 0);
    so_far.fill = amend_node(graph, where, &fill, 1);
    if (so_far.mask)
        so_far.mask =
            amend_node(graph, where, ARGS(WITH_VALUE(shown, so_far.mask), WITH_NUMBER(hidden, 0)));
    return so_far;
}

static struct masking apply_link(struct graph *graph, const struct node *node, int input,
                                 struct masking so_far) {
    affine form;
    if (read_affine(node, &form))
        return (struct masking){so_far.scale * form.scale, scaled(graph, so_far.fill, form.scale),
                                scaled(graph, so_far.mask, form.scale)};
    if (node_is(node, OP_where))
        return apply_where(graph, node, input, so_far);
    if (node_is(node, OP_reshape))
        return (struct masking){so_far.scale, reshaped_as(graph, so_far.fill, node),
                                reshaped_as(graph, so_far.mask, node)};
    struct value *added = node->inputs[!input];
    so_far.mask = so_far.mask ? emit_op(graph, OP_add,
                                        ARGS(WITH_VALUE("a", so_far.mask), WITH_VALUE("b", added)))
                              : added;
    return so_far;
}

/* The softmax behind the weights, which may pass through where(isnan(p), 0, p). */
static const struct node *find_softmax(const struct value *weights, bool *zero_nan) {
    const struct node *guard = sole_producer(weights, OP_where);
    const struct node *isnan = guard ? sole_producer(guard->inputs[0], OP_isnan) : NULL;
    double fill;
    *zero_nan = isnan && isnan->inputs[0] == guard->inputs[2] && guard->inputs[2]->uses == 2 &&
                read_scalar(guard->inputs[1], &fill) && fill == 0 &&
                td_same_shape(&weights->tensor, &guard->inputs[2]->tensor);
    const struct node *softmax =
        *zero_nan ? producer(guard->inputs[2], OP_softmax) : sole_producer(weights, OP_softmax);
    return softmax && node_axis(softmax, "axis") == weights->tensor.rank - 1 ? softmax : NULL;
}

static struct value *add_attention(struct graph *graph, const struct scores *scores,
                                   struct value *values, bool zero_nan) {
    affine query = strip_scale(scores->product->inputs[0]),
           key = strip_scale(scores->product->inputs[1]);
    if (node_number(scores->product, "transpose_b") == 0) {
        /* The scale may come before the transposition too. */
        const struct node *permute = sole_producer(key.x, OP_permute);
        affine inner = permute ? strip_scale(permute->inputs[0]) : key;
        integers order = last_axes_swapped(key.x->tensor.rank);
        for (int i = 0; permute && i < order.count; i++)
            order.items[i] = permutation_of(permute).items[order.items[i]];
        key =
            (affine){emit_permute(graph, inner.x, order), key.scale * (permute ? inner.scale : 1)};
    }
    struct masking all = {query.scale * key.scale};
    for (int i = scores->count - 1; i >= 0; i--)
        all = apply_link(graph, scores->links[i].node, scores->links[i].input, all);
    return try_op(graph, OP_attention,
                  ARGS(WITH_VALUE("query", query.x), WITH_VALUE("key", key.x),
                       WITH_VALUE("value", values), WITH_VALUE("mask", all.mask),
                       WITH_VALUE("fill", all.fill), WITH_NUMBER("scale", all.scale),
                       WITH_BOOL("zero_nan", zero_nan)));
}

void attention_pass(struct graph *graph, struct node *node) {
    if (!is_plain_matmul(node) || node_number(node, "transpose_b") != 0 || node_has(node, "bias"))
        return;
    bool zero_nan;
    const struct node *softmax = find_softmax(node->inputs[0], &zero_nan);
    struct scores scores = {0};
    if (!softmax || !trace_scores(softmax->inputs[0], &scores) ||
        node_has(scores.product, "bias") ||
        !td_same_shape(&scores.product->results[0]->tensor, &softmax->results[0]->tensor))
        return;
    struct value *fresh = add_attention(graph, &scores, node->inputs[1], zero_nan);
    if (fresh && td_same_shape(&fresh->tensor, &node->results[0]->tensor))
        replace_value(graph, node->results[0], fresh);
}
