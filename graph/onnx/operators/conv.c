/* Convolutions. A constant float32 weight is packed at the load, and its layer runs in NHWC. */
#include "graph/onnx/operators/table.h"
#include "graph/onnx/operators/window.h"

static bool read_window(struct onnx_call *call, struct onnx_window *window) {
    const td_tensor *weight = call_weight(call);
    integer_list kernel = {(size_t)larger(weight->rank - 2, 0), weight->shape + 2};
    integer_list declared = call_list(call, "kernel_shape");
    if (!window_read(call, kernel, window))
        return false;
    if (declared.count &&
        (declared.count != kernel.count ||
         memcmp(declared.items, kernel.items, kernel.count * sizeof *kernel.items) != 0))
        return call_invalid(call, "kernel_shape does not match the weight, which is %s",
                            td_shape_phrase(weight).string);
    int64_t groups = call_integer(call, "group", 1);
    if (groups < 1 || groups > TD_MAX_COUNT || weight->shape[0] % groups != 0)
        return call_invalid(call, "the weight, %s, does not make %" PRId64 " groups",
                            td_shape_phrase(weight).string, groups);
    return true;
}

/* Reads the window too, and says whether the weight can be packed. */
static bool is_packable(struct onnx_call *call, struct onnx_window *window) {
    const struct value *weight = call->inputs[1];
    return weight && read_window(call, window) && weight->tensor.dtype == TD_FLOAT32 &&
           td_tensor_count(&weight->tensor) > 0;
}

static bool check_channels(struct onnx_call *call, const struct value *x, int64_t channels) {
    if (x && x->tensor.shape[1] != channels)
        return call_invalid(call, "the weight, %s, takes %" PRId64 " channels, but the input is %s",
                            td_shape_phrase(call_weight(call)).string, channels,
                            td_shape_phrase(&call->inputs[0]->tensor).string);
    return x;
}

static struct value *emit_weight_planes(struct graph *graph, struct value *weight) {
    if (!weight || weight->tensor.rank == 4)
        return weight;
    const int64_t *shape = weight->tensor.shape;
    return emit_reshape(graph, weight, LIST_OF(shape[0], shape[1], 1, shape[2]));
}

static struct value *pack_filters(struct graph *graph, struct value *weight, pair groups,
                                  gemm_operands operands) {
    return emit_op(graph, OP_pack_filters,
                   ARGS(WITH_VALUE("weight", emit_weight_planes(graph, weight)),
                        WITH_INTEGER("groups", groups.height), WITH_OPERANDS(operands)));
}

static struct value *emit_packed_conv(struct onnx_call *call, struct value *x, int64_t filters,
                                      const struct onnx_window *window, struct value *bias) {
    return emit_op(call->graph, OP_conv_nhwc,
                   ARGS(WITH_VALUE("x", x), WITH_VALUE("weight", call->inputs[1]),
                        WITH_INTEGER("filters", filters), WITH_PAIR("kernel", window->kernel),
                        WITH_WINDOW(window), WITH_OPERANDS(call->node->operands),
                        WITH_INTEGER("groups", call_integer(call, "group", 1)),
                        WITH_VALUE("bias", bias)));
}

static bool prepare_conv(struct onnx_call *call) {
    struct onnx_window window;
    if (!is_packable(call, &window))
        return false;
    /* A first layer is quickest with floats. */
    const int64_t *shape = call_weight(call)->shape, groups = call_integer(call, "group", 1);
    return call_pack(call, pack_filters, (pair){groups}, shape[1] > 4 ? shape[0] / groups : 0);
}

static struct value *lower_conv(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct onnx_window window;
    if (!read_window(call, &window))
        return NULL;
    const td_tensor *weight = call_weight(call);
    int64_t groups = call_integer(call, "group", 1);
    struct value *x = window_slide_over(call, &window, call->inputs[0]), *y;
    if (!check_channels(call, x, capped_product(weight->shape[1], groups)))
        return NULL;
    if (call->node->unpacked)
        y = emit_packed_conv(call, x, weight->shape[0], &window, call->inputs[2]);
    else
        y = emit_op(graph, OP_conv,
                    ARGS(WITH_VALUE("x", x),
                         WITH_VALUE("weight", emit_weight_planes(graph, call->inputs[1])),
                         WITH_VALUE("bias", call->inputs[2]), WITH_WINDOW(&window),
                         WITH_INTEGER("groups", groups)));
    return window_output(graph, &window, y);
}

