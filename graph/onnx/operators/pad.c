/* Pad, on any axes. */
#include "graph/onnx/operators/table.h"

/* In the order of the attribute's choices. */
static const char *const kernel_modes[] = {"constant", "replicate", "reflect", "circular"};

typedef struct {
    int64_t before[TD_MAX_RANK], after[TD_MAX_RANK];
} axis_pads;

static bool read_pads(struct onnx_call *call, int rank, axis_pads *pads) {
    integer_list list = call_integers(call, 1, "pads");
    integers axes = call->inputs[3] ? call_axes(call, call_integers(call, 3, NULL), rank)
                                    : axes_between(0, rank);
    if (list.count != 2 * (size_t)axes.count)
        return call_invalid(call, "pads: expected %d numbers, got %zu", 2 * axes.count, list.count);
    for (size_t i = 0; i < list.count; i++) {
        if (list.items[i] < -TD_MAX_COUNT || list.items[i] > TD_MAX_COUNT)
            return graph_fail(call->graph, TD_TOO_LARGE, "pads: %" PRId64 " is beyond 2^40",
                              list.items[i]);
    }
    for (int i = 0; i < axes.count; i++) {
        pads->before[axes.items[i]] = list.items[i];
        pads->after[axes.items[i]] = list.items[axes.count + i];
    }
    return true;
}

/* Takes what negative pads crop, and leaves those at 0. Once an axis has no elements left, they
 * crop the padding of its other side. */
static struct value *emit_crop(struct onnx_call *call, struct value *x, axis_pads *pads) {
    const td_tensor *tensor = &x->tensor;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t before = pads->before[axis], after = pads->after[axis];
        int64_t length = tensor->shape[axis] + before + after, start = larger(-before, 0);
        int64_t kept = larger(tensor->shape[axis] - start - larger(-after, 0), 0);
        if (length < 0)
            return call_invalid(call, "pads: they crop more than axis %d of %s has", axis,
                                td_shape_phrase(tensor).string);
        x = emit_slice(call->graph, x, axis, start, kept, 1);
        pads->before[axis] = clamp(before, 0, length);
        pads->after[axis] = length - kept - pads->before[axis];
    }
    return x;
}

/* For a value that is no constant float, and so cannot be an argument of the kernel. */
static struct value *emit_by_concat(struct graph *graph, struct value *x, const axis_pads *pads,
                                    struct value *fill) {
    fill = emit_reshape(graph, fill, (integers){0});
    for (int axis = 0; x && axis < x->tensor.rank; axis++) {
        if (!pads->before[axis] && !pads->after[axis])
            continue;
        integers before = lengths_of(&x->tensor), after = before;
        before.items[axis] = pads->before[axis];
        after.items[axis] = pads->after[axis];
        struct value *parts[] = {emit_expand(graph, fill, before), x,
                                 emit_expand(graph, fill, after)};
        x = emit_concat(graph, parts, 3, axis);
    }
    return x;
}

static struct value *lower_pad(struct onnx_call *call) {
    struct graph *graph = call->graph;
    int rank = call->inputs[0]->tensor.rank;
    axis_pads pads = {0};
    if (!read_pads(call, rank, &pads))
        return NULL;
    struct value *x = emit_crop(call, call->inputs[0], &pads), *fill = call->inputs[2];
    int64_t mode = call_integer(call, "mode", 0);
    double value = mode == 0 ? call_number(call, "value", 0) : 0;
    if (mode == 0 && fill && td_tensor_count(&fill->tensor) > 0 && !constant_number(fill, &value))
        return emit_by_concat(graph, x, &pads, fill);
    bool padded[TD_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        padded[axis] = pads.before[axis] || pads.after[axis];
    for (plane_axes axes; next_plane_axes(padded, rank, &axes);) {
        double amounts[4] = {0};
        for (size_t i = axes.height < 0; i < 2; i++) {
            int axis = i == 0 ? axes.height : axes.width;
            amounts[2 * i] = (double)pads.before[axis];
            amounts[2 * i + 1] = (double)pads.after[axis];
            pads.before[axis] = pads.after[axis] = 0;
        }
        x = emit_op(graph, OP_pad,
                    ARGS(WITH_VALUE("x", emit_to_planes(graph, x, &axes)),
                         WITH_NUMBERS("pads", amounts, 4), WITH_TEXT("mode", kernel_modes[mode]),
                         WITH_NUMBER("value", value)));
        x = emit_from_planes(graph, x, &axes);
    }
    return x;
}

const struct onnx_operator onnx_pad_operators[] = {
    {"Pad", IN(DATA, SETTING | MAYBE, DATA | MAYBE, SETTING | MAYBE), OUT(DATA), ANY_DTYPE,
     lower_pad,
     .attributes = ATTRIBUTES({"mode", ONNX_STRING, CHOICES("constant", "edge", "reflect", "wrap")},
                              {"pads", ONNX_INTS}, {"value", ONNX_FLOAT})},
    {NULL},
};
