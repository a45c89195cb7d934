/* Reductions, and the other operators that work along an axis. */
#include "graph/onnx/operators/table.h"

#include <float.h>

static integers read_reduced_axes(struct onnx_call *call) {
    int rank = call->inputs[0]->tensor.rank;
    integers axes = call_axes(call, call_integers(call, 1, "axes"), rank);
    return axes.count || call_integer(call, "noop_with_empty_axes", 0) ? axes
                                                                       : axes_between(0, rank);
}

static struct value *emit_reduced(struct onnx_call *call, operator_id kernel, struct value *x) {
    return emit_reduce(call->graph, kernel, x, read_reduced_axes(call),
                       call_integer(call, "keepdims", 1) != 0);
}

static struct value *lower_reduce(struct onnx_call *call) {
    operator_id kernel = call->node->op->kernel;
    struct value *x = emit_for_kernel(call->graph, kernel, call->inputs[0]);
    return emit_cast(call->graph, emit_reduced(call, kernel, x), call->node->dtype);
}

static struct value *lower_log_sum(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *sum = emit_reduced(call, OP_sum, emit_for_kernel(graph, OP_log, call->inputs[0]));
    return emit_cast(graph, emit_unary(graph, OP_log, sum), call->node->dtype);
}

/* The largest value is taken out first, so that no exponential overflows. If it is infinite, so is
 * the result, and the largest finite number stands in for it. */
static struct value *lower_log_sum_exp(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = emit_for_kernel(graph, OP_exp, call->inputs[0]);
    double largest = call->node->dtype == TD_FLOAT32 ? FLT_MAX : DBL_MAX;
    struct value *top = emit_reduce(graph, OP_amax, x, read_reduced_axes(call), true);
    top = emit_clip(graph, top, -largest, largest);
    struct value *powers = emit_unary(graph, OP_exp, emit_binary(graph, OP_sub, x, top));
    struct value *y = emit_unary(graph, OP_log, emit_reduced(call, OP_sum, powers));
    if (y)
        y = emit_binary(graph, OP_add, y, emit_reshape(graph, top, lengths_of(&y->tensor)));
    return emit_cast(graph, y, call->node->dtype);
}

static struct value *lower_arg_reduce(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    int axis = call_axis(call, call_integer(call, "axis", 0), x->tensor.rank);
    return emit_op(call->graph, call->node->op->kernel,
                   ARGS(WITH_VALUE("x", x), WITH_INTEGER("axis", axis),
                        WITH_BOOL("keepdims", call_integer(call, "keepdims", 1) != 0),
                        WITH_BOOL("last", call_integer(call, "select_last_index", 0) != 0)));
}

/* The results are always sorted, which `sorted` = 0 allows too. */
static struct value *lower_top_k(struct onnx_call *call) {
    struct value *x = call->inputs[0], *results[MAX_RESULTS];
    int axis = call_axis(call, call_integer(call, "axis", -1), x->tensor.rank);
    int64_t k = call_scalar(call, 1, "k", -1);
    if (!emit_op_results(call->graph, OP_topk,
                         ARGS(WITH_VALUE("x", x), WITH_INTEGER("k", k), WITH_INTEGER("axis", axis),
                              WITH_BOOL("largest", call_integer(call, "largest", 1) != 0)),
                         results))
        return NULL;
    call->outputs[1] = results[1];
    return results[0];
}

static struct value *lower_cum_sum(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    int axis = call_axis(call, call_scalar(call, 1, NULL, 0), x->tensor.rank);
    return emit_op(call->graph, OP_cumsum,
                   ARGS(WITH_VALUE("x", x), WITH_INTEGER("axis", axis),
                        WITH_BOOL("exclusive", call_integer(call, "exclusive", 0) != 0),
                        WITH_BOOL("reverse", call_integer(call, "reverse", 0) != 0)));
}

static struct value *emit_hardmax(struct graph *graph, struct value *x, int axis) {
    if (!x || td_tensor_count(&x->tensor) == 0)
        return x;
    struct value *first =
        emit_op(graph, OP_argmax,
                ARGS(WITH_VALUE("x", x), WITH_INTEGER("axis", axis), WITH_BOOL("keepdims", true)));
    struct value *positions = emit_positions(graph, x->tensor.shape[axis], axis, x->tensor.rank);
    return emit_cast(graph, emit_binary(graph, OP_equal, positions, first), x->tensor.dtype);
}

