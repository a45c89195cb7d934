/* Convolutions. A constant float32 weight is packed at the load, and its layer runs in NHWC. */
#include "graph/onnx/operators/packing.h"
#include "graph/onnx/operators/table.h"
#include "graph/onnx/operators/volume.h"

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

/* A depth becomes part of axis 1. */
static struct value *emit_weight_planes(struct graph *graph, struct value *weight) {
    if (!weight)
        return NULL;
    const td_tensor *given = &weight->tensor;
    return emit_reshape(graph, weight,
                        LIST_OF(given->shape[0], given->shape[1] * window_length(given, DEPTH),
                                window_length(given, HEIGHT), window_length(given, WIDTH)));
}

/* How a convolution runs on the kernels, which have two spatial axes. */
typedef enum {
    PLANAR,
    ALONG_DEPTH,      /* its window is a line along the depth */
    TAPS_AS_CHANNELS, /* the planes under the window's depth are more input channels */
    TAPS_AS_GROUPS,   /* they are more groups, whose results are then added */
} conv_form;

static conv_form form_of(const struct onnx_window *window, int64_t groups) {
    bool is_line = true;
    for (int axis = HEIGHT; axis <= WIDTH; axis++)
        is_line &= window->kernel[axis] == 1 && window->stride[axis] == 1 &&
                   window->before[axis] + window->after[axis] == 0;
    return window->rank < WINDOW_AXES                  ? PLANAR
           : is_line                                   ? ALONG_DEPTH
           : groups == 1 || window->kernel[DEPTH] == 1 ? TAPS_AS_CHANNELS
                                                       : TAPS_AS_GROUPS;
}

static struct value *emit_filters(struct graph *graph, struct value *weight, conv_form form) {
    if (form == ALONG_DEPTH)
        return volume_rows(graph, weight);
    if (form == TAPS_AS_GROUPS)
        return volume_planes(graph, emit_permute(graph, weight, LIST_OF(2, 1, 0, 3, 4)));
    return emit_weight_planes(graph, form == PLANAR ? weight : emit_move_axis(graph, weight, 2, 1));
}

/* `filters` has the elements of the form's weight. */
static struct value *emit_packed_filters(struct graph *graph, struct value *filters, int64_t groups,
                                         const weight_form *form) {
    struct value *scales =
        filters ? emit_column_scales(graph, form, filters->tensor.shape[0]) : NULL;
    return emit_op(graph, OP_pack_filters,
                   ARGS(WITH_VALUE("weight", filters), WITH_INTEGER("groups", groups),
                        WITH_VALUE("scales", scales), WITH_PACKING(form->packing)));
}

/* How many copies of the groups, and of the filters, the kernel gets. */
static int64_t copies_of(const td_tensor *weight, conv_form form) {
    return form == TAPS_AS_GROUPS ? window_length(weight, DEPTH) : 1;
}

static struct value *pack_filters(struct graph *graph, const weight_form *given,
                                  pair groups_and_form) {
    conv_form form = (conv_form)groups_and_form.width;
    return emit_packed_filters(graph, emit_filters(graph, given->weight, form),
                               groups_and_form.height * copies_of(&given->weight->tensor, form),
                               given);
}

static struct value *emit_packed_conv(struct onnx_call *call, struct value *x, int64_t filters,
                                      int64_t groups, const struct onnx_window *window,
                                      struct value *bias) {
    return emit_op(call->graph, OP_conv_nhwc,
                   ARGS(WITH_VALUE("x", x), WITH_VALUE("weight", call->inputs[1]),
                        WITH_INTEGER("filters", filters), WITH_PAIR("kernel", window->kernel),
                        WITH_WINDOW(window), WITH_PACKING(call->node->packing),
                        WITH_VALUE("quantization", call_quantization(call)),
                        WITH_INTEGER("groups", groups), WITH_VALUE("bias", bias)));
}

static bool prepare_conv(struct onnx_call *call) {
    struct onnx_window window;
    if (!is_packable(call, &window))
        return false;
    const int64_t *shape = call_weight(call)->shape, groups = call_integer(call, "group", 1);
    return call_pack(call, pack_filters, (pair){groups, form_of(&window, groups)},
                     shape[0] / groups, 0);
}

static struct value *emit_conv(struct onnx_call *call, const struct onnx_window *window,
                               conv_form form, struct value *x, struct value *bias) {
    struct graph *graph = call->graph;
    int64_t copies = copies_of(call_weight(call), form);
    int64_t groups = call_integer(call, "group", 1) * copies;
    if (call->node->unpacked)
        return emit_packed_conv(call, x, call_weight(call)->shape[0] * copies, groups, window,
                                bias);
    return emit_op(
        graph, OP_conv,
        ARGS(WITH_VALUE("x", x), WITH_VALUE("weight", emit_filters(graph, call->inputs[1], form)),
             WITH_VALUE("bias", bias), WITH_WINDOW(window), WITH_INTEGER("groups", groups)));
}

