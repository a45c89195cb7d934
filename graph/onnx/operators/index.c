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
        return emit_gather(graph, x, indices, axis);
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

/* A negative index counts from the end, and one that is out of range matches nothing. */
static struct value *lower_one_hot(struct onnx_call *call) {
    struct graph *graph = call->graph;
    const td_tensor *given = &call->inputs[0]->tensor;
    struct value *values = emit_reshape(graph, call->inputs[2], LIST_OF(2));
    call->inputs[1] = emit_cast(graph, call->inputs[1], TD_INT64);
    if (!call->inputs[1] || !call_allows_rank(call, (size_t)given->rank + 1))
        return NULL;
    int64_t depth = call_scalar(call, 1, NULL, 0);
    if (depth < 0)
        return call_invalid(call, "depth: expected 0 or more, got %" PRId64, depth);
    integers shape = {given->rank + 1};
    int axis = call_axis(call, call_integer(call, "axis", -1), shape.count);
    for (int i = 0; i < shape.count; i++)
        shape.items[i] = i == axis ? 1 : given->shape[i - (i > axis)];
    struct value *positions = emit_positions(graph, depth, axis, shape.count);
    struct value *at = emit_reshape(graph, emit_cast(graph, call->inputs[0], TD_INT64), shape);
    at = emit_where(graph, emit_with_number(graph, OP_less, at, 0),
                    emit_with_number(graph, OP_add, at, (double)depth), at);
    return emit_where(graph, emit_binary(graph, OP_equal, positions, at),
                      emit_slice(graph, values, 0, 1, 1, 1), emit_slice(graph, values, 0, 0, 1, 1));
}

/* A length beyond the axis gives an index that is out of range. */
static struct value *lower_reverse_sequence(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0];
    int64_t time = call_integer(call, "time_axis", 0), batch = call_integer(call, "batch_axis", 1);
    if ((time != 0 && time != 1) || batch != 1 - time)
        return call_invalid(call, "expected 0 and 1 for the axes of time and of the batch");
    if (!call_expects_rank(call, 0, 2, TD_MAX_RANK))
        return NULL;
    const int64_t *shape = x->tensor.shape;
    integers sizes = LIST_OF(1, 1, 1);
    sizes.items[batch] = shape[batch];
    struct value *lengths = emit_reshape(graph, emit_cast(graph, call->inputs[1], TD_INT64), sizes);
    struct value *steps = emit_positions(graph, shape[time], (int)time, 3);
    struct value *mirrored =
        emit_binary(graph, OP_sub, emit_with_number(graph, OP_sub, lengths, 1), steps);
    struct value *from =
        emit_where(graph, emit_binary(graph, OP_less, steps, lengths), mirrored, steps);
    sizes = LIST_OF(shape[0], shape[1], td_axes_count(&x->tensor, 2, x->tensor.rank));
    struct value *y = emit_op(graph, OP_gather_elements,
                              ARGS(WITH_VALUE("x", emit_reshape(graph, x, sizes)),
                                   WITH_VALUE("indices", emit_expand(graph, from, sizes)),
                                   WITH_INTEGER("axis", time)));
    return emit_reshape(graph, y, lengths_of(&x->tensor));
}

static struct value *lower_trilu(struct onnx_call *call) {
    int64_t diagonal = clamp(call_scalar(call, 1, NULL, 0), -TD_MAX_COUNT, TD_MAX_COUNT);
    return emit_op(call->graph, call_integer(call, "upper", 1) ? OP_triu : OP_tril,
                   ARGS(WITH_VALUE("x", call->inputs[0]), WITH_INTEGER("diagonal", diagonal)));
}

const struct onnx_operator onnx_index_operators[] = {
    {"Slice", IN(DATA, SETTING | MAYBE, SETTING | MAYBE, SETTING | MAYBE, SETTING | MAYBE),
     OUT(DATA), ANY_DTYPE, lower_slice,
     .attributes = ATTRIBUTES({"starts", ONNX_INTS}, {"ends", ONNX_INTS}, {"axes", ONNX_INTS}),
     .moves = true},
    {"Split", IN(DATA, SETTING | MAYBE), OUT(DATA | REPEATED), ANY_DTYPE, lower_split,
     .attributes = ATTRIBUTES({"axis", ONNX_INT}, {"split", ONNX_INTS}, {"num_outputs", ONNX_INT}),
     .moves = true},
    {"Gather", IN(DATA, INDICES), OUT(DATA), ANY_DTYPE, lower_gather, OP_gather,
     .attributes = ATTRIBUTES({"axis", ONNX_INT}), .moves = true},
    {"GatherElements", IN(DATA, INDICES), OUT(DATA), ANY_DTYPE, lower_gather_elements,
     .attributes = ATTRIBUTES({"axis", ONNX_INT})},
    {"GatherND", IN(DATA, INDICES), OUT(DATA), ANY_DTYPE, lower_gather_nd,
     .attributes = ATTRIBUTES({"batch_dims", ONNX_INT})},
    {"OneHot", IN(ANY_DATA, SETTING, DATA), OUT(DATA), ANY_DTYPE, lower_one_hot,
     .attributes = ATTRIBUTES({"axis", ONNX_INT})},
    {"ReverseSequence", IN(DATA, INDICES), OUT(DATA), ANY_DTYPE, lower_reverse_sequence,
     .attributes = ATTRIBUTES({"batch_axis", ONNX_INT}, {"time_axis", ONNX_INT})},
    {"Trilu", IN(DATA, SETTING | MAYBE), OUT(DATA), ANY_DTYPE, lower_trilu,
     .attributes = ATTRIBUTES({"upper", ONNX_INT})},
    {NULL},
};
