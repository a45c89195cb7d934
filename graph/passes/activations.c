/* Recognises activations of the form x * gate(x): GELU, SiLU, swish, hard swish and Mish.
 *
 * Exporters order and group the constants in many ways. So the gate's argument is read as a
 * polynomial in x, and the factors around the product are collected into one. */
#include "graph/passes/expressions.h"

#include <float.h>
#include <math.h>

enum { TERMS = 4, DEEPEST = 6 };

/* The coefficients of 1, x, x² and x³. NaN stands for an expression that is none. */
typedef struct {
    double terms[TERMS];
} polynomial;

static const polynomial no_polynomial = {{NAN, NAN, NAN, NAN}};

static polynomial product_of(polynomial a, polynomial b) {
    polynomial product = {0};
    for (int i = 0; i < TERMS; i++) {
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS)
                product.terms[i + j] += a.terms[i] * b.terms[j];
            else if (a.terms[i] * b.terms[j] != 0)
                return no_polynomial;
        }
    }
    return product;
}

static polynomial sum_of(polynomial a, double scale, polynomial b) {
    for (int i = 0; i < TERMS; i++)
        a.terms[i] += scale * b.terms[i];
    return a;
}

static polynomial polynomial_of(const struct value *value, const struct value *x, int depth) {
    const struct node *node = value->node;
    affine form;
    double exponent;
    if (value == x)
        return (polynomial){{0, 1}};
    if (depth == DEEPEST || !node || !node->origin.relaxed_order)
        return no_polynomial;
    if (read_affine(node, &form))
        return sum_of((polynomial){{form.shift}}, form.scale, polynomial_of(form.x, x, depth + 1));
    bool is_power = node_is(node, OP_pow) && read_scalar(node->inputs[1], &exponent) &&
                    (exponent == 2 || exponent == 3);
    if (!is_power && !is_plain_add(node) && !node_is(node, OP_mul))
        return no_polynomial;
    polynomial a = polynomial_of(node->inputs[0], x, depth + 1);
    if (is_power)
        return exponent == 2 ? product_of(a, a) : product_of(a, product_of(a, a));
    polynomial b = polynomial_of(node->inputs[1], x, depth + 1);
    return node_is(node, OP_mul) ? product_of(a, b) : sum_of(a, 1, b);
}

static bool is_polynomial(polynomial given, polynomial wanted) {
    for (int i = 0; i < TERMS; i++) {
        if (!is_near(given.terms[i], wanted.terms[i]))
            return false;
    }
    return true;
}

/* x * (gate + offset) = factor * op(x, alpha). With a factor of 0, there is no such activation. */
typedef struct {
    operator_id op;
    double factor, alpha;
} activation_match;

static activation_match match_gate(const struct node *gate, double offset, const struct value *x) {
    const double gelu_slope = sqrt(2 / M_PI);
    polynomial argument = polynomial_of(gate->inputs[0], x, 0);
    double slope = argument.terms[1];
    if (is_near(offset, 1) && node_is(gate, OP_erf) &&
        is_polynomial(argument, (polynomial){{0, M_SQRT1_2}}))
        return (activation_match){OP_gelu, 2, NAN};
    if (is_near(offset, 1) && node_is(gate, OP_tanh) &&
        is_polynomial(argument, (polynomial){{0, gelu_slope, 0, 0.044715 * gelu_slope}}))
        return (activation_match){OP_gelu_tanh, 2, NAN};
    if (offset != 0)
        return (activation_match){0};
    if (node_is(gate, OP_sigmoid) && is_polynomial(argument, (polynomial){{0, slope}}))
        return slope == 1 ? (activation_match){OP_silu, 1, NAN}
                          : (activation_match){OP_swish, 1, slope};
    if (node_is(gate, OP_hard_sigmoid) && gate->inputs[0] == x &&
        is_near(node_number(gate, "alpha"), 1.0 / 6) && is_near(node_number(gate, "beta"), 0.5))
        return (activation_match){OP_hard_swish, 1, NAN};
    double top = node_is(gate, OP_clip) ? node_number(gate, "max") : 0;
    if (top > 0 && node_number(gate, "min") == 0 && isfinite(top) &&
        is_polynomial(argument, (polynomial){{top / 2, top / 6}}))
        return (activation_match){OP_hard_swish, top, NAN};
    const struct node *softplus = producer(gate->inputs[0], OP_softplus);
    if (node_is(gate, OP_tanh) && softplus && softplus->inputs[0] == x)
        return (activation_match){OP_mish, 1, NAN};
    return (activation_match){0};
}

/* The activation that factor * left * right is. Any factor that remained would round once more, and
 * turn the whole numbers of x * clip(x + 3, 0, 6) into fractions. */
static struct value *gated_product(struct graph *graph, double factor, struct value *left,
                                   struct value *right) {
    affine x = strip_scale(left), gate = strip_affine(right);
    const struct node *node = gate.x->node;
    if (!node_has_trait(node, ACTIVATION) || !node->origin.relaxed_order || gate.x->uses > 1 ||
        !td_same_shape(&left->tensor, &right->tensor))
        return NULL;
    activation_match match = match_gate(node, gate.shift / gate.scale, x.x);
    if (fabs(factor * match.factor * x.scale * gate.scale - 1) > 2 * FLT_EPSILON)
        return NULL;
    node_arg alpha = isnan(match.alpha) ? (node_arg){0} : WITH_NUMBER("alpha", match.alpha);
    return emit_op(graph, match.op, ARGS(WITH_VALUE("x", x.x), alpha));
}

void activations_pass(struct graph *graph, struct node *node) {
    if (!node->origin.relaxed_order || node->dtype != TD_FLOAT32)
        return;
    /* A constant factor may follow the product. */
    affine outer;
    bool is_scaled = read_affine(node, &outer) && outer.shift == 0;
    const struct node *product = is_scaled ? sole_producer(outer.x, OP_mul) : node;
    struct value *fresh = NULL;
    for (int i = 0; i < 2 && !fresh && node_is(product, OP_mul); i++)
        fresh = gated_product(graph, is_scaled ? outer.scale : 1, product->inputs[i],
                              product->inputs[!i]);
    replace_value(graph, node->results[0], fresh);
}
