/* Pools, and Col2Im. */
#include "graph/onnx/operators/table.h"
#include "graph/onnx/operators/window.h"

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

static struct value *lower_pool(struct onnx_call *call) {
    struct onnx_window window;
    if (!window_read(call, call_list(call, "kernel_shape"), &window))
        return NULL;
    operator_id kernel = call->node->op->kernel;
    struct value *x = window_slide_over(call, &window, call->inputs[0]);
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
    return window_output(call->graph, &window, emit_op(call->graph, kernel, args, count));
}

static struct value *lower_global_pool(struct onnx_call *call) {
    struct value *x = call->inputs[0];
    return emit_reduce(call->graph, call->node->op->kernel, x, axes_between(2, x->tensor.rank),
                       true);
}

static struct value *lower_col2im(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *columns = call->inputs[0];
    struct onnx_window window;
    integer_list image = call_integers(call, 1, NULL);
    int64_t size[2] = {1, 1};
    if (!window_read(call, call_integers(call, 2, NULL), &window) ||
        !window_read_axes(call, "image_shape", image, window.rank, 0, size))
        return NULL;
    if (columns->tensor.rank != 3 || !image.count)
        return call_invalid(call, "expected an input of rank 3, and an image's shape");
    struct value *y = emit_op(graph, OP_col2im,
                              ARGS(WITH_VALUE("cols", emit_for_kernel(graph, OP_col2im, columns)),
                                   WITH_PAIR("size", size), WITH_PAIR("kernel", window.kernel),
                                   WITH_WINDOW(&window), WITH_TEXT("layout", "columns")));
    return window_output(graph, &window, emit_cast(graph, y, call->node->dtype));
}

/* Only to refuse three dimensions at the load. */
static bool check_col2im(struct onnx_call *call) {
    struct onnx_window window;
    if (call->inputs[2])
        window_read(call, call_integers(call, 2, NULL), &window);
    return false;
}

/* clang-format off */
#define POOL_ATTRIBUTES \
    WINDOW_ATTRIBUTES, {"kernel_shape", ONNX_INTS, .required = true, .per_axis = true}, \
    {"ceil_mode", ONNX_INT}
/* clang-format on */

const struct onnx_operator onnx_pool_operators[] = {
    {"MaxPool", IN(DATA), OUT(DATA), FLOAT_DTYPES | DTYPE_BIT(TD_UINT8), lower_pool, OP_max_pool,
     ATTRIBUTES(POOL_ATTRIBUTES, {"storage_order", ONNX_INT})},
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
