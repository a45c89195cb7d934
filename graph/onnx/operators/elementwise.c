/* Unary and binary operators, activations and casts. */
#include "graph/onnx/operators/table.h"

#include <float.h>
#include <math.h>

static struct value *lower_unary(struct call *call) {
    return emit_unary(call->graph, call->node->op->kernel, call->inputs[0]);
}

/* For an operator that ONNX allows on integers too, with the result truncated. */
static struct value *lower_unary_number(struct call *call) {
    const char *kernel = call->node->op->kernel;
    struct value *x = emit_for_kernel(call->graph, kernel, call->inputs[0]);
    return emit_cast(call->graph, emit_unary(call->graph, kernel, x), call->node->dtype);
}

/* The kernel's parameters have the names of the operator's attributes. */
static struct value *lower_activation(struct call *call) {
    const struct onnx_operator *op = call->node->op;
    node_arg args[3] = {WITH_VALUE("x", call->inputs[0])};
    size_t count = 1;
    for (const onnx_attribute_spec *spec = op->attributes; spec->name; spec++)
        args[count++] = WITH_NUMBER(spec->name, call_number(call, spec->name, spec->fallback));
    return graph_op(call->graph, op->kernel, args, count);
}

static struct value *lower_gelu(struct call *call) {
    bool exact = strcmp(call_text(call, "approximate"), "none") == 0;
    return emit_unary(call->graph, exact ? "gelu" : "gelu_tanh", call->inputs[0]);
}

static struct value *lower_is_inf(struct call *call) {
    return graph_op(call->graph, "isinf",
                    ARGS(WITH_VALUE("x", call->inputs[0]),
                         WITH_BOOL("negative", call_integer(call, "detect_negative", 1) != 0),
                         WITH_BOOL("positive", call_integer(call, "detect_positive", 1) != 0)));
}

/* Bounds that are constant floats make one activation, which an epilogue can apply. */
static struct value *lower_clip(struct call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0], *min = call->inputs[1], *max = call->inputs[2];
    td_dtype dtype = call->node->dtype;
    if (DTYPE_BIT(dtype) & FLOAT_DTYPES) {
        double largest = dtype == TD_FLOAT32 ? FLT_MAX : DBL_MAX;
        double low = call_number(call, "min", -largest), high = call_number(call, "max", largest);
        if ((!min || constant_number(min, &low)) && (!max || constant_number(max, &high)) &&
            low <= high)
            return graph_op(
                graph, "clip",
                ARGS(WITH_VALUE("x", x), WITH_NUMBER("min", low), WITH_NUMBER("max", high)));
        min = min ? min : emit_scalar(graph, dtype, low);
        max = max ? max : emit_scalar(graph, dtype, high);
    }
    if (min)
        x = emit_binary(graph, "maximum", x, emit_reshape(graph, min, (integers){0}));
    return max ? emit_binary(graph, "minimum", x, emit_reshape(graph, max, (integers){0})) : x;
}

/* Takes one input or more, from the left. */
static struct value *lower_binary(struct call *call) {
    struct value *y = call->inputs[0];
    for (size_t i = 1; i < call->node->input_count && call->inputs[i]; i++)
        y = emit_binary(call->graph, call->node->op->kernel, y, call->inputs[i]);
    return y;
}

static struct value *lower_mean(struct call *call) {
    struct value *count =
        emit_scalar(call->graph, call->node->dtype, (double)call->node->input_count);
    return emit_binary(call->graph, "div", lower_binary(call), count);
}

static struct value *lower_mod(struct call *call) {
    return emit_binary(call->graph, call_integer(call, "fmod", 0) ? "fmod" : "remainder",
                       call->inputs[0], call->inputs[1]);
}

/* The result has the dtype of the base, whatever that of the exponent. */
static struct value *lower_pow(struct call *call) {
    struct graph *graph = call->graph;
    struct value *base = call->inputs[0], *exponent = call->inputs[1];
    td_dtype dtype = base->tensor.dtype, wide = dtype;
    if (!(DTYPE_BIT(dtype) & FLOAT_DTYPES) && exponent->tensor.dtype != dtype)
        wide = DTYPE_BIT(exponent->tensor.dtype) & (FLOAT_DTYPES | DTYPE_BIT(TD_FLOAT16))
                   ? TD_FLOAT64
                   : TD_INT64;
    struct value *power =
        emit_binary(graph, "pow", emit_cast(graph, base, wide), emit_cast(graph, exponent, wide));
    return emit_cast(graph, power, dtype);
}

static struct value *lower_where(struct call *call) {
    return graph_op(call->graph, "where",
                    ARGS(WITH_VALUE("condition", call->inputs[0]), WITH_VALUE("a", call->inputs[1]),
                         WITH_VALUE("b", call->inputs[2])));
}

static struct value *lower_cast(struct call *call) {
    return emit_cast(call->graph, call->inputs[0],
                     (td_dtype)call_integer(call, "to", call->node->dtype));
}

/* clang-format off */
#define PARAMETER(name, value) {name, ONNX_FLOAT, .fallback = (value)}

/* Both only concern floats of 8 bits or less. */
#define CAST_ATTRIBUTES \
    {"saturate", ONNX_INT}, {"round_mode", ONNX_STRING, CHOICES("up", "down", "nearest")}
/* clang-format on */

