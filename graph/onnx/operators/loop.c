/* Loop and Scan, and the nodes that they become; see graph/onnx/flatten_loops.c. */
#include "graph/onnx/operators/table.h"

static int scan_axis(struct onnx_call *call) {
    return call_axis(call, call_integer(call, "axis", 0), call->inputs[0]->tensor.rank);
}

static struct value *in_direction(struct onnx_call *call, struct value *x, int axis) {
    int64_t length = x->tensor.shape[axis];
    return call_integer(call, "reverse", 0) && length > 1
               ? emit_slice(call->graph, x, axis, length - 1, length, -1)
               : x;
}

/* The second input is the length of the scanned input before this one. */
static struct value *lower_scan_length(struct onnx_call *call) {
    int64_t length = call->inputs[0]->tensor.shape[scan_axis(call)];
    int64_t expected = call_scalar(call, 1, NULL, length);
    if (length != expected)
        return call_invalid(call, "its inputs have the lengths %" PRId64 " and %" PRId64, expected,
                            length);
    return graph_literal(call->graph, &(td_tensor){TD_INT64, .data = &length});
}

/* A negative index counts from the end. */
static struct value *lower_scan_input(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *index = call->inputs[1];
    if (call_integer(call, "reverse", 0))
        index = emit_binary(graph, OP_sub, emit_scalar(graph, TD_INT64, -1), index);
    return emit_gather(graph, call->inputs[0], index, scan_axis(call));
}

static struct value *lower_scan_output(struct onnx_call *call) {
    int axis = scan_axis(call);
    struct value *x = graph_failed(call->graph) ? NULL : in_direction(call, call->inputs[0], 0);
    return x ? emit_move_axis(call->graph, x, 0, axis) : NULL;
}

/* These two only read the file's attributes. Their nodes have no outputs, and are pruned. */
const struct onnx_operator onnx_loop_operators[] = {
    {"Loop", .attributes = ATTRIBUTES({"body", ONNX_GRAPH, .required = true})},
    {"Scan",
     .attributes = ATTRIBUTES(
         {"body", ONNX_GRAPH, .required = true}, {"num_scan_inputs", ONNX_INT, .required = true},
         {"scan_input_axes", ONNX_INTS}, {"scan_input_directions", ONNX_INTS},
         {"scan_output_axes", ONNX_INTS}, {"scan_output_directions", ONNX_INTS})},
    {NULL},
};

const struct onnx_operator *const onnx_loop = &onnx_loop_operators[0];
const struct onnx_operator *const onnx_scan = &onnx_loop_operators[1];

#define ROW(...) (&(const struct onnx_operator){__VA_ARGS__})

const struct onnx_operator *const onnx_loop_head =
    ROW("Loop", IN(INDICES | MAYBE, BOOLS | MAYBE, ANY_DATA | MAYBE | REPEATED),
        OUT(INDICES, BOOLS, CARRIED | REPEATED));
const struct onnx_operator *const onnx_loop_tail =
    ROW("Loop", IN(INDICES, BOOLS | MAYBE, ANY_DATA | MAYBE | REPEATED), OUT(CARRIED | REPEATED));
const struct onnx_operator *const onnx_scan_length =
    ROW("Scan", IN(SHAPE_ONLY, SETTING | MAYBE), OUT(INDICES), ANY_DTYPE, lower_scan_length);
const struct onnx_operator *const onnx_scan_input =
    ROW("Scan", IN(DATA, INDICES), OUT(DATA), ANY_DTYPE, lower_scan_input);
const struct onnx_operator *const onnx_scan_output =
    ROW("Scan", IN(DATA), OUT(DATA), ANY_DTYPE, lower_scan_output);
