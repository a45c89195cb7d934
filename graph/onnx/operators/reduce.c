/* Reductions, and the other operators that work along an axis. */
#include "graph/onnx/operators/table.h"

static struct value *lower_reduce(struct call *call) {
    struct graph *graph = call->graph;
    const char *kernel = call->node->op->kernel;
    int rank = call->inputs[0]->tensor.rank;
    integers axes = call_axes(call, call_integers(call, 1, "axes"), rank);
    if (axes.count == 0 && !call_integer(call, "noop_with_empty_axes", 0))
        axes = axes_between(0, rank);
    struct value *y = emit_reduce(graph, kernel, emit_for_kernel(graph, kernel, call->inputs[0]),
                                  axes, call_integer(call, "keepdims", 1) != 0);
    return emit_cast(graph, y, call->node->dtype);
}

static struct value *lower_arg_reduce(struct call *call) {
    struct value *x = call->inputs[0];
    int axis = call_axis(call, call_integer(call, "axis", 0), x->tensor.rank);
    return graph_op(call->graph, call->node->op->kernel,
                    ARGS(WITH_VALUE("x", x), WITH_INTEGER("axis", axis),
                         WITH_BOOL("keepdims", call_integer(call, "keepdims", 1) != 0),
                         WITH_BOOL("last", call_integer(call, "select_last_index", 0) != 0)));
}

/* The results are always sorted, which `sorted` = 0 allows too. */
static struct value *lower_top_k(struct call *call) {
    struct value *x = call->inputs[0], *results[MAX_RESULTS];
    int axis = call_axis(call, call_integer(call, "axis", -1), x->tensor.rank);
    int64_t k = call_scalar(call, 1, "k", -1);
    if (!graph_op_results(call->graph, "topk",
                          ARGS(WITH_VALUE("x", x), WITH_INTEGER("k", k), WITH_INTEGER("axis", axis),
                               WITH_BOOL("largest", call_integer(call, "largest", 1) != 0)),
                          results))
        return NULL;
    call->outputs[1] = results[1];
    return results[0];
}

static struct value *lower_cum_sum(struct call *call) {
    struct value *x = call->inputs[0];
    int axis = call_axis(call, call_scalar(call, 1, NULL, 0), x->tensor.rank);
    return graph_op(call->graph, "cumsum",
                    ARGS(WITH_VALUE("x", x), WITH_INTEGER("axis", axis),
                         WITH_BOOL("exclusive", call_integer(call, "exclusive", 0) != 0),
                         WITH_BOOL("reverse", call_integer(call, "reverse", 0) != 0)));
}

/* Before opset 13, the axis and all after it count as one. */
static struct value *lower_softmax(struct call *call) {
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
    struct value *y = graph_op(graph, call->node->op->kernel,
                               ARGS(WITH_VALUE("x", x), WITH_INTEGER("axis", axis)));
    return emit_reshape(graph, y, lengths_of(tensor));
}

static const onnx_attribute_spec reduce_attributes[] = {
    {"axes", ONNX_INTS}, {"keepdims", ONNX_INT}, {"noop_with_empty_axes", ONNX_INT}, {NULL}};

static const onnx_attribute_spec arg_attributes[] = {
    {"axis", ONNX_INT}, {"keepdims", ONNX_INT}, {"select_last_index", ONNX_INT}, {NULL}};

const struct onnx_operator onnx_reduce_operators[] = {
    {"ReduceSum", "Ts", "T", NUMBER_DTYPES, lower_reduce, "sum", reduce_attributes},
    {"ReduceMean", "Ts", "T", NUMBER_DTYPES, lower_reduce, "mean", reduce_attributes},
    {"ReduceMax", "Ts", "T", NUMBER_DTYPES | BOOL_DTYPE, lower_reduce, "amax", reduce_attributes},
    {"ReduceMin", "Ts", "T", NUMBER_DTYPES | BOOL_DTYPE, lower_reduce, "amin", reduce_attributes},
    {"ReduceProd", "Ts", "T", NUMBER_DTYPES, lower_reduce, "prod", reduce_attributes},
    {"ReduceL1", "Ts", "T", NUMBER_DTYPES, lower_reduce, "l1_norm", reduce_attributes},
    {"ReduceL2", "Ts", "T", NUMBER_DTYPES, lower_reduce, "l2_norm", reduce_attributes},
    {"ReduceSumSquare", "Ts", "T", NUMBER_DTYPES, lower_reduce, "sum_squares", reduce_attributes},
    {"ArgMax", "T", "I", NUMBER_DTYPES, lower_arg_reduce, "argmax", arg_attributes},
    {"ArgMin", "T", "I", NUMBER_DTYPES, lower_arg_reduce, "argmin", arg_attributes},
    {"TopK", "Ts", "TI", NUMBER_DTYPES, lower_top_k, NULL,
     ATTRIBUTES({"axis", ONNX_INT}, {"k", ONNX_INT}, {"largest", ONNX_INT}, {"sorted", ONNX_INT})},
    {"CumSum", "TS", "T", NUMBER_DTYPES, lower_cum_sum, NULL,
     ATTRIBUTES({"exclusive", ONNX_INT}, {"reverse", ONNX_INT})},
    {"Softmax", "T", "T", FLOAT_DTYPES, lower_softmax, "softmax", ATTRIBUTES({"axis", ONNX_INT})},
    {"LogSoftmax", "T", "T", FLOAT_DTYPES, lower_softmax, "log_softmax",
     ATTRIBUTES({"axis", ONNX_INT})},
    {NULL},
};