/* A transposed convolution whose kernel is a multiple of its stride is a plain one: it has a filter
 * for each output channel and each place within a block of stride x stride output pixels, and a
 * kernel that many times smaller, reversed. From [C, O, KH, KW], this makes those filters. */
static struct value *pack_block_filters(struct graph *graph, struct value *weight, pair stride,
                                        gemm_operands operands) {
    if (!(weight = emit_weight_planes(graph, weight)))
        return NULL;
    const int64_t *shape = weight->tensor.shape;
    int64_t height = shape[2] / stride.height, width = shape[3] / stride.width;
    struct value *blocks = emit_reshape(
        graph, weight, LIST_OF(shape[0], shape[1], height, stride.height, width, stride.width));
    blocks = emit_permute(graph, blocks, LIST_OF(3, 5, 1, 0, 2, 4));
    blocks = emit_slice(graph, blocks, 4, height - 1, height, -1);
    blocks = emit_slice(graph, blocks, 5, width - 1, width, -1);
    int64_t filters = stride.height * stride.width * shape[1];
    blocks = emit_reshape(graph, blocks, LIST_OF(filters, shape[0], height, width));
    return pack_filters(graph, blocks, (pair){1}, operands);
}

static bool prepare_conv_transpose(struct onnx_call *call) {
    struct onnx_window window;
    if (!is_packable(call, &window) || call_integer(call, "group", 1) != 1)
        return false;
    for (int axis = 0; axis < 2; axis++) {
        if (window.dilation[axis] != 1 || window.kernel[axis] % window.stride[axis] != 0)
            return false;
    }
    return call_pack(call, pack_block_filters, (pair){window.stride[0], window.stride[1]},
                     call_weight(call)->shape[1] * window.stride[0] * window.stride[1]);
}

/* Before its pads are cropped, a transposed convolution has this length. */
static int64_t full_length(const struct onnx_window *window, const struct value *x, int axis) {
    int64_t length = x->tensor.shape[2 + axis];
    return capped_product(length, window->stride[axis]) - window->stride[axis] +
           window_span(window, axis);
}

/* Gives the result's height and width. Unless they follow from the pads, it sets those. */
static bool fit_transposed(struct onnx_call *call, struct onnx_window *window,
                           const struct value *x, int64_t size[2]) {
    int64_t extra[2] = {0, 0}, wanted[2] = {1, 1};
    integer_list shape = call_list(call, "output_shape");
    if (shape.count == (size_t)window->rank + 2)
        shape = (integer_list){shape.count - 2, shape.items + 2};
    if (!window_read_axes(call, "output_padding", call_list(call, "output_padding"), window->rank,
                          0, extra) ||
        !window_read_axes(call, "output_shape", shape, window->rank, 1, wanted))
        return false;
    for (int axis = 0; axis < 2; axis++) {
        int64_t length = full_length(window, x, axis) + extra[axis];
        size[axis] = length - window->before[axis] - window->after[axis];
        if (shape.count || window->auto_pad >= PAD_SAME_UPPER) {
            size[axis] = shape.count
                             ? wanted[axis]
                             : capped_product(x->tensor.shape[2 + axis], window->stride[axis]);
            window_split_padding(window, axis, length - size[axis]);
        }
        if (size[axis] < 1)
            return call_invalid(call, "the pads leave nothing of the result");
    }
    return true;
}

