/* LSTM, GRU and RNN. A constant float32 input weight is packed at the load, for `linear`. */
#include "graph/onnx/operators/table.h"
#include "kernels/recurrent/activations.h"

enum { X, W, R, B, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES };
enum { FORWARD, REVERSE, BIDIRECTIONAL };

static int64_t direction_count(const struct onnx_call *call) {
    return call_integer(call, "direction", FORWARD) == BIDIRECTIONAL ? 2 : 1;
}

/* The directions' weights are one matrix. */
static struct value *pack_input_weight(struct graph *graph, const weight_form *form, pair unused) {
    (void)unused;
    struct value *weight =
        emit_reshape(graph, form->weight, LIST_OF(-1, form->weight->tensor.shape[2]));
    return emit_op(graph, OP_pack_matrix,
                   ARGS(WITH_VALUE("b", weight), WITH_BOOL("transpose", true)));
}

/* It keeps its floats at any precision, since each step would pass an error on to the next. */
static bool prepare_recurrent(struct onnx_call *call) {
    const struct value *weight = call->inputs[W];
    return weight && weight->tensor.dtype == TD_FLOAT32 && weight->tensor.rank == 3 &&
           td_tensor_count(&weight->tensor) > 0 &&
           call_pack(call, pack_input_weight, (pair){0}, 0, -1);
}

/* The functions that take an alpha or a beta use those of the lists in turn. An RNN may name a
 * function for a direction that it lacks. */
static number_list read_activations(struct onnx_call *call, double *numbers) {
    static const struct {
        size_t count;
        double fallbacks[2];
    } parameters[] = {
#define PARAMETERS(name, count, alpha, beta, expression) {count, {alpha, beta}},
        GATE_FUNCTIONS(PARAMETERS)};
    operator_id kernel = call->node->op->kernel;
    integer_list names = call_list(call, "activations");
    size_t count = (size_t)direction_count(call) * (kernel == OP_lstm  ? 3
                                                    : kernel == OP_gru ? 2
                                                                       : 1);
    number_list given[] = {call_numbers(call, SIZE_MAX, "activation_alpha"),
                           call_numbers(call, SIZE_MAX, "activation_beta")};
    if (names.count && names.count != count && !(kernel == OP_rnn && names.count == 2))
        call_invalid(call, "activations: expected %zu functions, got %zu", count, names.count);
    if (!names.count || graph_failed(call->graph))
        return (number_list){0};
    for (size_t i = 0, used[2] = {0, 0}; i < count; i++) {
        double *own = numbers + i * ACTIVATION_NUMBERS;
        own[0] = (double)names.items[i];
        for (size_t j = 0; j < 2; j++) {
            bool is_given = j < parameters[names.items[i]].count && used[j] < given[j].count;
            own[1 + j] =
                is_given ? given[j].items[used[j]++] : parameters[names.items[i]].fallbacks[j];
        }
    }
    return (number_list){count * ACTIVATION_NUMBERS, numbers};
}

static bool check_weights(struct onnx_call *call, const td_tensor *x) {
    const td_tensor *w = call_weight(call), *r = &call->inputs[R]->tensor;
    if (w->shape[0] != direction_count(call) || w->shape[0] != r->shape[0] ||
        w->shape[1] != r->shape[1] || w->shape[2] != x->shape[2] ||
        call_integer(call, "hidden_size", r->shape[2]) != r->shape[2])
        return call_invalid(
            call, "W, %s, and R, %s, do not fit X, %s, the direction and hidden_size",
            td_shape_phrase(w).string, td_shape_phrase(r).string, td_shape_phrase(x).string);
    return true;
}

/* With `layout`, the batch is the first axis of the inputs and the outputs. */
static struct value *emit_batch_second(struct onnx_call *call, size_t index) {
    struct value *x = index < call->node->input_count ? call->inputs[index] : NULL;
    if (!x || !call_expects_rank(call, index, 3, 3))
        return NULL;
    return call_integer(call, "layout", 0) ? emit_move_axis(call->graph, x, 0, 1) : x;
}

