/* What one time step of an LSTM, a GRU or a plain RNN makes of its products, for one sample. All
 * the gates of a vector of hidden units are computed together, in registers. */
#pragma once

#include "kernels/recurrent/activations.h"
#include "kernels/simd/activations.h"

enum { RNN_GATES = 1, GRU_GATES = 3, LSTM_GATES = 4 };

/* The order of the gates in PyTorch's weights. */
enum { INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE };
enum { RESET_GATE, UPDATE_GATE, NEW_GATE };

typedef struct {
    gate_function function;
    element alpha, beta;
} gate_activation;

/* What all steps of one direction share. */
struct cell {
    int64_t gates, hidden;
    int64_t sums_stride;       /* from one gate's recurrent products to the next one's */
    int64_t place[LSTM_GATES]; /* of each gate in the weights */
    gate_activation activations[MAX_GATE_FUNCTIONS];
    element clip; /* bounds what a gate's activation gets; may be infinite */
    bool input_forget;
    bool is_usual; /* it has the default activations, and neither a clip nor peepholes */
};

/* Some hidden units of one sample. Each pointer is at the first of them, in the first gate. The
 * states are padded to whole vectors. */
struct units {
    int64_t count;
    const element *x, *sums;         /* the products of the input, and of the hidden state */
    const element *bias, *peepholes; /* may be NULL */
    const element *h;
    element *next_h, *y;
    element *c; /* an LSTM's cell state; what a GRU's first stage leaves of its update gate */
};

static vec activate_gate(const gate_activation *applied, vec x) {
    vec alpha = vec_splat(applied->alpha), beta = vec_splat(applied->beta);
    switch (applied->function) {
#define CASE(name, parameters, default_alpha, default_beta, expression) \
    case GATE_##name:                                                   \
        return expression;
        GATE_FUNCTIONS(CASE)
#undef CASE
    default:
        return x;
    }
}

/* One vector of units. The usual cell has its own copy of the code, in which `is_usual` is known.
 */
typedef struct {
    const struct cell *cell;
    const struct units *units;
    int64_t at;
    bool is_usual;
} unit_vector;

ALWAYS_INLINE vec load_row(unit_vector v, const element *rows, int64_t row) {
    return vec_load_up_to(rows + row * v.cell->hidden + v.at, v.units->count - v.at);
}

ALWAYS_INLINE vec input_term(unit_vector v, int gate) {
    vec x = load_row(v, v.units->x, v.cell->place[gate]);
    return v.units->bias ? x + load_row(v, v.units->bias, v.cell->place[gate]) : x;
}

ALWAYS_INLINE vec state_term(unit_vector v, int gate) {
    int64_t place = v.cell->place[gate];
    vec sum = vec_load(v.units->sums + place * v.cell->sums_stride + v.at);
    return v.units->bias ? sum + load_row(v, v.units->bias, v.cell->gates + place) : sum;
}

ALWAYS_INLINE vec both_terms(unit_vector v, int gate) {
    return input_term(v, gate) + state_term(v, gate);
}

/* Applies the cell's function of that number, which is usually the sigmoid for 0 and else tanh. */
ALWAYS_INLINE vec squash(unit_vector v, int number, vec x) {
    if (v.is_usual)
        return number == 0 ? vec_sigmoid(x) : vec_tanh(x);
    vec clip = vec_splat(v.cell->clip);
    return activate_gate(&v.cell->activations[number], vec_min(clip, vec_max(-clip, x)));
}

ALWAYS_INLINE void store_hidden(unit_vector v, vec h) {
    h = vec_plain_nan(h);
    vec_store(v.units->next_h + v.at, h);
    vec_store_up_to(v.units->y + v.at, h, v.units->count - v.at);
}

/* The peepholes are in the order of the gates that have one. */
ALWAYS_INLINE vec lstm_gate(unit_vector v, int gate, vec c) {
    vec sum = both_terms(v, gate);
    if (!v.is_usual && v.units->peepholes)
        sum = vec_fma(load_row(v, v.units->peepholes, smaller(v.cell->place[gate], 2)), c, sum);
    return squash(v, 0, sum);
}

ALWAYS_INLINE void lstm_vector(unit_vector v) {
    vec c = vec_load(v.units->c + v.at), input = lstm_gate(v, INPUT_GATE, c);
    vec forget = v.cell->input_forget ? 1 - input : lstm_gate(v, FORGET_GATE, c);
    c = vec_plain_nan(vec_fma(forget, c, input * squash(v, 1, both_terms(v, CELL_GATE))));
    vec_store(v.units->c + v.at, c);
    vec shown = v.is_usual ? vec_tanh(c) : activate_gate(&v.cell->activations[2], c);
    store_hidden(v, lstm_gate(v, OUTPUT_GATE, c) * shown);
}

ALWAYS_INLINE void store_updated(unit_vector v, vec update, vec new) {
    store_hidden(v, vec_fma(update, vec_load(v.units->h + v.at), (1 - update) * new));
}

ALWAYS_INLINE void gru_vector(unit_vector v) {
    vec reset = squash(v, 0, both_terms(v, RESET_GATE));
    vec new = squash(v, 1, vec_fma(reset, state_term(v, NEW_GATE), input_term(v, NEW_GATE)));
    store_updated(v, squash(v, 0, both_terms(v, UPDATE_GATE)), new);
}

/* A GRU that resets its state before the product takes two stages. The first leaves the reset state
 * in `next_h`. */
ALWAYS_INLINE void gru_reset_vector(unit_vector v) {
    vec reset = squash(v, 0, both_terms(v, RESET_GATE));
    vec_store(v.units->next_h + v.at, reset * vec_load(v.units->h + v.at));
    vec_store(v.units->c + v.at, squash(v, 0, both_terms(v, UPDATE_GATE)));
}

ALWAYS_INLINE void gru_update_vector(unit_vector v) {
    store_updated(v, vec_load(v.units->c + v.at), squash(v, 1, both_terms(v, NEW_GATE)));
}

ALWAYS_INLINE void rnn_vector(unit_vector v) {
    vec sum = both_terms(v, 0);
    store_hidden(v, v.is_usual ? vec_tanh(sum) : squash(v, 0, sum));
}

typedef void cell_function(const struct cell *cell, const struct units *units);

#define DEFINE_CELL(name)                                                         \
    static void name##_cell(const struct cell *cell, const struct units *units) { \
        for (int64_t at = 0; cell->is_usual && at < units->count; at += LANES)    \
            name##_vector((unit_vector){cell, units, at, true});                  \
        for (int64_t at = 0; !cell->is_usual && at < units->count; at += LANES)   \
            name##_vector((unit_vector){cell, units, at, false});                 \
    }

DEFINE_CELL(lstm)
DEFINE_CELL(gru)
DEFINE_CELL(gru_reset)
DEFINE_CELL(gru_update)
DEFINE_CELL(rnn)
