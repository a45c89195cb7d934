#include "graph/emit.h"

#include "graph/fold.h"
#include "graph/node.h"

#include <string.h>

bool emit_op_results(struct graph *graph, operator_id op, const node_arg *args, size_t count,
                     struct value *results[MAX_RESULTS]) {
    /* argument_place asserts that the operator knows the name. */
    for (size_t i = 0; i < count; i++) {
        if (args[i].name.length > 0)
            argument_place(&operator_table[op], args[i].name);
    }
    struct node *node = graph_add(graph, &operator_table[op], args, count);
    if (node && fold_node(graph, node, results))
        graph_remove(graph, node);
    else if (node)
        memcpy(results, node->results, node->result_count * sizeof(struct value *));
    return node && !graph_failed(graph);
}

struct value *emit_op(struct graph *graph, operator_id op, const node_arg *args, size_t count) {
    struct value *results[MAX_RESULTS];
    return emit_op_results(graph, op, args, count, results) ? results[0] : NULL;
}

integers lengths_of(const td_tensor *tensor) {
    integers shape = {tensor->rank};
    memcpy(shape.items, tensor->shape, (size_t)tensor->rank * sizeof *shape.items);
    return shape;
}

integers axes_between(int first, int last) {
    integers axes = {0};
    for (int axis = first; axis < last; axis++)
        axes.items[axes.count++] = axis;
    return axes;
}

static bool same_integers(integers a, integers b) {
    return a.count == b.count && memcmp(a.items, b.items, (size_t)a.count * sizeof *a.items) == 0;
}

static node_arg with_list(struct graph *graph, const char *name, const integers *list) {
    return with_integers(graph, name, list->items, (size_t)list->count);
}

struct value *emit_scalar(struct graph *graph, td_dtype dtype, double number) {
    if (dtype == TD_FLOAT32)
        return graph_literal(graph, &(td_tensor){TD_FLOAT32, .data = &(float){(float)number}});
    return emit_cast(graph, graph_literal(graph, &(td_tensor){TD_FLOAT64, .data = &number}), dtype);
}

/* As a running sum of ones, a long range takes no memory until its plan has been admitted. */
struct value *emit_iota(struct graph *graph, int64_t count) {
    struct value *one = graph_literal(graph, &(td_tensor){TD_INT64, .data = &(int64_t){1}});
    struct value *ones = emit_expand(graph, one, LIST_OF(count));
    return emit_op(
        graph, OP_cumsum,
        ARGS(WITH_VALUE("x", ones), WITH_INTEGER("axis", 0), WITH_BOOL("exclusive", true)));
}

struct value *emit_positions(struct graph *graph, int64_t count, int axis, int rank) {
    integers shape = {rank};
    for (int i = 0; i < rank; i++)
        shape.items[i] = i == axis ? count : 1;
    return emit_reshape(graph, emit_iota(graph, count), shape);
}

struct value *emit_unary(struct graph *graph, operator_id kernel, struct value *x) {
    return emit_op(graph, kernel, ARGS(WITH_VALUE("x", x)));
}

struct value *emit_binary(struct graph *graph, operator_id kernel, struct value *a,
                          struct value *b) {
    return emit_op(graph, kernel, ARGS(WITH_VALUE("a", a), WITH_VALUE("b", b)));
}

struct value *emit_with_number(struct graph *graph, operator_id kernel, struct value *a, double b) {
    return a ? emit_binary(graph, kernel, a, emit_scalar(graph, a->tensor.dtype, b)) : NULL;
}

struct value *emit_where(struct graph *graph, struct value *condition, struct value *a,
                         struct value *b) {
    return emit_op(
        graph, OP_where,
        ARGS(WITH_VALUE("condition", condition), WITH_VALUE("a", a), WITH_VALUE("b", b)));
}

struct value *emit_clip(struct graph *graph, struct value *x, double low, double high) {
    return emit_op(graph, OP_clip,
                   ARGS(WITH_VALUE("x", x), WITH_NUMBER("min", low), WITH_NUMBER("max", high)));
}

struct value *emit_reduce(struct graph *graph, operator_id kernel, struct value *x, integers axes,
                          bool keepdims) {
    if (!x)
        return NULL;
    /* An empty list of axes reduces nothing here, but everything in the operator. So that case
     * reduces a new axis of length 1. */
    integers shape = lengths_of(&x->tensor);
    bool alone = axes.count == 0;
    if (alone) {
        x = emit_reshape(graph, x, LIST_OF(td_tensor_count(&x->tensor), 1));
        axes = LIST_OF(1);
    }
    struct value *y = emit_op(
        graph, kernel,
        ARGS(WITH_VALUE("x", x), with_list(graph, "axes", &axes), WITH_BOOL("keepdims", keepdims)));
    return alone ? emit_reshape(graph, y, shape) : y;
}

struct value *emit_cast(struct graph *graph, struct value *x, td_dtype dtype) {
    if (!x || x->tensor.dtype == dtype)
        return x;
    return emit_op(graph, OP_cast,
                   ARGS(WITH_VALUE("x", x), WITH_TEXT("dtype", td_dtype_name(dtype)),
                        WITH_BOOL("truncate", true)));
}

struct value *emit_saturated(struct graph *graph, struct value *x, td_dtype dtype) {
    if (!x || x->tensor.dtype == dtype)
        return x;
    return emit_op(graph, OP_cast,
                   ARGS(WITH_VALUE("x", x), WITH_TEXT("dtype", td_dtype_name(dtype))));
}