/* Adds input 2, if there is one, to the channels of y. */
static struct value *emit_bias_added(struct onnx_call *call, struct value *y) {
    if (!y || !call->inputs[2])
        return y;
    integers shape = {y->tensor.rank - 1, {y->tensor.shape[1], 1, 1, 1}};
    return emit_binary(call->graph, OP_add, y, emit_reshape(call->graph, call->inputs[2], shape));
}

static struct value *emit_volume_conv(struct onnx_call *call, const struct onnx_window *window,
                                      conv_form form, struct value *x) {
    struct graph *graph = call->graph;
    if (form == ALONG_DEPTH) {
        struct onnx_window along = volume_depth(window);
        return volume_of_rows(
            graph, emit_conv(call, &along, form, volume_rows(graph, x), call->inputs[2]), x);
    }
    struct value *taps = volume_depth_taps(call, window, x);
    struct value *y = emit_conv(call, window, form, volume_planes(graph, taps),
                                form == TAPS_AS_GROUPS ? NULL : call->inputs[2]);
    if (y && form == TAPS_AS_GROUPS) {
        const int64_t *shape = y->tensor.shape, depth = window->kernel[DEPTH];
        y = emit_reshape(graph, y, LIST_OF(shape[0], depth, shape[1] / depth, shape[2], shape[3]));
        y = emit_bias_added(call, emit_reduce(graph, OP_sum, y, LIST_OF(1), false));
    }
    return y ? volume_of_planes(graph, y, x->tensor.shape[0], taps->tensor.shape[2]) : NULL;
}

static struct value *lower_conv(struct onnx_call *call) {
    struct onnx_window window;
    if (!read_window(call, &window))
        return NULL;
    int64_t groups = call_integer(call, "group", 1);
    conv_form form = form_of(&window, groups);
    struct value *x = window_slide_over(call, &window, call->inputs[0]);
    if (!check_channels(call, x, capped_product(call_weight(call)->shape[1], groups)))
        return NULL;
    if (form != PLANAR)
        return emit_volume_conv(call, &window, form, x);
    return window_output(call->graph, &window, emit_conv(call, &window, form, x, call->inputs[2]));
}

/* A transposed convolution whose kernel is a multiple of its stride is a plain one: it has a filter
 * for each output channel and each place within a block of stride x stride output pixels, and a
 * kernel that many times smaller, reversed. From [C, O, KH, KW], this makes those filters. */
static struct value *pack_block_filters(struct graph *graph, const weight_form *form, pair stride) {
    struct value *weight = emit_weight_planes(graph, form->weight);
    if (!weight)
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
    return emit_packed_filters(graph, blocks, 1, form);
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
                     call_weight(call)->shape[1] * window.stride[0] * window.stride[1],
                     window.rank < WINDOW_AXES ? 1 : -1);
}

/* Gives the result's lengths. Unless they follow from the pads, it sets those. */
static bool fit_transposed(struct onnx_call *call, struct onnx_window *window, const td_tensor *x,
                           int64_t size[WINDOW_AXES]) {
    int64_t extra[WINDOW_AXES] = {0}, wanted[WINDOW_AXES] = {1, 1, 1};
    integer_list shape = call_list(call, "output_shape");
    if (shape.count == (size_t)window->rank + 2)
        shape = (integer_list){shape.count - 2, shape.items + 2};
    if (!window_read_axes(call, "output_padding", call_list(call, "output_padding"), window, 0,
                          extra) ||
        !window_read_axes(call, "output_shape", shape, window, 1, wanted))
        return false;
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        int64_t length = window_full_length(window, x, axis) + extra[axis];
        size[axis] = length - window->before[axis] - window->after[axis];
        if (shape.count || window->auto_pad >= PAD_SAME_UPPER) {
            size[axis] = shape.count ? wanted[axis]
                                     : capped_product(window_length(x, axis), window->stride[axis]);
            window_split_padding(window, axis, length - size[axis]);
        }
        if (size[axis] < 1)
            return call_invalid(call, "the pads leave nothing of the result");
    }
    return true;
}

