/* The operators whose results have lengths that follow from values. Each is two nodes. The first
 * gives results of the greatest possible length, and their true lengths. For the second, those are
 * a setting. */
#include "graph/onnx/operators/table.h"

/* Gives the node the results of a COUNTED kernel, from number `first` on. */
static struct value *give_results(struct onnx_call *call, operator_id kernel, const node_arg *args,
                                  size_t count, size_t first) {
    struct value *results[MAX_RESULTS];
    if (!emit_op_results(call->graph, kernel, args, count, results))
        return NULL;
    memcpy(call->outputs, results + first, call->node->output_count * sizeof(struct value *));
    return call->outputs[0];
}

/* The rows of an input that count. The first of the lengths says how many. */
static struct value *counted_rows(struct onnx_call *call, size_t index, size_t lengths) {
    integer_list list = call_integers(call, lengths, NULL);
    return emit_slice(call->graph, call->inputs[index], 0, 0, list.count ? list.items[0] : 0, 1);
}

static struct value *flatten(struct graph *graph, struct value *x) {
    return emit_reshape(graph, x, LIST_OF(td_tensor_count(&x->tensor)));
}

/* As in ONNX Runtime, a scalar counts as a tensor with one axis. */
static struct value *lower_nonzero(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    x = x->tensor.rank == 0 ? flatten(call->graph, x) : x;
    return give_results(call, OP_nonzero,
                        ARGS(WITH_VALUE("x", emit_for_kernel(call->graph, OP_nonzero, x))), 0);
}

static struct value *finish_nonzero(struct onnx_call *call) {
    return emit_permute(call->graph, counted_rows(call, 0, 1), LIST_OF(1, 0));
}

/* Without an axis, Compress and Unique work on the flattened input. Returns that axis. */
static int select_axis(struct onnx_call *call, struct value **x) {
    if (onnx_attribute_find(call->node, "axis"))
        return call_axis(call, call_integer(call, "axis", 0), (*x)->tensor.rank);
    *x = flatten(call->graph, *x);
    return 0;
}

/* A condition that is longer than the axis is cut short, as in ONNX Runtime. */
static struct value *lower_compress(struct onnx_call *call) {
    struct value *x = call->inputs[0], *condition = call->inputs[1];
    int axis = select_axis(call, &x);
    if (graph_failed(call->graph) || !call_expects_rank(call, 1, 1, 1))
        return NULL;
    int64_t length = smaller(x->tensor.shape[axis], condition->tensor.shape[0]);
    condition = emit_slice(call->graph, condition, 0, 0, length, 1);
    return give_results(call, OP_nonzero, ARGS(WITH_VALUE("x", condition)), 0);
}

static struct value *finish_compress(struct onnx_call *call) {
    struct value *x = call->inputs[2], *rows = counted_rows(call, 0, 1);
    int axis = select_axis(call, &x);
    return rows ? emit_gather(call->graph, x, flatten(call->graph, rows), axis) : NULL;
}

/* A setting of one number, or none. */
static node_arg with_threshold(struct onnx_call *call, size_t index, const char *name,
                               node_arg fallback) {
    number_list list = call_numbers(call, index, NULL);
    if (list.count > 1)
        call_invalid(call, "input %zu: expected one element, got %zu", index, list.count);
    return list.count ? WITH_NUMBER(name, list.items[0]) : fallback;
}

static struct value *lower_suppression(struct onnx_call *call) {
    if (!call_expects_rank(call, 0, 3, 3))
        return NULL;
    int64_t limit = clamp(call_scalar(call, 2, NULL, 0), 0, call->inputs[0]->tensor.shape[1]);
    return give_results(
        call, OP_nms,
        ARGS(WITH_VALUE("boxes", call->inputs[0]), WITH_VALUE("scores", call->inputs[1]),
             with_threshold(call, 3, "iou_threshold", WITH_NUMBER("iou_threshold", 0)),
             with_threshold(call, 4, "score_threshold", (node_arg){0}),
             WITH_INTEGER("limit", limit),
             WITH_BOOL("centers", call_integer(call, "center_point_box", 0) != 0)),
        0);
}

static struct value *finish_suppression(struct onnx_call *call) {
    return counted_rows(call, 0, 1);
}

/* The values are gathered afterwards, which keeps their dtype and puts their axis back. */
static struct value *lower_unique(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    int axis = select_axis(call, &x);
    if (graph_failed(call->graph))
        return NULL;
    x = emit_for_kernel(call->graph, OP_unique, emit_move_axis(call->graph, x, axis, 0));
    return give_results(call, OP_unique, ARGS(WITH_VALUE("x", x), WITH_BOOL("rows", true)), 1);
}

/* The indices that put a list into ascending order. */
static struct value *argsort(struct graph *graph, struct value *x) {
    struct value *results[MAX_RESULTS];
    return x && emit_op_results(graph, OP_topk,
                                ARGS(WITH_VALUE("x", x), WITH_INTEGER("k", x->tensor.shape[0]),
                                     WITH_BOOL("largest", false)),
                                results)
               ? results[1]
               : NULL;
}

static struct value *finish_unique(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[4], *indices = counted_rows(call, 0, 3);
    struct value *inverse = call->inputs[1], *counts = counted_rows(call, 2, 3);
    if (!call_integer(call, "sorted", 1)) {
        struct value *order = argsort(graph, indices);
        indices = emit_gather(graph, indices, order, 0);
        counts = emit_gather(graph, counts, order, 0);
        inverse = emit_gather(graph, argsort(graph, order), inverse, 0);
    }
    call->outputs[1] = indices;
    call->outputs[2] = inverse;
    call->outputs[3] = counts;
    int axis = select_axis(call, &x);
    return emit_gather(graph, x, indices, axis);
}

#define FINISH(...) .finish = (&(const struct onnx_operator){__VA_ARGS__})

const struct onnx_operator onnx_select_operators[] = {
    {"NonZero", IN(DATA), OUT(INDICES, INDICES), ANY_DTYPE, lower_nonzero,
     FINISH("NonZero", IN(INDICES, SETTING), OUT(INDICES), ANY_DTYPE, finish_nonzero)},
    {"Compress", IN(SHAPE_ONLY, BOOLS), OUT(INDICES, INDICES), ANY_DTYPE, lower_compress,
     .attributes = ATTRIBUTES({"axis", ONNX_INT}),
     FINISH("Compress", IN(INDICES, SETTING, DATA), OUT(DATA), ANY_DTYPE, finish_compress)},
    {"NonMaxSuppression", IN(DATA, DATA, SETTING | MAYBE, SETTING | MAYBE, SETTING | MAYBE),
     OUT(INDICES, INDICES), FLOAT_DTYPES, lower_suppression,
     .attributes = ATTRIBUTES({"center_point_box", ONNX_INT}),
     FINISH("NonMaxSuppression", IN(INDICES, SETTING), OUT(INDICES), ANY_DTYPE,
            finish_suppression)},
    {"Unique", IN(DATA), OUT(INDICES, INDICES, INDICES, INDICES), ANY_DTYPE, lower_unique,
     .attributes = ATTRIBUTES({"axis", ONNX_INT}, {"sorted", ONNX_INT}),
     FINISH("Unique", IN(INDICES, INDICES, INDICES, SETTING, DATA),
            OUT(DATA, INDICES, INDICES, INDICES), ANY_DTYPE, finish_unique)},
    {NULL},
};
