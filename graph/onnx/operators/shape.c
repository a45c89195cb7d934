/* The operators that rearrange or repeat elements. */
#include "graph/onnx/operators/table.h"

static struct value *lower_reshape(struct onnx_call *call) {
    const td_tensor *x = &call->inputs[0]->tensor;
    integers shape = call_shape(call, 1, -1);
    for (int i = 0; i < shape.count && !call_integer(call, "allowzero", 0); i++) {
        if (shape.items[i] != 0)
            continue;
        if (i >= x->rank)
            return call_invalid(call, "a 0 copies axis %d, which %s lacks", i,
                                td_shape_phrase(x).string);
        shape.items[i] = x->shape[i];
    }
    return emit_reshape(call->graph, call->inputs[0], shape);
}

static struct value *lower_flatten(struct onnx_call *call) {
    const td_tensor *x = &call->inputs[0]->tensor;
    int64_t given = call_integer(call, "axis", 1);
    int axis = given == x->rank ? x->rank : call_axis(call, given, x->rank);
    return emit_reshape(call->graph, call->inputs[0],
                        LIST_OF(td_axes_count(x, 0, axis), td_axes_count(x, axis, x->rank)));
}

static bool lists_axis(integers axes, int axis) {
    for (int i = 0; i < axes.count; i++) {
        if (axes.items[i] == axis)
            return true;
    }
    return false;
}

static struct value *lower_squeeze(struct onnx_call *call) {
    const td_tensor *x = &call->inputs[0]->tensor;
    integers axes = call_axes(call, call_integers(call, 1, "axes"), x->rank), shape = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        if (axes.count ? !lists_axis(axes, axis) : x->shape[axis] != 1)
            shape.items[shape.count++] = x->shape[axis];
        else if (x->shape[axis] != 1)
            return call_invalid(call, "axis %d of %s is not 1", axis, td_shape_phrase(x).string);
    }
    return emit_reshape(call->graph, call->inputs[0], shape);
}

static struct value *lower_unsqueeze(struct onnx_call *call) {
    const td_tensor *x = &call->inputs[0]->tensor;
    integer_list list = call_integers(call, 1, "axes");
    if (!call_allows_rank(call, (size_t)x->rank + list.count))
        return NULL;
    integers shape = {x->rank + (int)list.count}, axes = call_axes(call, list, shape.count);
    for (int axis = 0, next = 0; axis < shape.count; axis++)
        shape.items[axis] = lists_axis(axes, axis) ? 1 : x->shape[next++];
    return emit_reshape(call->graph, call->inputs[0], shape);
}

static struct value *lower_transpose(struct onnx_call *call) {
    int rank = call->inputs[0]->tensor.rank;
    integers axes = call_axes(call, call_list(call, "perm"), rank);
    if (axes.count == 0) {
        for (; axes.count < rank; axes.count++)
            axes.items[axes.count] = rank - 1 - axes.count;
    }
    return emit_permute(call->graph, call->inputs[0], axes);
}

/* PyTorch lets a tensor of shape [0] stand beside those of any shape, and exports that. */
static struct value *lower_concat(struct onnx_call *call) {
    struct value **inputs = call->inputs;
    size_t count = 0;
    for (size_t i = 0; i < call->node->input_count; i++) {
        if (inputs[i]->tensor.rank != 1 || inputs[i]->tensor.shape[0] != 0)
            inputs[count++] = inputs[i];
    }
    if (count == 0)
        return inputs[0];
    int axis = call_axis(call, call_integer(call, "axis", 0), inputs[0]->tensor.rank);
    return emit_concat(call->graph, inputs, count, axis);
}

/* The input and the shape broadcast to each other. */
static struct value *lower_expand(struct onnx_call *call) {
    const td_tensor *x = &call->inputs[0]->tensor;
    integers given = call_shape(call, 1, 0), shape = {(int)larger(given.count, x->rank)};
    for (int back = 1; back <= shape.count; back++) {
        int64_t own = back <= x->rank ? x->shape[x->rank - back] : 1;
        int64_t wanted = back <= given.count ? given.items[given.count - back] : 1;
        shape.items[shape.count - back] = wanted == 1 ? own : wanted;
    }
    return emit_expand(call->graph, call->inputs[0], shape);
}

static struct value *lower_tile(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0];
    integers repeats = call_shape(call, 1, 0);
    if (repeats.count != x->tensor.rank)
        return call_invalid(call, "expected %d repeats, got %d", x->tensor.rank, repeats.count);
    for (int axis = repeats.count - 1; x && axis >= 0; axis--) {
        integers shape = lengths_of(&x->tensor);
        int64_t times = repeats.items[axis], outer = td_axes_count(&x->tensor, 0, axis);
        int64_t inner = td_axes_count(&x->tensor, axis, shape.count);
        if (shape.items[axis] > 1 && times > 1) {
            shape.items[axis] = capped_product(shape.items[axis], times);
            x = emit_reshape(graph, x, LIST_OF(outer, 1, inner));
            x = emit_reshape(graph, emit_expand(graph, x, LIST_OF(outer, times, inner)), shape);
        } else if (times == 0) {
            x = emit_slice(graph, x, axis, 0, 0, 1);
        } else {
            shape.items[axis] *= times;
            x = emit_expand(graph, x, shape);
        }
    }
    return x;
}