/* For LogSoftmax and Hardmax too. Before opset 13, the axis and all after it count as one. */
static struct value *lower_softmax(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0];
    const td_tensor *tensor = &x->tensor;
    bool flattens = call->node->opset < 13;
    int axis = call_axis(call, call_integer(call, "axis", flattens ? 1 : -1), tensor->rank);
    if (flattens) {
        integers shape = lengths_of(tensor);
        shape.count = axis + 1;
        shape.items[axis] = td_axes_count(tensor, axis, tensor->rank);
        x = emit_reshape(graph, x, shape);
    }
    operator_id kernel = call->node->op->kernel;
    struct value *y =
        kernel == OP_argmax
            ? emit_hardmax(graph, x, axis)
            : emit_op(graph, kernel, ARGS(WITH_VALUE("x", x), WITH_INTEGER("axis", axis)));
    return emit_reshape(graph, y, lengths_of(tensor));
}

static const onnx_attribute_spec reduce_attributes[] = {
    {"axes", ONNX_INTS}, {"keepdims", ONNX_INT}, {"noop_with_empty_axes", ONNX_INT}, {NULL}};

static const onnx_attribute_spec arg_attributes[] = {
    {"axis", ONNX_INT}, {"keepdims", ONNX_INT}, {"select_last_index", ONNX_INT}, {NULL}};

const struct onnx_operator onnx_reduce_operators[] = {
    {"ReduceSum", IN(DATA, SETTING | MAYBE), OUT(DATA), NUMBER_DTYPES, lower_reduce, OP_sum,
     reduce_attributes},
    {"ReduceMean", IN(DATA, SETTING | MAYBE), OUT(DATA), NUMBER_DTYPES, lower_reduce, OP_mean,
     reduce_attributes},
    {"ReduceMax", IN(DATA, SETTING | MAYBE), OUT(DATA), NUMBER_DTYPES | BOOL_DTYPE, lower_reduce,
     OP_amax, reduce_attributes},
    {"ReduceMin", IN(DATA, SETTING | MAYBE), OUT(DATA), NUMBER_DTYPES | BOOL_DTYPE, lower_reduce,
     OP_amin, reduce_attributes},
    {"ReduceProd", IN(DATA, SETTING | MAYBE), OUT(DATA), NUMBER_DTYPES, lower_reduce, OP_prod,
     reduce_attributes},
    {"ReduceL1", IN(DATA, SETTING | MAYBE), OUT(DATA), NUMBER_DTYPES, lower_reduce, OP_l1_norm,
     reduce_attributes},
    {"ReduceL2", IN(DATA, SETTING | MAYBE), OUT(DATA), NUMBER_DTYPES, lower_reduce, OP_l2_norm,
     reduce_attributes},
    {"ReduceSumSquare", IN(DATA, SETTING | MAYBE), OUT(DATA), NUMBER_DTYPES, lower_reduce,
     OP_sum_squares, reduce_attributes},
    {"ReduceLogSum", IN(DATA, SETTING | MAYBE), OUT(DATA), NUMBER_DTYPES, lower_log_sum,
     .attributes = reduce_attributes},
    {"ReduceLogSumExp", IN(DATA, SETTING | MAYBE), OUT(DATA), NUMBER_DTYPES, lower_log_sum_exp,
     .attributes = reduce_attributes},
    {"ArgMax", IN(DATA), OUT(INDICES), NUMBER_DTYPES, lower_arg_reduce, OP_argmax, arg_attributes},
    {"ArgMin", IN(DATA), OUT(INDICES), NUMBER_DTYPES, lower_arg_reduce, OP_argmin, arg_attributes},
    {"TopK", IN(DATA, SETTING | MAYBE), OUT(DATA, INDICES), NUMBER_DTYPES, lower_top_k,
     .attributes = ATTRIBUTES({"axis", ONNX_INT}, {"k", ONNX_INT}, {"largest", ONNX_INT},
                              {"sorted", ONNX_INT})},
    {"CumSum", IN(DATA, SETTING), OUT(DATA), NUMBER_DTYPES, lower_cum_sum,
     .attributes = ATTRIBUTES({"exclusive", ONNX_INT}, {"reverse", ONNX_INT})},
    {"Softmax", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_softmax, OP_softmax,
     ATTRIBUTES({"axis", ONNX_INT})},
    {"Hardmax", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_softmax, OP_argmax,
     ATTRIBUTES({"axis", ONNX_INT})},
    {"LogSoftmax", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_softmax, OP_log_softmax,
     ATTRIBUTES({"axis", ONNX_INT})},
    {NULL},
};