const struct onnx_operator onnx_elementwise_operators[] = {
    {"Abs", "T", "T", NUMBER_DTYPES, lower_unary, "abs"},
    {"Neg", "T", "T", NUMBER_DTYPES, lower_unary, "neg"},
    {"Sign", "T", "T", NUMBER_DTYPES, lower_unary, "sign"},
    {"Exp", "T", "T", FLOAT_DTYPES, lower_unary, "exp"},
    {"Log", "T", "T", FLOAT_DTYPES, lower_unary, "log"},
    {"Sqrt", "T", "T", FLOAT_DTYPES, lower_unary, "sqrt"},
    {"Reciprocal", "T", "T", FLOAT_DTYPES, lower_unary, "reciprocal"},
    {"Floor", "T", "T", FLOAT_DTYPES, lower_unary, "floor"},
    {"Ceil", "T", "T", FLOAT_DTYPES, lower_unary, "ceil"},
    {"Round", "T", "T", FLOAT_DTYPES, lower_unary, "round"},
    {"Sin", "T", "T", FLOAT_DTYPES, lower_unary, "sin"},
    {"Cos", "T", "T", FLOAT_DTYPES, lower_unary, "cos"},
    {"Tanh", "T", "T", FLOAT_DTYPES, lower_unary, "tanh"},
    {"Erf", "T", "T", NUMBER_DTYPES, lower_unary_number, "erf"},
    {"IsNaN", "T", "B", FLOAT_DTYPES, lower_unary, "isnan"},
    {"IsInf", "T", "B", FLOAT_DTYPES, lower_is_inf, NULL,
     ATTRIBUTES({"detect_negative", ONNX_INT}, {"detect_positive", ONNX_INT})},
    {"Not", "T", "T", BOOL_DTYPE, lower_unary, "logical_not"},
    {"Cast", "T", "D", ANY_DTYPE, lower_cast, NULL,
     ATTRIBUTES({"to", ONNX_DTYPE, .required = true}, CAST_ATTRIBUTES)},
    {"CastLike", "AK", "T", ANY_DTYPE, lower_cast, NULL, ATTRIBUTES(CAST_ATTRIBUTES)},

    {"Relu", "T", "T", NUMBER_DTYPES, lower_unary, "relu"},
    {"Sigmoid", "T", "T", FLOAT_DTYPES, lower_unary, "sigmoid"},
    {"HardSwish", "T", "T", FLOAT_DTYPES, lower_unary, "hard_swish"},
    {"Softplus", "T", "T", FLOAT_DTYPES, lower_unary, "softplus"},
    {"Softsign", "T", "T", FLOAT_DTYPES, lower_unary, "softsign"},
    {"Mish", "T", "T", FLOAT_DTYPES, lower_unary, "mish"},
    {"LeakyRelu", "T", "T", FLOAT_DTYPES, lower_activation, "leaky_relu",
     ATTRIBUTES(PARAMETER("alpha", 0.01F))},
    {"Elu", "T", "T", FLOAT_DTYPES, lower_activation, "elu", ATTRIBUTES(PARAMETER("alpha", 1))},
    {"Selu", "T", "T", FLOAT_DTYPES, lower_activation, "selu",
     ATTRIBUTES(PARAMETER("alpha", 1.67326319F), PARAMETER("gamma", 1.05070102F))},
    {"HardSigmoid", "T", "T", FLOAT_DTYPES, lower_activation, "hard_sigmoid",
     ATTRIBUTES(PARAMETER("alpha", 0.2F), PARAMETER("beta", 0.5F))},
    {"Swish", "T", "T", FLOAT_DTYPES, lower_activation, "swish", ATTRIBUTES(PARAMETER("alpha", 1))},
    {"Gelu", "T", "T", FLOAT_DTYPES, lower_gelu, NULL,
     ATTRIBUTES({"approximate", ONNX_STRING, CHOICES("none", "tanh")})},
    {"Clip", "Ttt", "T", NUMBER_DTYPES, lower_clip, NULL,
     ATTRIBUTES({"min", ONNX_FLOAT}, {"max", ONNX_FLOAT})},
    {"PRelu", "TT", "T", NUMBER_DTYPES, lower_binary, "prelu"},

    {"Add", "TT", "T", NUMBER_DTYPES, lower_binary, "add"},
    {"Sub", "TT", "T", NUMBER_DTYPES, lower_binary, "sub"},
    {"Mul", "TT", "T", NUMBER_DTYPES, lower_binary, "mul"},
    {"Div", "TT", "T", NUMBER_DTYPES, lower_binary, "div"},
    {"Pow", "TA", "T", NUMBER_DTYPES, lower_pow},
    {"Mod", "TT", "T", NUMBER_DTYPES, lower_mod, NULL, ATTRIBUTES({"fmod", ONNX_INT})},
    {"Min", "T*", "T", NUMBER_DTYPES, lower_binary, "minimum"},
    {"Max", "T*", "T", NUMBER_DTYPES, lower_binary, "maximum"},
    {"Sum", "T*", "T", NUMBER_DTYPES, lower_binary, "add"},
    {"Mean", "T*", "T", FLOAT_DTYPES, lower_mean, "add"},
    {"And", "TT", "T", BOOL_DTYPE, lower_binary, "logical_and"},
    {"Or", "TT", "T", BOOL_DTYPE, lower_binary, "logical_or"},
    {"Xor", "TT", "T", BOOL_DTYPE, lower_binary, "logical_xor"},
    {"Equal", "TT", "B", NUMBER_DTYPES | BOOL_DTYPE, lower_binary, "equal"},
    {"Less", "TT", "B", NUMBER_DTYPES, lower_binary, "less"},
    {"LessOrEqual", "TT", "B", NUMBER_DTYPES, lower_binary, "less_equal"},
    {"Greater", "TT", "B", NUMBER_DTYPES, lower_binary, "greater"},
    {"GreaterOrEqual", "TT", "B", NUMBER_DTYPES, lower_binary, "greater_equal"},
    {"Where", "BTT", "T", NUMBER_DTYPES | BOOL_DTYPE, lower_where},
    {NULL},
};
