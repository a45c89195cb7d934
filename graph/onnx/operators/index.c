/* The operators that pick elements: by ranges, which makes views, or by indices. */
#include "graph/onnx/operators/table.h"

/* Both ends count from the end if they are negative, and are then clamped to the axis. As in ONNX
 * Runtime, the largest integer as `end` means all the way, in either direction. */
static struct value *emit_range(struct graph *graph, struct value *x, int axis, int64_t start,
                                int64_t end, int64_t step) {
    int64_t length = x->tensor.shape[axis];
    if (step < 0 && (end == INT64_MAX || end == INT32_MAX))
        end = INT64_MIN;
    start += start < 0 ? length : 0;
    end += end < 0 ? length : 0;
    step = clamp(step, -TD_MAX_COUNT, TD_MAX_COUNT);
    start = clamp(start, 0, step > 0 ? length : length - 1);
    int64_t count = step > 0 ? divide_up(clamp(end, 0, length) - start, step)
                             : divide_up(start - clamp(end, -1, length - 1), -step);
    return emit_slice(graph, x, axis, start, larger(count, 0), step);
}

static struct value *lower_slice(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    integer_list starts = call_integers(call, 1, "starts"), ends = call_integers(call, 2, "ends");
    integer_list steps = call_integers(call, 4, NULL);
    integers axes = call_axes(call, call_integers(call, 3, "axes"), x->tensor.rank);
    if (axes.count == 0)
        axes = axes_between(0, (int)smaller((int64_t)starts.count, x->tensor.rank));
    size_t count = (size_t)axes.count;
    if (starts.count != count || ends.count != count || (steps.count && steps.count != count))
        return call_invalid(call, "expected as many starts, ends and steps as axes, %zu", count);
    for (size_t i = 0; x && i < count; i++) {
        int64_t step = steps.count ? steps.items[i] : 1;
        if (step == 0)
            return call_invalid(call, "a step is 0");
        x = emit_range(call->graph, x, (int)axes.items[i], starts.items[i], ends.items[i], step);
    }
    return x;
}

/* Without lengths, all parts but the last are rounded up. */
static struct value *lower_split(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    int axis = call_axis(call, call_integer(call, "axis", 0), x->tensor.rank);
    integer_list lengths = call_integers(call, 1, "split");
    int64_t count = (int64_t)call->node->output_count, total = x->tensor.shape[axis], start = 0;
    int64_t parts =
        lengths.count ? (int64_t)lengths.count : call_integer(call, "num_outputs", count);
    if (parts != count)
        return call_invalid(call, "it makes %" PRId64 " parts, but has %" PRId64 " outputs", parts,
                            count);
    int64_t i = 0;
    for (; i < count; i++) {
        int64_t length =
            lengths.count ? lengths.items[i] : smaller(divide_up(total, count), total - start);
        if (length < 0 || length > total - start)
            break;
        call->outputs[i] = emit_slice(call->graph, x, axis, start, length, 1);
        start += length;
    }
    if (i < count || start < total)
        return call_invalid(call, "the parts do not add up to axis %d of %s", axis,
                            td_shape_phrase(&x->tensor).string);
    return call->outputs[0];
}

/* One constant index, as for a class token or an axis of a shape, needs only a view. */
static struct value *lower_gather(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0], *indices = call->inputs[1];
    int axis = call_axis(call, call_integer(call, "axis", 0), x->tensor.rank);
    if (graph_failed(graph) ||
        !call_allows_rank(call, (size_t)(x->tensor.rank + indices->tensor.rank - 1)))
        return NULL;
    if (!indices->constant || td_tensor_count(&indices->tensor) != 1)
        return emit_op(
            graph, OP_gather,
            ARGS(WITH_VALUE("x", x), WITH_VALUE("indices", indices), WITH_INTEGER("axis", axis)));
    int64_t index = call_scalar(call, 1, NULL, 0), length = x->tensor.shape[axis];
    if (index < -length || index >= length)
        return call_invalid(call, "the index %" PRId64 " is out of range for axis %d of %s", index,
                            axis, td_shape_phrase(&x->tensor).string);
    integers shape = {0};
    for (int i = 0; i < x->tensor.rank; i++) {
        for (int repeats = i == axis ? indices->tensor.rank : 1; repeats > 0; repeats--)
            shape.items[shape.count++] = i == axis ? 1 : x->tensor.shape[i];
    }
    return emit_reshape(graph, emit_slice(graph, x, axis, index < 0 ? index + length : index, 1, 1),
                        shape);
}

