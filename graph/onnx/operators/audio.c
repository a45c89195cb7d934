/* Fourier transforms, and the windows that go with them. */
#include "graph/onnx/operators/table.h"

#include <math.h>

static struct value *lower_dft(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = call->inputs[0];
    int rank = x->tensor.rank;
    int axis = call_axis(call, call_scalar(call, 2, "axis", call->node->opset < 20 ? 1 : -2), rank);
    if (graph_failed(graph) || axis == rank - 1)
        return call_invalid(call, "axis: the last one holds the parts of complex numbers");
    bool is_inverse = call_integer(call, "inverse", 0), is_real = call_integer(call, "onesided", 0);
    operator_id kernel = is_inverse ? (is_real ? OP_irfft : OP_ifft) : OP_fft;
    x = emit_move_axis(graph, x, axis, rank - 2);
    if (x && is_real && !is_inverse) {
        integers shape = lengths_of(&x->tensor);
        if (shape.items[--shape.count] != 1)
            return call_invalid(call, "onesided: expected real numbers");
        x = emit_reshape(graph, x, shape);
        kernel = OP_rfft;
    }
    node_arg args[] = {WITH_VALUE("x", x), WITH_INTEGER("n", call_scalar(call, 1, NULL, 0))};
    struct value *y = emit_op(graph, kernel, args, call->inputs[1] ? 2 : 1);
    if (y && kernel == OP_irfft) {
        integers shape = lengths_of(&y->tensor);
        shape.items[shape.count++] = 1;
        y = emit_reshape(graph, y, shape);
    }
    return emit_move_axis(graph, y, rank - 2, axis);
}

/* As in ONNX Runtime, a real signal may lack its last axis. */
static struct value *lower_stft(struct onnx_call *call) {
    struct value *x = call->inputs[0], *window = call->inputs[2];
    if (!call_expects_rank(call, 0, 2, 3))
        return NULL;
    int64_t length = window ? td_tensor_count(&window->tensor) : x->tensor.shape[1];
    return emit_op(call->graph, OP_stft,
                   ARGS(WITH_VALUE("x", x),
                        WITH_INTEGER("n_fft", call_scalar(call, 3, NULL, length)),
                        WITH_INTEGER("hop_length", call_scalar(call, 1, NULL, 0)),
                        WITH_VALUE("window", window),
                        WITH_BOOL("onesided", call_integer(call, "onesided", 1) != 0),
                        WITH_BOOL("complex_input", x->tensor.rank == 3)));
}

/* The sum of weights[k] cos(k a), as the angle a goes round once. It is computed in float64. */
static struct value *emit_cosine_sum(struct onnx_call *call, const double *weights, int count) {
    struct graph *graph = call->graph;
    int64_t size = call_scalar(call, 0, NULL, 0);
    if (size < 0)
        return call_invalid(call, "size: expected 0 or more, got %" PRId64, size);
    double step = 2 * M_PI / (double)larger(size - !call_integer(call, "periodic", 1), 1);
    struct value *positions = emit_cast(graph, emit_iota(graph, size), TD_FLOAT64);
    struct value *sum = emit_scalar(graph, TD_FLOAT64, weights[0]);
    for (int k = 1; k < count; k++) {
        struct value *wave =
            emit_unary(graph, OP_cos, emit_with_number(graph, OP_mul, positions, k * step));
        sum = emit_binary(graph, OP_add, sum, emit_with_number(graph, OP_mul, wave, weights[k]));
    }
    return emit_cast(graph, sum, (td_dtype)call_integer(call, "output_datatype", TD_FLOAT32));
}

static struct value *lower_hann_window(struct onnx_call *call) {
    return emit_cosine_sum(call, (double[]){0.5, -0.5}, 2);
}

static struct value *lower_hamming_window(struct onnx_call *call) {
    double alpha = call->node->opset < 29 ? 25. / 46 : 0.54;
    return emit_cosine_sum(
        call, (double[]){call_number(call, "alpha", alpha), -call_number(call, "beta", 1 - alpha)},
        2);
}

static struct value *lower_blackman_window(struct onnx_call *call) {
    return emit_cosine_sum(call, (double[]){0.42, -0.5, 0.08}, 3);
}

/* clang-format off */
#define COSINE_ATTRIBUTES \
    {"periodic", ONNX_INT}, {"output_datatype", ONNX_DTYPE, .value = TD_FLOAT32}
/* clang-format on */

const struct onnx_operator onnx_audio_operators[] = {
    {"DFT", IN(DATA, SETTING | MAYBE, SETTING | MAYBE), OUT(DATA), FLOAT_DTYPES, lower_dft,
     .attributes = ATTRIBUTES({"axis", ONNX_INT}, {"inverse", ONNX_INT}, {"onesided", ONNX_INT})},
    {"STFT", IN(DATA, SETTING, DATA | MAYBE, SETTING | MAYBE), OUT(DATA), FLOAT_DTYPES, lower_stft,
     .attributes = ATTRIBUTES({"onesided", ONNX_INT})},
    {"HannWindow", IN(SETTING), OUT(TYPED_BY_ATTRIBUTE), ANY_DTYPE, lower_hann_window,
     .attributes = ATTRIBUTES(COSINE_ATTRIBUTES)},
    {"HammingWindow", IN(SETTING), OUT(TYPED_BY_ATTRIBUTE), ANY_DTYPE, lower_hamming_window,
     .attributes = ATTRIBUTES(COSINE_ATTRIBUTES, {"alpha", ONNX_FLOAT}, {"beta", ONNX_FLOAT})},
    {"BlackmanWindow", IN(SETTING), OUT(TYPED_BY_ATTRIBUTE), ANY_DTYPE, lower_blackman_window,
     .attributes = ATTRIBUTES(COSINE_ATTRIBUTES)},
    {NULL},
};
