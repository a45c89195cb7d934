/* Unary and binary operators, activations and casts. */
#include "graph/onnx/operators/table.h"

#include <float.h>
#include <math.h>

static struct value *lower_unary(struct onnx_call *call) {
    return emit_unary(call->graph, call->node->op->kernel, call->inputs[0]);
}

/* For an operator that ONNX allows on integers too, with the result truncated. */
static struct value *lower_unary_number(struct onnx_call *call) {
    operator_id kernel = call->node->op->kernel;
    struct value *x = emit_for_kernel(call->graph, kernel, call->inputs[0]);
    return emit_cast(call->graph, emit_unary(call->graph, kernel, x), call->node->dtype);
}

/* The kernel's parameters have the names of the operator's attributes. */
static struct value *lower_activation(struct onnx_call *call) {
    const struct onnx_operator *op = call->node->op;
    node_arg args[3] = {WITH_VALUE("x", call->inputs[0])};
    size_t count = 1;
    for (const onnx_attribute_spec *spec = op->attributes; spec->name; spec++)
        args[count++] = WITH_NUMBER(spec->name, call_number(call, spec->name, spec->fallback));
    return emit_op(call->graph, op->kernel, args, count);
}

static struct value *lower_gelu(struct onnx_call *call) {
    bool exact = strcmp(call_text(call, "approximate"), "none") == 0;
    return emit_unary(call->graph, exact ? OP_gelu : OP_gelu_tanh, call->inputs[0]);
}

static struct value *lower_is_inf(struct onnx_call *call) {
    return emit_op(call->graph, OP_isinf,
                   ARGS(WITH_VALUE("x", call->inputs[0]),
                        WITH_BOOL("negative", call_integer(call, "detect_negative", 1) != 0),
                        WITH_BOOL("positive", call_integer(call, "detect_positive", 1) != 0)));
}

/* Bounds that are constant floats make one activation, which an epilogue can apply. */
static struct value *lower_clip(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0], *min = call->inputs[1], *max = call->inputs[2];
    td_dtype dtype = call->node->dtype;
    if (DTYPE_BIT(dtype) & FLOAT_DTYPES) {
        double largest = dtype == TD_FLOAT32 ? FLT_MAX : DBL_MAX;
        double low = call_number(call, "min", -largest), high = call_number(call, "max", largest);
        if ((!min || constant_number(min, &low)) && (!max || constant_number(max, &high)) &&
            low <= high)
            return emit_clip(graph, x, low, high);
        min = min ? min : emit_scalar(graph, dtype, low);
        max = max ? max : emit_scalar(graph, dtype, high);
    }
    if (min)
        x = emit_binary(graph, OP_maximum, x, emit_reshape(graph, min, (integers){0}));
    return max ? emit_binary(graph, OP_minimum, x, emit_reshape(graph, max, (integers){0})) : x;
}

/* Takes one input or more, from the left. */
static struct value *lower_binary(struct onnx_call *call) {
    struct value *y = call->inputs[0];
    for (size_t i = 1; i < call->node->input_count && call->inputs[i]; i++)
        y = emit_binary(call->graph, call->node->op->kernel, y, call->inputs[i]);
    return y;
}

static struct value *lower_mean(struct onnx_call *call) {
    struct value *count =
        emit_scalar(call->graph, call->node->dtype, (double)call->node->input_count);
    return emit_binary(call->graph, OP_div, lower_binary(call), count);
}

static struct value *lower_mod(struct onnx_call *call) {
    return emit_binary(call->graph, call_integer(call, "fmod", 0) ? OP_fmod : OP_remainder,
                       call->inputs[0], call->inputs[1]);
}

/* The result has the dtype of the base, whatever that of the exponent. */
static struct value *lower_pow(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *base = call->inputs[0], *exponent = call->inputs[1];
    td_dtype dtype = base->tensor.dtype, wide = dtype;
    if (!(DTYPE_BIT(dtype) & FLOAT_DTYPES) && exponent->tensor.dtype != dtype)
        wide = DTYPE_BIT(exponent->tensor.dtype) & (FLOAT_DTYPES | DTYPE_BIT(TD_FLOAT16))
                   ? TD_FLOAT64
                   : TD_INT64;
    struct value *power =
        emit_binary(graph, OP_pow, emit_cast(graph, base, wide), emit_cast(graph, exponent, wide));
    return emit_cast(graph, power, dtype);
}

/* Narrow integers are computed as int32, and wrap around on the way back. */
static struct value *emit_bitwise(struct onnx_call *call, operator_id kernel, struct value *b) {
    struct graph *graph = call->graph;
    td_dtype dtype = call->node->dtype, wide = dtype == TD_INT64 ? TD_INT64 : TD_INT32;
    struct value *a = emit_cast(graph, call->inputs[0], wide);
    return emit_cast(graph, emit_binary(graph, kernel, a, emit_cast(graph, b, wide)), dtype);
}