/* These two give at least the full result, and as much more as `size` needs. */
static struct value *emit_by_blocks(struct onnx_call *call, const struct onnx_window *window,
                                    struct value *x, const int64_t *size, struct value *bias) {
    struct graph *graph = call->graph;
    const int64_t *stride = window->stride;
    const int64_t channels = call_weight(call)->shape[1] * window->kernel[DEPTH];
    struct onnx_window plain = {.stride = {1, 1}, .dilation = {1, 1}};
    for (int axis = 0; axis < 2; axis++) {
        int64_t beyond =
            window->before[axis] + size[axis] - window_full_length(window, &x->tensor, axis);
        plain.kernel[axis] = window->kernel[axis] / stride[axis];
        plain.before[axis] = plain.kernel[axis] - 1;
        plain.after[axis] = plain.before[axis] + divide_up(larger(beyond, 0), stride[axis]);
    }
    int64_t places = stride[0] * stride[1];
    bias = emit_reshape(graph, bias, LIST_OF(channels));
    bias = emit_expand(graph, bias, LIST_OF(places, channels));
    bias = emit_reshape(graph, bias, LIST_OF(places * channels));
    struct value *y = emit_packed_conv(call, x, places * channels, 1, &plain, bias);
    if (!y)
        return NULL;
    int64_t batch = y->tensor.shape[0], height = y->tensor.shape[2], width = y->tensor.shape[3];
    y = emit_reshape(graph, y, LIST_OF(batch, stride[0], stride[1], channels, height, width));
    y = emit_permute(graph, y, LIST_OF(0, 4, 1, 5, 2, 3));
    y = emit_reshape(graph, y, LIST_OF(batch, height * stride[0], width * stride[1], channels));
    return emit_permute(graph, y, LIST_OF(0, 3, 1, 2));
}

static struct value *emit_by_gradient(struct onnx_call *call, const struct onnx_window *window,
                                      struct value *x, const int64_t *size) {
    struct graph *graph = call->graph;
    int64_t full[2], beyond[2];
    for (int axis = 0; axis < 2; axis++) {
        full[axis] = window_full_length(window, &x->tensor, axis);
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
    return y;
}

/* In a volume, each plane first gives a plane for each tap of the window's depth. */
static struct value *emit_transposed_planes(struct onnx_call *call,
                                            const struct onnx_window *window, struct value *x,
                                            const int64_t *size, bool adds_bias) {
    struct value *y = call->node->unpacked ? emit_by_blocks(call, window, x, size,
                                                            adds_bias ? call->inputs[2] : NULL)
                                           : emit_by_gradient(call, window, x, size);
    if (adds_bias && !call->node->unpacked)
        y = emit_bias_added(call, y);
    for (int axis = HEIGHT; axis <= WIDTH; axis++)
        y = emit_slice(call->graph, y, 2 + axis, window->before[axis], size[axis], 1);
    return y;
}

static struct value *lower_conv_transpose(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct onnx_window window;
    int64_t size[WINDOW_AXES] = {0};
    if (!read_window(call, &window))
        return NULL;
    struct value *x = window_input(call, &window, call->inputs[0]), *y;
    if (!check_channels(call, x, call_weight(call)->shape[0]) ||
        !fit_transposed(call, &window, &x->tensor, size))
        return NULL;
    if (window.rank < WINDOW_AXES)
        return window_output(graph, &window, emit_transposed_planes(call, &window, x, size, true));
    if (!(y = volume_planes(graph, x)))
        return NULL;
    y = emit_transposed_planes(call, &window, y, size, false);
    y = volume_of_planes(graph, y, x->tensor.shape[0], x->tensor.shape[2]);
    range kept = {window.before[DEPTH], window.before[DEPTH] + size[DEPTH]};
    window.before[DEPTH] = window.after[DEPTH] = 0;
    y = volume_add_taps(graph, &window, y, window_full_length(&window, &x->tensor, DEPTH));
    return emit_bias_added(call, emit_padded_slice(graph, y, 2, kept, 0));
}

const struct onnx_operator onnx_conv_operators[] = {
    {"Conv", IN(DATA, DATA, DATA | MAYBE, QUANTIZATION), OUT(DATA), FLOAT_DTYPES, lower_conv,
     .attributes = ATTRIBUTES(CONV_ATTRIBUTES), prepare_conv},
    {"ConvTranspose", IN(DATA, DATA, DATA | MAYBE, QUANTIZATION), OUT(DATA), FLOAT_DTYPES,
     lower_conv_transpose,
     .attributes = ATTRIBUTES(CONV_ATTRIBUTES, {"output_padding", ONNX_INTS, .per_axis = true},
                              {"output_shape", ONNX_INTS}),
     prepare_conv_transpose},
    {NULL},
};
