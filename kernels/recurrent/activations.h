/* The functions that a recurrent layer can apply to its gates, which are those of ONNX. */
#pragma once

/* Each is (name, how many of alpha and beta it takes, their defaults, its vector expression). */
/* clang-format off */
#define GATE_FUNCTIONS(each)                                                                   \
    each(Sigmoid, 0, 0, 0, vec_sigmoid(x))                                                     \
    each(Tanh, 0, 0, 0, vec_tanh(x))                                                           \
    each(Relu, 0, 0, 0, vec_relu(x))                                                           \
    each(Affine, 2, 1, 0, alpha * x + beta)                                                    \
    each(LeakyRelu, 1, 0.01F, 0, vec_select((mask)(x < 0), alpha * x, x))                      \
    each(ThresholdedRelu, 1, 1, 0, vec_keep((mask)(x > alpha), x))                             \
    each(ScaledTanh, 2, 1, 1, alpha * vec_tanh(beta * x))                                      \
    each(HardSigmoid, 2, 0.2F, 0.5F, vec_min(vec_splat(1), vec_relu(alpha * x + beta)))        \
    each(Elu, 1, 1, 0, vec_elu(x, alpha))                                                      \
    each(Softsign, 0, 0, 0, x / (1 + vec_abs(x)))                                              \
    each(Softplus, 0, 0, 0, vec_softplus(x))
/* clang-format on */

typedef enum {
#define GATE_FUNCTION(name, ...) GATE_##name,
    GATE_FUNCTIONS(GATE_FUNCTION)
#undef GATE_FUNCTION
        GATE_FUNCTION_COUNT,
} gate_function;

/* The argument `activations` has three numbers for each function of each direction: its
 * gate_function, its alpha and its beta. An LSTM has three functions, a GRU two and an RNN one. */
enum { ACTIVATION_NUMBERS = 3, MAX_GATE_FUNCTIONS = 3, MAX_DIRECTIONS = 2 };
