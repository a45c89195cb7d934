/* Brings every spelling of a quantised operator to one form: DequantizeLinear, the operator on
 * floats, and perhaps QuantizeLinear. Most operators have an `expand` for that. Integer products
 * have that form only together with the nodes after them:
 *
 *     Mul(Cast(MatMulInteger(x, w)), Mul(x_scale, w_scale)) */
#include "graph/onnx/operators/quantize.h"
#include "graph/onnx/operators/table.h"
#include "graph/onnx/stages.h"

static struct symbol *add_product(struct rewriter *rewriter, const struct onnx_node *product,
                                  struct symbol *x_scale, struct symbol *w_scale) {
    struct symbol *const *inputs = product->inputs;
    bool is_conv = product->op == onnx_conv_integer;
    struct symbol *x = add_dequantize(rewriter, inputs[0], x_scale, inputs[2], -2);
    struct symbol *w = add_dequantize(rewriter, inputs[1], w_scale, inputs[3], is_conv ? 0 : -1);
    return rewrite_call(rewriter, is_conv ? "Conv" : "MatMul", SYMBOLS(x, w),
                        attributes_of(product));
}

/* The integer product with constant weights that this node casts to float32, if any. */
static const struct onnx_node *cast_product(const struct onnx_node *node) {
    if (node->op->kernel != OP_cast || node->outputs[0]->tensor.dtype != TD_FLOAT32)
        return NULL;
    const struct onnx_node *product = node->inputs[0]->producer;
    bool is_product =
        product && (product->op == onnx_conv_integer || product->op == onnx_matmul_integer);
    return is_product && product->inputs[1]->constant ? product : NULL;
}

/* Whether it is a constant with one element, or one for each of the product's columns. */
static bool is_weight_scale(const struct symbol *scale, const struct onnx_node *product) {
    const td_tensor *given = &scale->tensor, *w = &product->inputs[1]->tensor;
    if (!scale->constant || w->rank < 2 || given->rank > 1)
        return false;
    return td_tensor_count(given) == 1 ||
           (product->op == onnx_matmul_integer && given->shape[0] == w->shape[w->rank - 1]);
}

static void merge_scales(struct rewriter *rewriter, struct onnx_node *node) {
    for (int side = 0; side < 2 && node->input_count == 2; side++) {
        const struct onnx_node *cast = node->inputs[side]->producer;
        const struct onnx_node *scales = symbol_producer(node->inputs[!side], node->op);
        const struct onnx_node *product = cast ? cast_product(cast) : NULL;
        struct symbol *x_scale = product && scales ? scale_of_bytes(product->inputs[0]) : NULL;
        if (!x_scale || (scales->inputs[0] != x_scale && scales->inputs[1] != x_scale))
            continue;
        struct symbol *w_scale = scales->inputs[scales->inputs[0] == x_scale];
        if (is_weight_scale(w_scale, product))
            node->outputs[0]->alias = add_product(rewriter, product, x_scale, w_scale);
    }
}

/* The patterns here and in later stages need not look through an Identity or a Constant. */
static void expand_node(struct rewriter *rewriter, struct onnx_node *node) {
    if (node->op->expand)
        node->op->expand(rewriter, node);
    else if (node->op == onnx_identity)
        node->outputs[0]->alias = node->inputs[0];
    else if (node->input_count == 0 && node->attribute_count == 1 && node->attributes->tensor)
        node->outputs[0]->alias = node->attributes->tensor;
    else if (node->op->kernel == OP_mul)
        merge_scales(rewriter, node);
}

/* Without scales to go with it, a product that is cast to floats has those of 1. */
static bool expand_casts(struct loader *loader) {
    struct rewriter rewriter = {loader};
    for (struct onnx_node *node; (node = rewrite_next(&rewriter));) {
        const struct onnx_node *product = cast_product(node);
        struct symbol *one = product ? rewrite_constant(&rewriter, &(float){1}, 1) : NULL;
        if (one)
            node->outputs[0]->alias = add_product(&rewriter, product, one, one);
    }
    return rewrite_finish(&rewriter);
}

bool onnx_expand(struct loader *loader) {
    struct rewriter rewriter = {loader};
    for (struct onnx_node *node; (node = rewrite_next(&rewriter));)
        expand_node(&rewriter, node);
    return rewrite_finish(&rewriter) && expand_casts(loader);
}
