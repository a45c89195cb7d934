#include "graph/onnx/operators/volume.h"

/* Each tap is a few nodes. */
enum { MAX_DEPTH_TAPS = 256 };

struct value *volume_planes(struct graph *graph, struct value *volume) {
    if (!volume)
        return NULL;
    const int64_t *shape = volume->tensor.shape;
    return emit_reshape(graph, emit_move_axis(graph, volume, 2, 1),
                        LIST_OF(shape[0] * shape[2], shape[1], shape[3], shape[4]));
}

struct value *volume_of_planes(struct graph *graph, struct value *planes, int64_t batch,
                               int64_t depth) {
    if (!planes)
        return NULL;
    const int64_t *shape = planes->tensor.shape;
    planes = emit_reshape(graph, planes, LIST_OF(batch, depth, shape[1], shape[2], shape[3]));
    return emit_move_axis(graph, planes, 1, 2);
}

struct value *volume_rows(struct graph *graph, struct value *volume) {
    if (!volume)
        return NULL;
    const int64_t *shape = volume->tensor.shape;
    return emit_reshape(graph, volume, LIST_OF(shape[0], shape[1], shape[2], shape[3] * shape[4]));
}

struct value *volume_of_rows(struct graph *graph, struct value *rows, const struct value *like) {
    if (!rows || !like)
        return NULL;
    const int64_t *shape = rows->tensor.shape, *plane = like->tensor.shape + 3;
    return emit_reshape(graph, rows, LIST_OF(shape[0], shape[1], shape[2], plane[0], plane[1]));
}

struct onnx_window volume_depth(const struct onnx_window *window) {
    return (struct onnx_window){2,
                                window->auto_pad,
                                {window->kernel[DEPTH], 1, 1},
                                {window->stride[DEPTH], 1, 1},
                                {window->dilation[DEPTH], 1, 1},
                                {window->before[DEPTH]},
                                {window->after[DEPTH]}};
}

struct value *volume_depth_taps(struct onnx_call *call, const struct onnx_window *window,
                                struct value *volume) {
    struct graph *graph = call->graph;
    const int64_t depth = volume->tensor.shape[2], stride = window->stride[DEPTH];
    int64_t room =
        window->before[DEPTH] + depth + window->after[DEPTH] - window_span(window, DEPTH);
    if (room < 0)
        return call_invalid(call, "the kernel is deeper than the padded input");
    if (window->kernel[DEPTH] > MAX_DEPTH_TAPS)
        return graph_fail(graph, TD_UNSUPPORTED, "a kernel deeper than %d is not supported",
                          MAX_DEPTH_TAPS);
    struct value *taps[MAX_DEPTH_TAPS];
    for (int64_t tap = 0; tap < window->kernel[DEPTH]; tap++) {
        int64_t first = tap * window->dilation[DEPTH] - window->before[DEPTH];
        range places =
            overlap_of((range){0, room / stride + 1},
                       (range){divide_up(-first, stride), divide_up(depth - first, stride)});
        struct value *inside =
            emit_slice(graph, volume, 2, first + places.first * stride, length_of(places), stride);
        taps[tap] = emit_padded_slice(graph, inside, 2,
                                      (range){-places.first, room / stride + 1 - places.first}, 0);
    }
    return emit_concat(graph, taps, (size_t)window->kernel[DEPTH], 1);
}

struct value *volume_add_taps(struct graph *graph, const struct onnx_window *window,
                              struct value *taps, int64_t depth) {
    if (!taps)
        return NULL;
    const int64_t *shape = taps->tensor.shape, area = shape[3] * shape[4];
    struct onnx_window along = volume_depth(window);
    struct value *columns = emit_reshape(graph, taps, LIST_OF(shape[0], shape[1], shape[2] * area));
    return volume_of_rows(graph, emit_col2im(graph, &along, columns, (int64_t[]){depth, area}),
                          taps);
}