/* These two give at least the full result, and as much more as `size` needs. */
static struct value *emit_by_blocks(struct onnx_call *call, const struct onnx_window *window,
                                    struct value *x, const int64_t size[2]) {
    struct graph *graph = call->graph;
    const int64_t *stride = window->stride, channels = call_weight(call)->shape[1];
    struct onnx_window plain = {.stride = {1, 1}, .dilation = {1, 1}};
    for (int axis = 0; axis < 2; axis++) {
        int64_t beyond = window->before[axis] + size[axis] - full_length(window, x, axis);
        plain.kernel[axis] = window->kernel[axis] / stride[axis];
        plain.before[axis] = plain.kernel[axis] - 1;
        plain.after[axis] = plain.before[axis] + divide_up(larger(beyond, 0), stride[axis]);
    }
    int64_t places = stride[0] * stride[1];
    struct value *bias = emit_reshape(graph, call->inputs[2], LIST_OF(channels));
    bias = emit_expand(graph, bias, LIST_OF(places, channels));
    bias = emit_reshape(graph, bias, LIST_OF(places * channels));
    struct value *y = emit_packed_conv(call, x, places * channels, &plain, bias);
    if (!y)
        return NULL;
    int64_t batch = y->tensor.shape[0], height = y->tensor.shape[2], width = y->tensor.shape[3];
    y = emit_reshape(graph, y, LIST_OF(batch, stride[0], stride[1], channels, height, width));
    y = emit_permute(graph, y, LIST_OF(0, 4, 1, 5, 2, 3));
    y = emit_reshape(graph, y, LIST_OF(batch, height * stride[0], width * stride[1], channels));
    return emit_permute(graph, y, LIST_OF(0, 3, 1, 2));
}

static struct value *emit_by_gradient(struct onnx_call *call, const struct onnx_window *window,
                                      struct value *x, const int64_t size[2]) {
    struct graph *graph = call->graph;
    int64_t full[2], beyond[2];
    for (int axis = 0; axis < 2; axis++) {
        full[axis] = full_length(window, x, axis);
        beyond[axis] = larger(window->before[axis] + size[axis] - full[axis], 0);
    }
    struct value *y = emit_op(graph, OP_conv_backward_input,
                              ARGS(WITH_VALUE("grad", x),
                                   WITH_VALUE("weight", emit_weight_planes(graph, call->inputs[1])),
                                   WITH_PAIR("size", full), WITH_PAIR("stride", window->stride),
                                   WITH_PAIR("dilation", window->dilation),
                                   WITH_INTEGER("groups", call_integer(call, "group", 1))));
    if (beyond[0] || beyond[1])
        y = emit_op(graph, OP_pad,
                    ARGS(WITH_VALUE("x", y),
                         WITH_LIST("pads", 0, (double)beyond[0], 0, (double)beyond[1])));
    if (!y || !call->inputs[2])
        return y;
    return emit_binary(graph, OP_add, y,
                       emit_reshape(graph, call->inputs[2], LIST_OF(y->tensor.shape[1], 1, 1)));
}

static struct value *lower_conv_transpose(struct onnx_call *call) {
    struct onnx_window window;
    int64_t size[2] = {0, 0};
    if (!read_window(call, &window))
        return NULL;
    struct value *x = window_input(call, &window, call->inputs[0]);
    if (!check_channels(call, x, call_weight(call)->shape[0]) ||
        !fit_transposed(call, &window, x, size))
        return NULL;
    struct value *y = call->node->unpacked ? emit_by_blocks(call, &window, x, size)
                                           : emit_by_gradient(call, &window, x, size);
    for (int axis = 0; axis < 2; axis++)
        y = emit_slice(call->graph, y, 2 + axis, window.before[axis], size[axis], 1);
    return window_output(call->graph, &window, y);
}

/* clang-format off */
#define CONV_ATTRIBUTES \
    WINDOW_ATTRIBUTES, {"kernel_shape", ONNX_INTS, .per_axis = true}, {"group", ONNX_INT}
/* clang-format on */

const struct onnx_operator onnx_conv_operators[] = {
    {"Conv", IN(DATA, DATA, DATA | MAYBE), OUT(DATA), FLOAT_DTYPES, lower_conv,
     .attributes = ATTRIBUTES(CONV_ATTRIBUTES), prepare_conv},
    {"ConvTranspose", IN(DATA, DATA, DATA | MAYBE), OUT(DATA), FLOAT_DTYPES, lower_conv_transpose,
     .attributes = ATTRIBUTES(CONV_ATTRIBUTES, {"output_padding", ONNX_INTS, .per_axis = true},
                              {"output_shape", ONNX_INTS}),
     prepare_conv_transpose},
    {NULL},
};
