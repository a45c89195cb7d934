/* The operators that write elements at indices. */
#include "graph/onnx/operators/table.h"

/* In the order of the attribute's choices. */
enum { NONE, ADD, MUL, MAX, MIN, MEAN };

static struct value *emit_scatter(struct graph *graph, struct value *x, struct value *indices,
                                  struct value *updates, int axis, int64_t reduction) {
    static const char *const reductions[] = {"none", "sum", "prod", "amax", "amin"};
    return emit_op(graph, OP_scatter,
                   ARGS(WITH_VALUE("x", emit_for_kernel(graph, OP_scatter, x)),
                        WITH_VALUE("indices", indices),
                        WITH_VALUE("updates", emit_for_kernel(graph, OP_scatter, updates)),
                        WITH_INTEGER("axis", axis), WITH_TEXT("reduce", reductions[reduction])));
}

/* The element of x counts towards a mean, and that of integers is rounded down. */
static struct value *emit_reduction(struct onnx_call *call, struct value *x, struct value *indices,
                                    struct value *updates, int axis) {
    struct graph *graph = call->graph;
    int64_t reduction = call_integer(call, "reduction", NONE);
    td_dtype dtype = call->node->dtype;
    /* Narrow integers wrap, where a cast from floats would saturate. */
    if (DTYPE_BIT(dtype) & NARROW_INTEGER_DTYPES) {
        x = emit_cast(graph, x, TD_INT32);
        updates = emit_cast(graph, updates, TD_INT32);
    }
    if (graph_failed(graph))
        return NULL;
    if (reduction != MEAN)
        return emit_cast(graph, emit_scatter(graph, x, indices, updates, axis, reduction), dtype);
    bool is_float = DTYPE_BIT(dtype) & (FLOAT_DTYPES | DTYPE_BIT(TD_FLOAT16));
    td_dtype wide = is_float ? TD_FLOAT64 : TD_INT64;
    struct value *sums = emit_scatter(graph, emit_cast(graph, x, wide), indices,
                                      emit_cast(graph, updates, wide), axis, ADD);
    struct value *counts =
        emit_scatter(graph, emit_filled(graph, wide, 1, lengths_of(&x->tensor)), indices,
                     emit_filled(graph, wide, 1, lengths_of(&updates->tensor)), axis, ADD);
    if (!is_float)
        sums = emit_binary(graph, OP_sub, sums, emit_binary(graph, OP_remainder, sums, counts));
    return emit_cast(graph, emit_binary(graph, OP_div, sums, counts), dtype);
}

static struct value *lower_scatter_elements(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    int axis = call_axis(call, call_integer(call, "axis", 0), x->tensor.rank);
    return emit_reduction(call, x, call->inputs[1], call->inputs[2], axis);
}

/* For a reduction, each tuple of indices picks the number of its slice. */
static struct value *lower_scatter_nd(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0], *indices = call->inputs[1], *updates = call->inputs[2];
    struct value *replaced = emit_op(
        graph, OP_scatter_nd,
        ARGS(WITH_VALUE("x", x), WITH_VALUE("indices", indices), WITH_VALUE("updates", updates)));
    if (!replaced || call_integer(call, "reduction", NONE) == NONE)
        return replaced;
    /* That node has checked the shapes, and is pruned. */
    integers leading = lengths_of(&x->tensor);
    leading.count = (int)indices->tensor.shape[indices->tensor.rank - 1];
    int64_t slices = td_axes_count(&x->tensor, 0, leading.count);
    int64_t size = td_axes_count(&x->tensor, leading.count, x->tensor.rank);
    integers shape = LIST_OF(td_axes_count(&indices->tensor, 0, indices->tensor.rank - 1), size);
    struct value *numbers =
        emit_op(graph, OP_gather_nd,
                ARGS(WITH_VALUE("x", emit_reshape(graph, emit_iota(graph, slices), leading)),
                     WITH_VALUE("indices", indices)));
    numbers = emit_expand(graph, emit_reshape(graph, numbers, LIST_OF(shape.items[0], 1)), shape);
    struct value *y = emit_reduction(call, emit_reshape(graph, x, LIST_OF(slices, size)), numbers,
                                     emit_reshape(graph, updates, shape), 0);
    return emit_reshape(graph, y, lengths_of(&x->tensor));
}

/* The shape that a pool with the node's window takes to that of input 0, in any number of axes. */
static integers unpooled_shape(struct onnx_call *call) {
    integers shape = lengths_of(&call->inputs[0]->tensor);
    integer_list kernel = call_list(call, "kernel_shape"), strides = call_list(call, "strides");
    integer_list pads = call_list(call, "pads");
    size_t count = kernel.count;
    bool is_valid = count + 2 == (size_t)shape.count &&
                    (!strides.count || strides.count == count) &&
                    (!pads.count || pads.count == 2 * count);
    for (size_t i = 0; is_valid && i < count; i++) {
        __int128 stride = strides.count ? strides.items[i] : 1;
        __int128 padding = pads.count ? (__int128)pads.items[i] + pads.items[count + i] : 0;
        __int128 length = (shape.items[2 + i] - 1) * stride + kernel.items[i] - padding;
        is_valid = stride > 0 && length >= 0 && length <= TD_MAX_COUNT;
        shape.items[2 + i] = (int64_t)length;
    }
    if (!is_valid)
        call_invalid(call, "kernel_shape, strides and pads do not fit %s",
                     td_shape_phrase(&call->inputs[0]->tensor).string);
    return shape;
}

/* The indices count the elements of the whole result. */
static struct value *lower_max_unpool(struct onnx_call *call) {
    struct graph *graph = call->graph;
    const td_tensor *x = &call->inputs[0]->tensor;
    struct value *y = emit_filled(graph, x->dtype, 0,
                                  call->inputs[2] ? call_shape(call, 2, 0) : unpooled_shape(call));
    if (!y)
        return NULL;
    integers flat = LIST_OF(td_tensor_count(x));
    struct value *filled =
        emit_scatter(graph, emit_reshape(graph, y, LIST_OF(td_tensor_count(&y->tensor))),
                     emit_reshape(graph, call->inputs[1], flat),
                     emit_reshape(graph, call->inputs[0], flat), 0, NONE);
    return emit_reshape(graph, filled, lengths_of(&y->tensor));
}

/* clang-format off */
#define REDUCTION_ATTRIBUTE \
    {"reduction", ONNX_STRING, CHOICES("none", "add", "mul", "max", "min", "mean")}
/* clang-format on */

const struct onnx_operator onnx_scatter_operators[] = {
    {"ScatterElements", IN(DATA, INDICES, DATA), OUT(DATA), ANY_DTYPE, lower_scatter_elements,
     .attributes = ATTRIBUTES({"axis", ONNX_INT}, REDUCTION_ATTRIBUTE)},
    {"Scatter", IN(DATA, INDICES, DATA), OUT(DATA), ANY_DTYPE, lower_scatter_elements,
     .attributes = ATTRIBUTES({"axis", ONNX_INT})},
    {"ScatterND", IN(DATA, INDICES, DATA), OUT(DATA), ANY_DTYPE, lower_scatter_nd,
     .attributes = ATTRIBUTES(REDUCTION_ATTRIBUTE)},
    {"MaxUnpool", IN(DATA, INDICES, SETTING | MAYBE), OUT(DATA), FLOAT_DTYPES, lower_max_unpool,
     .attributes = ATTRIBUTES({"kernel_shape", ONNX_INTS, .required = true}, {"strides", ONNX_INTS},
                              {"pads", ONNX_INTS})},
    {NULL},
};