static struct value *lower_bitwise(struct onnx_call *call) {
    return emit_bitwise(call, call->node->op->kernel, call->inputs[1]);
}

static struct value *lower_bitwise_not(struct onnx_call *call) {
    return emit_bitwise(call, OP_bitwise_xor, emit_scalar(call->graph, TD_INT32, -1));
}

static struct value *lower_bit_shift(struct onnx_call *call) {
    bool is_left = strcmp(call_text(call, "direction"), "LEFT") == 0;
    return emit_bitwise(call, is_left ? OP_bitwise_left_shift : OP_bitwise_right_shift,
                        call->inputs[1]);
}

/* It gives 0 for NaN, which no activation does. */
static struct value *lower_thresholded_relu(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0];
    return emit_where(graph, emit_with_number(graph, OP_greater, x, call_number(call, "alpha", 1)),
                      x, emit_scalar(graph, x->tensor.dtype, 0));
}

static struct value *lower_where(struct onnx_call *call) {
    return emit_where(call->graph, call->inputs[0], call->inputs[1], call->inputs[2]);
}

static struct value *lower_cast(struct onnx_call *call) {
    return emit_cast(call->graph, call->inputs[0],
                     (td_dtype)call_integer(call, "to", call->node->dtype));
}

static void decode_cast(struct onnx_call *call, struct encoded_weight *weight) {
    weight->is_float16 = call->inputs[0]->tensor.dtype == TD_FLOAT16;
}

/* clang-format off */
#define PARAMETER(name, value) {name, ONNX_FLOAT, .fallback = (value)}

/* Both only concern floats of 8 bits or less. */
#define CAST_ATTRIBUTES \
    {"saturate", ONNX_INT}, {"round_mode", ONNX_STRING, CHOICES("up", "down", "nearest")}
/* clang-format on */