static bool emit_layer(struct onnx_call *call, struct value *x, struct value **results) {
    struct graph *graph = call->graph;
    operator_id kernel = call->node->op->kernel;
    double numbers[MAX_DIRECTIONS * MAX_GATE_FUNCTIONS * ACTIVATION_NUMBERS];
    number_list activations = read_activations(call, numbers);
    const td_tensor *weight = call->node->unpacked;
    if (weight)
        x = emit_op(graph, OP_linear,
                    ARGS(WITH_VALUE("x", x), WITH_VALUE("weight", call->inputs[W]),
                         WITH_INTEGER("columns", weight->shape[0] * weight->shape[1])));
    node_arg args[MAX_ARGS] = {
        WITH_VALUE("x", x),
        WITH_VALUE("weight_ih", weight ? NULL : call->inputs[W]),
        WITH_VALUE("weight_hh", call->inputs[R]),
        WITH_VALUE("bias", call->inputs[B]),
        WITH_VALUE("lengths", call->inputs[LENGTHS]),
        WITH_VALUE("h0", emit_batch_second(call, INITIAL_H)),
        WITH_BOOL("reverse", call_integer(call, "direction", FORWARD) == REVERSE),
        WITH_BOOL("onnx_order", true),
        WITH_NUMBER("clip", call_number(call, "clip", 0)),
    };
    size_t count = 0;
    while (args[count].name.length)
        count++;
    if (activations.count)
        args[count++] = WITH_NUMBERS("activations", activations.items, activations.count);
    if (kernel == OP_gru)
        args[count++] = WITH_BOOL("reset_before", !call_integer(call, "linear_before_reset", 0));
    if (kernel == OP_lstm) {
        args[count++] = WITH_VALUE("c0", emit_batch_second(call, INITIAL_C));
        args[count++] = WITH_VALUE("peepholes", call->inputs[PEEPHOLES]);
        args[count++] = WITH_BOOL("input_forget", call_integer(call, "input_forget", 0) != 0);
    }
    return emit_op_results(graph, kernel, args, count, results);
}

static struct value *lower_recurrent(struct onnx_call *call) {
    struct graph *graph = call->graph;
    struct value *x = emit_batch_second(call, X), *results[MAX_RESULTS];
    if (!x || !call_expects_rank(call, W, 3, 3) || !call_expects_rank(call, R, 3, 3) ||
        !check_weights(call, &x->tensor) || !emit_layer(call, x, results))
        return NULL;
    bool batch_first = call_integer(call, "layout", 0) != 0;
    for (size_t i = 1; i < role_count(call->node->op->outputs); i++)
        call->outputs[i] = batch_first ? emit_move_axis(graph, results[i], 1, 0) : results[i];
    const int64_t *state = results[1]->tensor.shape;
    struct value *y =
        emit_reshape(graph, results[0], LIST_OF(x->tensor.shape[0], state[1], state[0], state[2]));
    return emit_move_axis(graph, y, 1, batch_first ? 0 : 2);
}

/* clang-format off */
#define FUNCTION_NAME(name, ...) #name,
static const char *const function_names[] = {GATE_FUNCTIONS(FUNCTION_NAME) NULL};

#define RECURRENT_ATTRIBUTES                                                                  \
    {"hidden_size", ONNX_INT}, {"layout", ONNX_INT}, {"clip", ONNX_FLOAT},                    \
    {"direction", ONNX_STRING, CHOICES("forward", "reverse", "bidirectional")},               \
    {"activations", ONNX_STRINGS, .choices = function_names},                                 \
    {"activation_alpha", ONNX_FLOATS}, {"activation_beta", ONNX_FLOATS}
#define RECURRENT_INPUTS DATA, DATA, DATA, DATA | MAYBE, INDICES | MAYBE, DATA | MAYBE
/* clang-format on */

const onnx_attribute_spec onnx_lstm_attributes[] = {
    RECURRENT_ATTRIBUTES, {"input_forget", ONNX_INT}, {NULL}};

const struct onnx_operator onnx_recurrent_operators[] = {
    {"LSTM", IN(RECURRENT_INPUTS, DATA | MAYBE, DATA | MAYBE), OUT(DATA, DATA, DATA), FLOAT_DTYPES,
     lower_recurrent, OP_lstm, onnx_lstm_attributes, prepare_recurrent},
    {"GRU", IN(RECURRENT_INPUTS), OUT(DATA, DATA), FLOAT_DTYPES, lower_recurrent, OP_gru,
     ATTRIBUTES(RECURRENT_ATTRIBUTES, {"linear_before_reset", ONNX_INT}), prepare_recurrent},
    {"RNN", IN(RECURRENT_INPUTS), OUT(DATA, DATA), FLOAT_DTYPES, lower_recurrent, OP_rnn,
     ATTRIBUTES(RECURRENT_ATTRIBUTES), prepare_recurrent},
    {NULL},
};
