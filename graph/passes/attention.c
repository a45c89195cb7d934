/* Recognises attention, softmax(scale * Q Kᵀ + mask) V, so that its scores are never written out.
 *
 * The scale may be on Q, on K or on the scores. Masks may be added, or put in by `where`; there may
 * be several, with reshapes between them. The softmax may be guarded against rows of NaN. */
#include "graph/passes/expressions.h"

enum { MOST_LINKS = 8 };

/* Added to a score, a number below this leaves nothing of it, so adding it is replacing. */
#define SWAMPING_SCORE (-1e30)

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
    return node_is(node, "matmul") && node->origin.in_model && node->dtype == TD_FLOAT32 &&
           node_number(node, "transpose_a") == 0;
}

static bool passes_scores(const struct node *node, int input) {
    const td_tensor *from = &node->inputs[input]->tensor, *to = &node->results[0]->tensor;
    affine form;
    double fill;
    if (node_is(node, "reshape"))
        return keeps_last_axes(node);
    if (read_affine(node, &form))
        return form.x == node->inputs[input] && form.shift == 0 && form.scale > 0;
    if (node_is(node, "where"))
        return input > 0 && read_scalar(node->inputs[3 - input], &fill) && fill < SWAMPING_SCORE &&
               td_same_shape(from, to);
    return is_plain_add(node) && td_same_shape(from, to);
}

static bool trace_scores(const struct value *value, struct scores *scores) {
    const struct node *node = value->node;
    if (!node || value->uses > 1 || !node->origin.in_model)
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

static struct value *with_mask(struct graph *graph, struct value *mask, struct value *more) {
    return mask ? graph_op(graph, "add", ARGS(WITH_VALUE("a", mask), WITH_VALUE("b", more))) : more;
}

/* Returns the sum of the masks with this link's, which has the shape of the link's result or
 * broadcasts to it. */
static struct value *apply_link(struct graph *graph, const struct node *node, int input,
                                struct value *mask, double *scale) {
    affine form;
    if (read_affine(node, &form)) {
        *scale *= form.scale;
        return mask ? graph_op(graph, "mul",
                               ARGS(WITH_VALUE("a", mask), WITH_NUMBER("b", form.scale)))
                    : NULL;
    }
    if (node_is(node, "add"))
        return with_mask(graph, mask, node->inputs[!input]);
    if (node_is(node, "where")) {
        const char *name = input == 1 ? "a" : "b";
        node_arg kept = mask ? WITH_VALUE(name, mask) : WITH_NUMBER(name, 0);
        return amend_node(graph, node, &kept, 1);
    }
    const td_tensor *before = &node->inputs[0]->tensor;
    if (mask)
        mask = graph_op(graph, "expand",
                        ARGS(WITH_VALUE("x", mask),
                             with_integers(graph, "shape", before->shape, (size_t)before->rank)));
    return reshaped(graph, mask, &node->results[0]->tensor);
}

/* The softmax behind the weights, which may pass through where(isnan(p), 0, p). */
static const struct node *find_softmax(const struct value *weights, bool *zero_nan) {
    const struct node *guard = sole_producer(weights, "where");
    const struct node *isnan = guard ? sole_producer(guard->inputs[0], "isnan") : NULL;
    double fill;
    *zero_nan = isnan && isnan->inputs[0] == guard->inputs[2] && guard->inputs[2]->uses == 2 &&
                read_scalar(guard->inputs[1], &fill) && fill == 0 &&
                td_same_shape(&weights->tensor, &guard->inputs[2]->tensor);
    const struct node *softmax =
        *zero_nan ? producer(guard->inputs[2], "softmax") : sole_producer(weights, "softmax");
    return softmax && node_axis(softmax, "axis") == weights->tensor.rank - 1 ? softmax : NULL;
}

static struct value *add_attention(struct graph *graph, const struct scores *scores,
                                   struct value *values, bool zero_nan) {
    affine query = strip_scale(scores->product->inputs[0]),
           key = strip_scale(scores->product->inputs[1]);
    if (node_number(scores->product, "transpose_b") == 0) {
        /* The scale may come before the transposition too. */
        const struct node *permute = sole_producer(key.x, "permute");
        affine inner = permute ? strip_scale(permute->inputs[0]) : key;
        integers order = last_axes_swapped(key.x->tensor.rank);
        for (int i = 0; permute && i < order.count; i++)
            order.items[i] = permutation_of(permute).items[order.items[i]];
        key = (affine){permuted(graph, inner.x, order), key.scale * (permute ? inner.scale : 1)};
    }
    double scale = query.scale * key.scale;
    struct value *mask = NULL;
    for (int i = scores->count - 1; i >= 0; i--)
        mask = apply_link(graph, scores->links[i].node, scores->links[i].input, mask, &scale);
    return try_op(graph, "attention",
                  ARGS(WITH_VALUE("query", query.x), WITH_VALUE("key", key.x),
                       WITH_VALUE("value", values), WITH_VALUE("mask", mask),
                       WITH_NUMBER("scale", scale), WITH_BOOL("zero_nan", zero_nan)));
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