const struct onnx_operator onnx_elementwise_operators[] = {
    {"Abs", IN(DATA), OUT(DATA), NUMBER_DTYPES, lower_unary, OP_abs},
    {"Neg", IN(DATA), OUT(DATA), NUMBER_DTYPES, lower_unary, OP_neg},
    {"Sign", IN(DATA), OUT(DATA), NUMBER_DTYPES, lower_unary, OP_sign},
    {"Exp", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_exp},
    {"Log", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_log},
    {"Sqrt", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_sqrt},
    {"Reciprocal", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_reciprocal},
    {"Floor", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_floor},
    {"Ceil", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_ceil},
    {"Round", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_round},
    {"Sin", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_sin},
    {"Cos", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_cos},
    {"Tan", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_tan},
    {"Asin", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_asin},
    {"Acos", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_acos},
    {"Atan", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_atan},
    {"Sinh", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_sinh},
    {"Cosh", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_cosh},
    {"Tanh", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_tanh},
    {"Erf", IN(DATA), OUT(DATA), NUMBER_DTYPES, lower_unary_number, OP_erf},
    {"IsNaN", IN(DATA), OUT(BOOLS), FLOAT_DTYPES, lower_unary, OP_isnan},
    {"IsInf", IN(DATA), OUT(BOOLS), FLOAT_DTYPES, lower_is_inf,
     .attributes = ATTRIBUTES({"detect_negative", ONNX_INT}, {"detect_positive", ONNX_INT})},
    {"Not", IN(DATA), OUT(DATA), BOOL_DTYPE, lower_unary, OP_logical_not},
    {"Cast", IN(DATA), OUT(TYPED_BY_ATTRIBUTE), ANY_DTYPE, lower_cast, OP_cast,
     .attributes = ATTRIBUTES({"to", ONNX_DTYPE, .required = true}, CAST_ATTRIBUTES),
     .decode = decode_cast},
    {"CastLike", IN(ANY_DATA, SHAPE_ONLY), OUT(DATA), ANY_DTYPE, lower_cast, OP_cast,
     .attributes = ATTRIBUTES(CAST_ATTRIBUTES)},

    {"Relu", IN(DATA), OUT(DATA), NUMBER_DTYPES, lower_unary, OP_relu},
    {"Sigmoid", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_sigmoid},
    {"HardSwish", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_hard_swish},
    {"Softplus", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_softplus},
    {"Softsign", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_softsign},
    {"Mish", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_unary, OP_mish},
    {"LeakyRelu", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_activation, OP_leaky_relu,
     ATTRIBUTES(PARAMETER("alpha", 0.01F))},
    {"Elu", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_activation, OP_elu,
     ATTRIBUTES(PARAMETER("alpha", 1))},
    {"Celu", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_activation, OP_celu,
     ATTRIBUTES(PARAMETER("alpha", 1))},
    {"ThresholdedRelu", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_thresholded_relu,
     .attributes = ATTRIBUTES({"alpha", ONNX_FLOAT})},
    {"Selu", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_activation, OP_selu,
     ATTRIBUTES(PARAMETER("alpha", 1.67326319F), PARAMETER("gamma", 1.05070102F))},
    {"HardSigmoid", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_activation, OP_hard_sigmoid,
     ATTRIBUTES(PARAMETER("alpha", 0.2F), PARAMETER("beta", 0.5F))},
    {"Swish", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_activation, OP_swish,
     ATTRIBUTES(PARAMETER("alpha", 1))},
    {"Gelu", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_gelu,
     .attributes = ATTRIBUTES({"approximate", ONNX_STRING, CHOICES("none", "tanh")})},
    {"Clip", IN(DATA, DATA | MAYBE, DATA | MAYBE), OUT(DATA), NUMBER_DTYPES, lower_clip,
     .attributes = ATTRIBUTES({"min", ONNX_FLOAT}, {"max", ONNX_FLOAT})},
    {"PRelu", IN(DATA, DATA), OUT(DATA), NUMBER_DTYPES, lower_binary, OP_prelu},

    {"Add", IN(DATA, DATA), OUT(DATA), NUMBER_DTYPES, lower_binary, OP_add},
    {"Sub", IN(DATA, DATA), OUT(DATA), NUMBER_DTYPES, lower_binary, OP_sub},
    {"Mul", IN(DATA, DATA), OUT(DATA), NUMBER_DTYPES, lower_binary, OP_mul},
    {"Div", IN(DATA, DATA), OUT(DATA), NUMBER_DTYPES, lower_binary, OP_div},
    {"Pow", IN(DATA, ANY_DATA), OUT(DATA), NUMBER_DTYPES, lower_pow},
    {"Mod", IN(DATA, DATA), OUT(DATA), NUMBER_DTYPES, lower_mod,
     .attributes = ATTRIBUTES({"fmod", ONNX_INT})},
    {"Min", IN(DATA | REPEATED), OUT(DATA), NUMBER_DTYPES, lower_binary, OP_minimum},
    {"Max", IN(DATA | REPEATED), OUT(DATA), NUMBER_DTYPES, lower_binary, OP_maximum},
    {"Sum", IN(DATA | REPEATED), OUT(DATA), NUMBER_DTYPES, lower_binary, OP_add},
    {"Mean", IN(DATA | REPEATED), OUT(DATA), FLOAT_DTYPES, lower_mean, OP_add},
    {"And", IN(DATA, DATA), OUT(DATA), BOOL_DTYPE, lower_binary, OP_logical_and},
    {"Or", IN(DATA, DATA), OUT(DATA), BOOL_DTYPE, lower_binary, OP_logical_or},
    {"Xor", IN(DATA, DATA), OUT(DATA), BOOL_DTYPE, lower_binary, OP_logical_xor},
    {"BitwiseAnd", IN(DATA, DATA), OUT(DATA), INTEGER_DTYPES, lower_bitwise, OP_bitwise_and},
    {"BitwiseOr", IN(DATA, DATA), OUT(DATA), INTEGER_DTYPES, lower_bitwise, OP_bitwise_or},
    {"BitwiseXor", IN(DATA, DATA), OUT(DATA), INTEGER_DTYPES, lower_bitwise, OP_bitwise_xor},
    {"BitwiseNot", IN(DATA), OUT(DATA), INTEGER_DTYPES, lower_bitwise_not},
    {"BitShift", IN(DATA, DATA), OUT(DATA), INTEGER_DTYPES, lower_bit_shift,
     .attributes =
         ATTRIBUTES({"direction", ONNX_STRING, .required = true, CHOICES("LEFT", "RIGHT")})},
    {"Equal", IN(DATA, DATA), OUT(BOOLS), NUMBER_DTYPES | BOOL_DTYPE, lower_binary, OP_equal},
    {"Less", IN(DATA, DATA), OUT(BOOLS), NUMBER_DTYPES, lower_binary, OP_less},
    {"LessOrEqual", IN(DATA, DATA), OUT(BOOLS), NUMBER_DTYPES, lower_binary, OP_less_equal},
    {"Greater", IN(DATA, DATA), OUT(BOOLS), NUMBER_DTYPES, lower_binary, OP_greater},
    {"GreaterOrEqual", IN(DATA, DATA), OUT(BOOLS), NUMBER_DTYPES, lower_binary, OP_greater_equal},
    {"Where", IN(BOOLS, DATA, DATA), OUT(DATA), ANY_DTYPE, lower_where},
    {NULL},
};
