/* Pools, and Col2Im. */
#include "graph/onnx/operators/table.h"
#include "graph/onnx/operators/volume.h"

/* A kernel that is longer than the padded axis by less than a stride still gives one window, in
 * ONNX Runtime and in Paddle. It covers the whole axis. */
static void shorten_kernel(struct onnx_window *window, const struct value *x) {
    for (int axis = 0; x && axis < 2; axis++) {
        int64_t length = window->before[axis] + x->tensor.shape[2 + axis] + window->after[axis];
        int64_t excess = window->kernel[axis] - length;
        if (window->dilation[axis] == 1 && excess > 0 && excess < window->stride[axis])
            window->kernel[axis] = length;
    }
}

/* `indices` is NULL, or gets the place of each maximum in its plane. */
static struct value *emit_pool(struct onnx_call *call, struct onnx_window window, struct value *x,
                               struct value **indices) {
    struct graph *graph = call->graph;
    operator_id kernel = call->node->op->kernel;
    bool ceil_mode = call_integer(call, "ceil_mode", 0) && window.auto_pad < PAD_SAME_UPPER;
    bool counts_padding = call_integer(call, "count_include_pad", 0) != 0;
    if (!counts_padding)
        shorten_kernel(&window, x);
    node_arg args[] = {
        WITH_VALUE("x", x),
        WITH_PAIR("kernel", window.kernel),
        WITH_WINDOW(&window),
        WITH_BOOL("ceil_mode", ceil_mode),
        WITH_BOOL("empty_windows", true),
        WITH_BOOL("count_include_pad", counts_padding),
    };
    size_t count = sizeof args / sizeof *args - (kernel == OP_max_pool);
    struct value *y = emit_op(graph, kernel, args, count);
    if (indices) {
        args[0] = WITH_VALUE("x", emit_for_kernel(graph, OP_max_pool_indices, x));
        *indices = emit_op(graph, OP_max_pool_indices, args, count - 1);
    }
    return y;
}

/* Pools the planes, and then the depth. A maximum's plane comes from the second pool, and its place
 * in that plane from the first. */
static struct value *emit_volume_pool(struct onnx_call *call, const struct onnx_window *window,
                                      struct value *x, struct value **indices) {
    struct graph *graph = call->graph;
    const int64_t *shape = x->tensor.shape;
    struct value *within = NULL, *planes = volume_planes(graph, x);
    planes = emit_pool(call, *window, planes, indices ? &within : NULL);
    planes = volume_of_planes(graph, planes, shape[0], shape[2]);
    struct value *rows = emit_pool(call, volume_depth(window), volume_rows(graph, planes), indices);
    if (indices && *indices) {
        int64_t area = rows->tensor.shape[3];
        within = emit_reshape(graph, volume_of_planes(graph, within, shape[0], shape[2]),
                              LIST_OF(shape[0], shape[1], shape[2] * area));
        struct value *at = emit_reshape(graph, *indices,
                                        LIST_OF(shape[0], shape[1], rows->tensor.shape[2] * area));
        within = emit_op(
            graph, OP_gather_elements,
            ARGS(WITH_VALUE("x", within), WITH_VALUE("indices", at), WITH_INTEGER("axis", 2)));
        at = emit_with_number(graph, OP_div, at, (double)area);
        at = emit_with_number(graph, OP_mul, at, (double)(shape[3] * shape[4]));
        *indices = emit_binary(graph, OP_add, at, within);
    }
    return volume_of_rows(graph, rows, planes);
}

/* ONNX's indices count the elements of the whole input. With storage_order, the first spatial axis
 * is the innermost. */
static struct value *emit_whole_indices(struct onnx_call *call, struct value *indices,
                                        const td_tensor *pooled) {
    struct graph *graph = call->graph;
    const td_tensor *x = &call->inputs[0]->tensor;
    int64_t channels = x->shape[0] * x->shape[1];
    indices = emit_reshape(graph, indices, LIST_OF(channels, td_axes_count(pooled, 2, x->rank)));
    struct value *whole = emit_positions(graph, channels, 0, 2);
    bool is_reversed = call_integer(call, "storage_order", 0) != 0;
    for (int axis = x->rank - 1; is_reversed && axis > 2; axis--) {
        double length = (double)x->shape[axis];
        whole = emit_binary(graph, OP_add, emit_with_number(graph, OP_mul, whole, length),
                            emit_with_number(graph, OP_remainder, indices, length));
        indices = emit_with_number(graph, OP_div, indices, length);
    }
    whole = emit_with_number(graph, OP_mul, whole,
                             (double)td_axes_count(x, 2, is_reversed ? 3 : x->rank));
    return emit_reshape(graph, emit_binary(graph, OP_add, whole, indices), lengths_of(pooled));
}

