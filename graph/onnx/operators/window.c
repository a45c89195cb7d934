#include "graph/onnx/operators/window.h"

int64_t window_length(const td_tensor *tensor, int axis) {
    int place = tensor->rank - (axis == DEPTH ? 3 : 2 - axis);
    return place >= 2 ? tensor->shape[place] : 1;
}

bool window_read_axes(struct onnx_call *call, const char *name, integer_list list,
                      const struct onnx_window *window, int64_t least, int64_t items[WINDOW_AXES]) {
    if (list.count && list.count != (size_t)window->rank)
        return call_invalid(call, "%s: expected %d numbers, got %zu", name, window->rank,
                            list.count);
    for (size_t i = 0; i < list.count; i++) {
        if (list.items[i] < least || list.items[i] > TD_MAX_COUNT)
            return call_invalid(call, "%s: expected numbers from %" PRId64 " to 2^40, got %" PRId64,
                                name, least, list.items[i]);
        items[window_axis_at(window, (int)i)] = list.items[i];
    }
    return true;
}

static bool read_pads(struct onnx_call *call, struct onnx_window *window) {
    integer_list pads = call_list(call, "pads");
    size_t rank = (size_t)window->rank;
    if (!pads.count || window->auto_pad != PAD_NOTSET)
        return true;
    if (pads.count != 2 * rank)
        return call_invalid(call, "pads: expected %zu numbers, got %zu", 2 * rank, pads.count);
    return window_read_axes(call, "pads", (integer_list){rank, pads.items}, window, 0,
                            window->before) &&
           window_read_axes(call, "pads", (integer_list){rank, pads.items + rank}, window, 0,
                            window->after);
}

bool window_read(struct onnx_call *call, integer_list kernel, struct onnx_window *window) {
    if (kernel.count == 0)
        return call_invalid(call, "the kernel has no spatial axis");
    if (kernel.count > WINDOW_AXES)
        return graph_fail(call->graph, TD_UNSUPPORTED,
                          "%zu dimensions are not supported, only 1 to 3", kernel.count);
    int rank = (int)kernel.count;
    int64_t padding = call_integer(call, "auto_pad", PAD_NOTSET); /* the last choice is empty */
    *window = (struct onnx_window){rank,
                                   padding > PAD_SAME_LOWER ? PAD_NOTSET : (auto_pad)padding,
                                   {1, 1, 1},
                                   {1, 1, 1},
                                   {1, 1, 1}};
    return window_read_axes(call, "kernel", kernel, window, 1, window->kernel) &&
           window_read_axes(call, "strides", call_list(call, "strides"), window, 1,
                            window->stride) &&
           window_read_axes(call, "dilations", call_list(call, "dilations"), window, 1,
                            window->dilation) &&
           read_pads(call, window);
}

int64_t window_span(const struct onnx_window *window, int axis) {
    return capped_product(window->kernel[axis] - 1, window->dilation[axis]) + 1;
}

int64_t window_full_length(const struct onnx_window *window, const td_tensor *x, int axis) {
    return capped_product(window_length(x, axis), window->stride[axis]) - window->stride[axis] +
           window_span(window, axis);
}

void window_split_padding(struct onnx_window *window, int axis, int64_t total) {
    total = larger(total, 0);
    window->before[axis] = window->auto_pad == PAD_SAME_UPPER ? total / 2 : total - total / 2;
    window->after[axis] = total - window->before[axis];
}

struct value *window_input(struct onnx_call *call, const struct onnx_window *window,
                           struct value *x) {
    const int64_t *shape = x->tensor.shape;
    if (x->tensor.rank != 2 + window->rank)
        return call_invalid(call, "expected an input of rank %d, got %s", 2 + window->rank,
                            td_shape_phrase(&x->tensor).string);
    return window->rank > 1
               ? x
               : emit_reshape(call->graph, x, LIST_OF(shape[0], shape[1], 1, shape[2]));
}

struct value *window_slide_over(struct onnx_call *call, struct onnx_window *window,
                                struct value *x) {
    x = window_input(call, window, x);
    for (int axis = 0; x && window->auto_pad >= PAD_SAME_UPPER && axis < WINDOW_AXES; axis++) {
        int64_t length = window_length(&x->tensor, axis), stride = window->stride[axis];
        int64_t last_start = (divide_up(length, stride) - 1) * stride;
        window_split_padding(window, axis, last_start + window_span(window, axis) - length);
    }
    return x;
}

struct value *window_output(struct graph *graph, const struct onnx_window *window,
                            struct value *y) {
    if (!y || window->rank > 1)
        return y;
    const int64_t *shape = y->tensor.shape;
    return emit_reshape(graph, y, LIST_OF(shape[0], shape[1], shape[3]));
}

struct value *emit_col2im(struct graph *graph, const struct onnx_window *window,
                          struct value *columns, const int64_t *size) {
    return emit_op(graph, OP_col2im,
                   ARGS(WITH_VALUE("cols", columns), WITH_PAIR("size", size),
                        WITH_PAIR("kernel", window->kernel), WITH_WINDOW(window),
                        WITH_TEXT("layout", "columns")));
}