static struct value *lower_gather_elements(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    int axis = call_axis(call, call_integer(call, "axis", 0), x->tensor.rank);
    return emit_op(call->graph, OP_gather_elements,
                   ARGS(WITH_VALUE("x", x), WITH_VALUE("indices", call->inputs[1]),
                        WITH_INTEGER("axis", axis)));
}

static struct value *lower_gather_nd(struct onnx_call *call) {
    const td_tensor *x = &call->inputs[0]->tensor, *indices = &call->inputs[1]->tensor;
    int64_t batch_dims = call_integer(call, "batch_dims", 0);
    if (indices->rank > 0) {
        int64_t rank = indices->rank - 1 + x->rank - indices->shape[indices->rank - 1] -
                       clamp(batch_dims, 0, TD_MAX_RANK);
        call_allows_rank(call, (size_t)larger(rank, 0));
    }
    return emit_op(call->graph, OP_gather_nd,
                   ARGS(WITH_VALUE("x", call->inputs[0]), WITH_VALUE("indices", call->inputs[1]),
                        WITH_INTEGER("batch_dims", batch_dims)));
}

static struct value *lower_scatter_nd(struct onnx_call *call) {
    return emit_op(call->graph, OP_scatter_nd,
                   ARGS(WITH_VALUE("x", call->inputs[0]), WITH_VALUE("indices", call->inputs[1]),
                        WITH_VALUE("updates", call->inputs[2])));
}

static struct value *lower_trilu(struct onnx_call *call) {
    int64_t diagonal = clamp(call_scalar(call, 1, NULL, 0), -TD_MAX_COUNT, TD_MAX_COUNT);
    return emit_op(call->graph, call_integer(call, "upper", 1) ? OP_triu : OP_tril,
                   ARGS(WITH_VALUE("x", call->inputs[0]), WITH_INTEGER("diagonal", diagonal)));
}

const struct onnx_operator onnx_index_operators[] = {
    {"Slice", IN(DATA, SETTING | MAYBE, SETTING | MAYBE, SETTING | MAYBE, SETTING | MAYBE),
     OUT(DATA), ANY_DTYPE, lower_slice,
     .attributes = ATTRIBUTES({"starts", ONNX_INTS}, {"ends", ONNX_INTS}, {"axes", ONNX_INTS})},
    {"Split", IN(DATA, SETTING | MAYBE), OUT(DATA | REPEATED), ANY_DTYPE, lower_split,
     .attributes = ATTRIBUTES({"axis", ONNX_INT}, {"split", ONNX_INTS}, {"num_outputs", ONNX_INT})},
    {"Gather", IN(DATA, INDICES), OUT(DATA), ANY_DTYPE, lower_gather,
     .attributes = ATTRIBUTES({"axis", ONNX_INT})},
    {"GatherElements", IN(DATA, INDICES), OUT(DATA), ANY_DTYPE, lower_gather_elements,
     .attributes = ATTRIBUTES({"axis", ONNX_INT})},
    {"GatherND", IN(DATA, INDICES), OUT(DATA), ANY_DTYPE, lower_gather_nd,
     .attributes = ATTRIBUTES({"batch_dims", ONNX_INT})},
    {"ScatterND", IN(DATA, INDICES, DATA), OUT(DATA), ANY_DTYPE, lower_scatter_nd,
     .attributes = ATTRIBUTES({"reduction", ONNX_STRING, CHOICES("none")})},
    {"Trilu", IN(DATA, SETTING | MAYBE), OUT(DATA), ANY_DTYPE, lower_trilu,
     .attributes = ATTRIBUTES({"upper", ONNX_INT})},
    {NULL},
};