struct value *emit_for_kernel(struct graph *graph, operator_id kernel, struct value *x) {
    return !x || operator_table[kernel].builds[graph->isa][x->tensor.dtype]
               ? x
               : emit_cast(graph, x, TD_FLOAT64);
}

static struct value *emit_with_shape(struct graph *graph, operator_id kernel, struct value *x,
                                     integers shape) {
    if (!x || same_integers(lengths_of(&x->tensor), shape))
        return x;
    return emit_op(graph, kernel, ARGS(WITH_VALUE("x", x), with_list(graph, "shape", &shape)));
}

struct value *emit_reshape(struct graph *graph, struct value *x, integers shape) {
    return emit_with_shape(graph, OP_reshape, x, shape);
}

struct value *emit_expand(struct graph *graph, struct value *x, integers shape) {
    return emit_with_shape(graph, OP_expand, x, shape);
}

struct value *emit_permute(struct graph *graph, struct value *x, integers axes) {
    if (!x || same_integers(axes_between(0, x->tensor.rank), axes))
        return x;
    return emit_op(graph, OP_permute, ARGS(WITH_VALUE("x", x), with_list(graph, "axes", &axes)));
}

struct value *emit_move_axis(struct graph *graph, struct value *x, int from, int to) {
    integers axes = {x ? x->tensor.rank : 0};
    for (int i = 0, other = 0; i < axes.count; i++) {
        other += other == from;
        axes.items[i] = i == to ? from : other++;
    }
    return emit_permute(graph, x, axes);
}

struct value *emit_slice(struct graph *graph, struct value *x, int axis, int64_t start,
                         int64_t count, int64_t step) {
    if (count <= 1)
        step = 1;
    if (count == 0)
        start = 0;
    if (!x || (start == 0 && step == 1 && count == x->tensor.shape[axis]))
        return x;
    int64_t last = start + (count - 1) * step;
    return emit_op(graph, OP_slice,
                   ARGS(WITH_VALUE("x", x), WITH_INTEGER("axis", axis),
                        WITH_INTEGER("start", step > 0 ? start : last),
                        WITH_INTEGER("stop", (step > 0 ? last : start) + 1),
                        WITH_INTEGER("step", step)));
}

struct value *emit_gather(struct graph *graph, struct value *x, struct value *indices, int axis) {
    return emit_op(
        graph, OP_gather,
        ARGS(WITH_VALUE("x", x), WITH_VALUE("indices", indices), WITH_INTEGER("axis", axis)));
}

struct value *emit_concat(struct graph *graph, struct value *const *values, size_t count,
                          int axis) {
    if (count == 1)
        return values[0];
    return emit_op(graph, OP_concat,
                   ARGS(WITH_VALUES("tensors", values, count), WITH_INTEGER("axis", axis)));
}

struct value *emit_filled(struct graph *graph, td_dtype dtype, double number, integers shape) {
    return emit_expand(graph, emit_scalar(graph, dtype, number), shape);
}

struct value *emit_padded_slice(struct graph *graph, struct value *x, int axis, range elements,
                                double fill) {
    if (!x)
        return NULL;
    range inside = overlap_of(elements, (range){0, x->tensor.shape[axis]});
    integers before = lengths_of(&x->tensor), after = before;
    before.items[axis] = clamp(-elements.first, 0, length_of(elements));
    after.items[axis] = length_of(elements) - before.items[axis] - length_of(inside);
    struct value *parts[3];
    size_t count = 0;
    if (before.items[axis] > 0)
        parts[count++] = emit_filled(graph, x->tensor.dtype, fill, before);
    parts[count++] = emit_slice(graph, x, axis, inside.first, length_of(inside), 1);
    if (after.items[axis] > 0)
        parts[count++] = emit_filled(graph, x->tensor.dtype, fill, after);
    return emit_concat(graph, parts, count, axis);
}

static int take_last_flag(bool flags[TD_MAX_RANK], int rank) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (flags[axis]) {
            flags[axis] = false;
            return axis;
        }
    }
    return -1;
}

bool next_plane_axes(bool flags[TD_MAX_RANK], int rank, plane_axes *axes) {
    int width = take_last_flag(flags, rank), height = take_last_flag(flags, rank);
    if (width < 0)
        return false;
    if (height < 0) {
        height = width == rank - 1 ? rank - 2 : width;
        width = rank - 1;
    }
    *axes = (plane_axes){height, width, .there = {rank}, .back = {rank}};
    for (int axis = 0, others = 0; axis < rank; axis++) {
        int place = axis == width ? rank - 1 : axis == height ? rank - 2 : others++;
        axes->there.items[place] = axis;
        axes->back.items[axis] = place;
    }
    return true;
}

struct value *emit_to_planes(struct graph *graph, struct value *x, const plane_axes *axes) {
    if (x && axes->height < 0)
        return emit_reshape(graph, x, LIST_OF(1, x->tensor.shape[0]));
    return emit_permute(graph, x, axes->there);
}

struct value *emit_from_planes(struct graph *graph, struct value *x, const plane_axes *axes) {
    if (x && axes->height < 0)
        return emit_reshape(graph, x, LIST_OF(x->tensor.shape[1]));
    return emit_permute(graph, x, axes->back);
}