static struct value *lower_pool(struct onnx_call *call) {
    struct onnx_window window;
    struct value *x, *indices = NULL;
    if (!window_read(call, call_list(call, "kernel_shape"), &window) ||
        !(x = window_slide_over(call, &window, call->inputs[0])))
        return NULL;
    struct value **wanted =
        call->node->output_count > 1 && call->node->outputs[1] ? &indices : NULL;
    struct value *y = window.rank == WINDOW_AXES
                          ? emit_volume_pool(call, &window, x, wanted)
                          : window_output(call->graph, &window, emit_pool(call, window, x, wanted));
    if (y && wanted)
        call->outputs[1] = emit_whole_indices(call, indices, &y->tensor);
    return y;
}

static struct value *lower_global_pool(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    return emit_reduce(call->graph, call->node->op->kernel, x, axes_between(2, x->tensor.rank),
                       true);
}

/* Adds up the patches in each plane, and then the planes. */
static struct value *emit_col2volume(struct graph *graph, const struct onnx_window *window,
                                     struct value *columns, const int64_t size[WINDOW_AXES]) {
    if (!columns)
        return NULL;
    const int64_t *shape = columns->tensor.shape;
    int64_t padded = window->before[DEPTH] + size[DEPTH] + window->after[DEPTH];
    int64_t places = larger(padded - window_span(window, DEPTH), 0) / window->stride[DEPTH] + 1;
    columns = emit_reshape(graph, columns, LIST_OF(shape[0], shape[1], places, shape[2] / places));
    struct value *planes = emit_col2im(graph, window, emit_move_axis(graph, columns, 2, 1), size);
    return volume_add_taps(graph, window, emit_move_axis(graph, planes, 1, 2), size[DEPTH]);
}

static struct value *lower_col2im(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct onnx_window window;
    integer_list image = call_integers(call, 1, NULL);
    int64_t size[WINDOW_AXES] = {1, 1, 1};
    if (!window_read(call, call_integers(call, 2, NULL), &window) ||
        !window_read_axes(call, "image_shape", image, &window, 0, size))
        return NULL;
    if (call->inputs[0]->tensor.rank != 3 || !image.count)
        return call_invalid(call, "expected an input of rank 3, and an image's shape");
    struct value *columns = emit_for_kernel(graph, OP_col2im, call->inputs[0]);
    struct value *y =
        (window.rank == WINDOW_AXES ? emit_col2volume : emit_col2im)(graph, &window, columns, size);
    return window_output(graph, &window, emit_cast(graph, y, call->node->dtype));
}

/* Only to refuse four dimensions at the load. */
static bool check_col2im(struct onnx_call *call) {
    struct onnx_window window;
    if (call->inputs[2])
        window_read(call, call_integers(call, 2, NULL), &window);
    return false;
}

const struct onnx_operator onnx_pool_operators[] = {
    {"MaxPool", IN(DATA), OUT(DATA, INDICES), FLOAT_DTYPES | DTYPE_BIT(TD_UINT8), lower_pool,
     OP_max_pool, ATTRIBUTES(POOL_ATTRIBUTES, {"storage_order", ONNX_INT})},
    {"AveragePool", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_pool, OP_avg_pool,
     ATTRIBUTES(POOL_ATTRIBUTES, {"count_include_pad", ONNX_INT})},
    {"GlobalAveragePool", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_global_pool, OP_mean},
    {"GlobalMaxPool", IN(DATA), OUT(DATA), FLOAT_DTYPES, lower_global_pool, OP_amax},
    {"Col2Im", IN(DATA, SETTING, SETTING), OUT(DATA), NUMBER_DTYPES | BOOL_DTYPE, lower_col2im,
     .attributes = ATTRIBUTES({"strides", ONNX_INTS, .per_axis = true},
                              {"dilations", ONNX_INTS, .per_axis = true}, {"pads", ONNX_INTS}),
     check_col2im},
    {NULL},
};