/* Returns 0 unless the input is [N, C, H, W], and blocks of that size make up its planes or its
 * channels. */
static int64_t read_block_size(struct onnx_call *call, bool of_planes) {
    const td_tensor *x = &call->inputs[0]->tensor;
    int64_t size = call_integer(call, "blocksize", 0);
    if (x->rank == 4 && size > 0 && size <= INT32_MAX &&
        (of_planes ? x->shape[2] % size == 0 && x->shape[3] % size == 0
                   : x->shape[1] % (size * size) == 0))
        return size;
    call_invalid(call, "%s does not fall into blocks of %" PRId64, td_shape_phrase(x).string, size);
    return 0;
}

static bool is_channel_major(const struct onnx_call *call) {
    return strcmp(call_text(call, "mode"), "CRD") == 0;
}

static struct value *lower_depth_to_space(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0];
    int64_t size = read_block_size(call, false);
    if (!size)
        return NULL;
    const int64_t *shape = x->tensor.shape;
    int64_t n = shape[0], c = shape[1] / (size * size), h = shape[2], w = shape[3];
    if (is_channel_major(call))
        x = emit_permute(graph, emit_reshape(graph, x, LIST_OF(n, c, size, size, h, w)),
                         LIST_OF(0, 1, 4, 2, 5, 3));
    else
        x = emit_permute(graph, emit_reshape(graph, x, LIST_OF(n, size, size, c, h, w)),
                         LIST_OF(0, 3, 4, 1, 5, 2));
    return emit_reshape(graph, x, LIST_OF(n, c, capped_product(h, size), capped_product(w, size)));
}

static struct value *lower_space_to_depth(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0];
    int64_t size = read_block_size(call, true);
    if (!size)
        return NULL;
    const int64_t *shape = x->tensor.shape;
    int64_t n = shape[0], c = shape[1], h = shape[2] / size, w = shape[3] / size;
    x = emit_permute(graph, emit_reshape(graph, x, LIST_OF(n, c, h, size, w, size)),
                     is_channel_major(call) ? LIST_OF(0, 1, 3, 5, 2, 4)
                                            : LIST_OF(0, 3, 5, 1, 2, 4));
    return emit_reshape(graph, x, LIST_OF(n, capped_product(c, size * size), h, w));
}

static const onnx_attribute_spec block_attributes[] = {{"blocksize", ONNX_INT, .required = true},
                                                       {"mode", ONNX_STRING, CHOICES("DCR", "CRD")},
                                                       {NULL}};

const struct onnx_operator onnx_shape_operators[] = {
    {"Reshape", IN(DATA, SETTING), OUT(DATA), ANY_DTYPE, lower_reshape,
     .attributes = ATTRIBUTES({"allowzero", ONNX_INT}), .moves = true},
    {"Flatten", IN(DATA), OUT(DATA), ANY_DTYPE, lower_flatten,
     .attributes = ATTRIBUTES({"axis", ONNX_INT}), .moves = true},
    {"Squeeze", IN(DATA, SETTING | MAYBE), OUT(DATA), ANY_DTYPE, lower_squeeze,
     .attributes = ATTRIBUTES({"axes", ONNX_INTS}), .moves = true},
    {"Unsqueeze", IN(DATA, SETTING | MAYBE), OUT(DATA), ANY_DTYPE, lower_unsqueeze,
     .attributes = ATTRIBUTES({"axes", ONNX_INTS}), .moves = true},
    {"Transpose", IN(DATA), OUT(DATA), ANY_DTYPE, lower_transpose, OP_permute,
     .attributes = ATTRIBUTES({"perm", ONNX_INTS}), .moves = true},
    {"Concat", IN(DATA | REPEATED), OUT(DATA), ANY_DTYPE, lower_concat,
     .attributes = ATTRIBUTES({"axis", ONNX_INT, .required = true})},
    {"Expand", IN(DATA, SETTING), OUT(DATA), ANY_DTYPE, lower_expand, .moves = true},
    {"Tile", IN(DATA, SETTING), OUT(DATA), ANY_DTYPE, lower_tile, .moves = true},
    {"DepthToSpace", IN(DATA), OUT(DATA), ANY_DTYPE, lower_depth_to_space,
     .attributes = block_attributes},
    {"SpaceToDepth", IN(DATA), OUT(DATA), ANY_DTYPE, lower_space_to_depth,
     .attributes = block_attributes},
    {NULL},
};
